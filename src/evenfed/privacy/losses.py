"""Clients' losses, followed through noise from round to round, for q to weigh them by."""

from dataclasses import dataclass

import numpy as np

from evenfed.exchange import LOSS_FLOOR, Indexes, Vector
from evenfed.packing import message

_SPREAD = 0.3  # of clients' losses and of their drift over a run, as a share of the first loss


@message
@dataclass(frozen=True, eq=False)
class LossFilter:
    """A Kalman filter of a common level and each client's gap from it. Much noise keeps a gap near 0."""

    level: float
    gaps: Vector
    level_variance: float
    variances: Vector
    drift: float  # the variance that a round adds

    @classmethod
    def starting(cls, loss: float, clients: int, rounds: int) -> "LossFilter":
        variance = (_SPREAD * loss) ** 2
        return cls(loss, np.zeros(clients), loss**2, np.full(clients, variance), variance / rounds)

    @property
    def losses(self) -> Vector:
        return np.maximum(self.level + self.gaps, max(self.level / 100, LOSS_FLOOR))

    def after(self, clients: Indexes, excess: Vector, noise: Vector) -> "LossFilter":
        """From how far some clients' losses were measured to lie above `losses`, and with what noise."""
        gaps, variances = self.gaps.copy(), self.variances + self.drift
        excess = excess + (self.losses - self.level - gaps)[clients]
        precisions = 1 / (noise**2 + variances[clients])
        level_variance = 1 / (1 / (self.level_variance + self.drift) + precisions.sum())
        shift = level_variance * (precisions @ excess)
        gains = variances[clients] * precisions
        gaps[clients] += gains * (excess - shift)
        variances[clients] *= 1 - gains
        return LossFilter(float(self.level + shift), gaps, float(level_variance), variances, self.drift)

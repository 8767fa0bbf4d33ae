"""A number, by least squares."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from evenfed.metrics.scoring import Rows
from evenfed.moments import Moments, too_large
from evenfed.tasks.losses import Loss, SquaredError
from evenfed.tasks.task import ClassCounts, Task


@dataclass(frozen=True)
class Regression(Task):
    """The loss sees a standardised target, unless it is the user's own. Metrics see the target's units."""

    name = "regression"
    metrics = ("rmse", "mae", "loss")
    losses: ClassVar[dict[str, Loss]] = {"linear": SquaredError()}

    target_mean: float = 0.0
    target_scale: float = 1.0

    @property
    def units(self) -> tuple[float, float]:
        return self.target_mean, self.target_scale

    @classmethod
    def fit(cls, counts: ClassCounts, moments: Moments) -> Self:
        if not np.isfinite(moments.squares).all():
            raise too_large("the target")
        return cls(float(moments.mean[0]), float(moments.spread()[0]) or 1.0)

    def unscaled(self) -> Self:
        return type(self)()

    def encode(self, truth: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return super().encode((truth - self.target_mean) / self.target_scale)

    def in_own_units(
        self, truth: np.ndarray, target: np.ndarray, learned: np.ndarray, rows: Rows
    ) -> tuple[np.ndarray, np.ndarray | None]:
        if self == self.unscaled():
            return target, None
        known = Rows(np.append(0, rows.sums(learned).cumsum()))
        centres = np.nan_to_num(known.means(truth[learned]), nan=self.target_mean)
        deviations = np.where(learned, truth - rows.repeat(centres), 0)
        scales = np.sqrt(np.nan_to_num(known.means(deviations[learned] ** 2)))
        own = (deviations / rows.repeat(np.where(scales > 0, scales, 1))).astype(np.float32)
        return own, np.array([centres - self.target_mean, scales]) / self.target_scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0].astype(np.float64) * self.target_scale + self.target_mean

    def no_skill(self, target: np.ndarray) -> np.ndarray:
        return target.mean(dtype=np.float64, keepdims=True)

    def guesses(self, target: np.ndarray, rows: Rows) -> np.ndarray:
        return rows.means(target)[:, None]

    @classmethod
    def read_predictions(cls, columns: Any, metric: str | None) -> Any:
        def losses(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
            known = truth[~np.isnan(truth)]
            return (predicted - truth) ** 2 / (2 * ((known.var() if len(known) else 0) or 1))

        return columns.numbers(cls, metric, losses)

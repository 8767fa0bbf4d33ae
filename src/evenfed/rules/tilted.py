"""The q-FFL gradient from a sample of clients, for auto's adaptive server step."""

from dataclasses import dataclass

import numpy as np

from evenfed.exchange import Reports, Vector
from evenfed.exchange.updates import Tilt
from evenfed.options.fields import option
from evenfed.rules.rule import Rule, State, positive

_DECAY = 0.7


@dataclass(frozen=True, kw_only=True)
class Tilted(Rule):
    """The gradient of R = (Σ p_k F_k^(q+1))^(1/(q+1)):  c_k = p_k (F_k / R)^q.

    R is smoothed over rounds. Taken from one small round alone, it would shrink q's effect toward nothing.
    """

    q: float = option(0.0, "How much more a client with a high loss counts.", minimum=0)

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        power, shares = self.q + 1, reports.weights / reports.weights.sum()
        top = max(positive(reports.losses).max(), state.get("root", 0.0))
        now = np.dot(shares, (reports.losses / top) ** power)
        decay = _DECAY if "root" in state and reports.inclusion.min() < 1 else 0.0
        root = top * (decay * (state.get("root", 0.0) / top) ** power + (1 - decay) * now) ** (1 / power)
        return shares * (reports.losses / root) ** self.q, {"root": root}

    def _tilt(self, state: State) -> Tilt:
        return Tilt(power=self.q)


class AveragedTilted(Tilted):
    """The same steps, with the mean of the rounds' models as the result (Izmailov et al., 2018)."""

    averages_iterates = True

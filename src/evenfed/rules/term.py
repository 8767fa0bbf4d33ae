"""TERM, tilted empirical risk minimisation (Li, Beirami, Sanjabi, Smith, ICLR 2021)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evenfed.exchange import Reports, Vector
from evenfed.exchange.updates import Tilt
from evenfed.options.fields import option
from evenfed.rules.rule import Rule, Search, State, normalised


@dataclass(frozen=True, kw_only=True)
class TERM(Rule):
    """Minimises (1/t) ln Σ p_k exp(t F_k):

        c_k ∝ p_k exp(t F_k)

    The weights are scaled within the round. t = 1 suits losses near 1; the authors use 0.1 on Vehicle.
    """

    t: float = option(1.0, "The tilt toward high losses; 0 is FedAvg, and below 0 outliers count less.")

    search: ClassVar[Search] = {"t": (0.1, 3.0, 10.0)}

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        top = reports.losses.max() if self.t > 0 else reports.losses.min()
        return normalised(reports.weights * np.exp(self.t * (reports.losses - top))), state

    def _tilt(self, state: State) -> Tilt:
        return Tilt(slope=self.t)

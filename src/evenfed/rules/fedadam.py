"""FedAdam (Reddi et al., ICLR 2021)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evenfed.exchange import Reports, Vector
from evenfed.options.fields import option
from evenfed.rules.fedavg import FedAvg
from evenfed.rules.rule import Context, Search, State


@dataclass(frozen=True, kw_only=True)
class FedAdam(FedAvg):
    """Adam at the server, with FedAvg's mean update Δ as its gradient.

        m ← β₁ m + (1 − β₁) Δ        v ← β₂ v + (1 − β₂) Δ²        step = s m / (√v + τ)

    m and v start at 0, as in the authors' experiments, and their bias is not corrected.
    """

    s: float = option(0.01, "The server's step.", above=0)
    beta1: float = option(0.9, "How much of m a round keeps.", minimum=0, maximum=1)
    beta2: float = option(0.99, "How much of v a round keeps.", minimum=0, maximum=1)
    tau: float = option(1e-3, "The size of update below which the step stops adapting.", minimum=0)

    _steps_on_sum = True
    search: ClassVar[Search] = {"s": (0.003, 0.03, 0.1)}

    def start(self, context: Context) -> State:
        return {"m": 0.0, "v": 0.0}

    def step(self, state: State, reports: Reports) -> tuple[Vector, State]:
        mean, state = super().step(state, reports)
        m = self.beta1 * state["m"] + (1 - self.beta1) * mean
        v = self._second_moment(state["v"], mean**2)
        scale = np.sqrt(v) + self.tau
        step = np.divide(self.s * m, scale, out=np.zeros(len(m)), where=scale != 0)
        return step, {**state, "m": m, "v": v, "effective_step": None}

    def _second_moment(self, v: Vector, squares: Vector) -> Vector:
        return self.beta2 * v + (1 - self.beta2) * squares

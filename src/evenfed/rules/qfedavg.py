"""q-FedAvg and q-FedSGD (Li, Sanjabi, Beirami, Smith, ICLR 2020)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from evenfed.exchange import Reports, Vector, Work
from evenfed.exchange.updates import Tilt
from evenfed.options.fields import option
from evenfed.rules.rule import Rule, Search, State, positive


@dataclass(frozen=True, kw_only=True)
class QFedAvg(Rule):
    """Minimises Σ p_k F_k^(q+1) / (q+1), with a step that shrinks as q raises the curvature.

        u_k = p_k (F_k / max F)^q        c_k = u_k / Σ_j u_j (1 + q ‖D_j‖² / (η F_j))

    This is the paper's step with L = 1/η. Dividing by the largest loss changes nothing, and cannot overflow.
    With momentum β, η / (1 − β) stands for η. AdamW's update is no multiple of the gradient and says nothing
    of L, so the second term goes: the step is the mean of the updates under the weights u_k.
    """

    q: float = option(1.0, "How much more a client with a high loss counts; 0 is FedAvg.", minimum=0)

    search: ClassVar[Search] = {"q": (0.1, 2.0, 5.0)}

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        losses = positive(reports.losses)
        tilted = reports.weights * (losses / losses[losses.argmax()]) ** self.q
        curvature = self.q / (reports.lr * reports.gain) * tilted.dot(reports.squared_norms / losses)
        return tilted / (np.add.reduce(tilted) + curvature), state

    def _tilt(self, state: State) -> Tilt:
        return Tilt(power=self.q)


@dataclass(frozen=True, kw_only=True)
class QFedSGD(QFedAvg):
    """q-FedAvg with one full-batch step as the local work."""

    def work(self, state: State, work: Work) -> Work:
        return replace(work, epochs=1, batch_size=0)

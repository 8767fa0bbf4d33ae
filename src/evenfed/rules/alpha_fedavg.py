"""α-FedAvg (2022; 一种联邦学习中的公平资源分配方案)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from evenfed.errors import InputError
from evenfed.exchange import Reports, Vector, Work
from evenfed.exchange.updates import Tilt
from evenfed.options.fields import option
from evenfed.rules.rule import Context, Rule, Search, State, normalised

PUBLISHED_ALPHA = 0.5
_ACCURACY_FLOOR = 0.01


@dataclass(frozen=True, kw_only=True)
class AlphaFedAvg(Rule):
    """Weighs clients against the shared model's accuracy on their training rows.

        c_k ∝ p_k · max(accuracy_k, 0.01)^(−α)

    The rule and α = 0.5 come from one weak, second-hand source, and the floor is ours. The authors fix α
    before training by Jain's index, in a way that we could not find; ours is in `training/alpha.py`.
    """

    alpha: float | None = option(None, "0 is FedAvg. By default chosen by short pilot runs.", minimum=0)

    search: ClassVar[Search] = {"alpha": (0.2, 2.0, 6.0)}

    def start(self, context: Context) -> State:
        if not context.classes:
            raise InputError(
                "alpha-fedavg weighs clients by their accuracy, and a regression has none, nor a target of "
                "times, counts or several values. Choose a method that goes by the loss, such as qfedavg, "
                "or pass --task classification."
            )
        return {"alpha": PUBLISHED_ALPHA if self.alpha is None else self.alpha}

    def work(self, state: State, work: Work) -> Work:
        return replace(work, report_accuracy=True)

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        assert reports.accuracies is not None
        accuracies = np.maximum(reports.accuracies, _ACCURACY_FLOOR)
        return normalised(reports.weights * (accuracies.min() / accuracies) ** state["alpha"]), state

    def _tilt(self, state: State) -> Tilt:
        return Tilt(accuracy_power=-state["alpha"], least_accuracy=_ACCURACY_FLOOR)

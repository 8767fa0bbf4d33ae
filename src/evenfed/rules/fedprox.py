"""FedProx (Li et al., MLSys 2020)."""

from dataclasses import dataclass, replace
from typing import ClassVar

from evenfed.exchange import Work
from evenfed.options.fields import option
from evenfed.rules.fedavg import FedAvg
from evenfed.rules.rule import Search, State


@dataclass(frozen=True, kw_only=True)
class FedProx(FedAvg):
    """FedAvg with a proximal term: the local gradient gains μ (w_k − w), which holds clients near w.

    All clients do the same epochs: the paper's stragglers, who send partial work, are not simulated.
    """

    mu: float = option(0.01, "The coefficient of the proximal term; 0 is FedAvg.", minimum=0)

    search: ClassVar[Search] = {"mu": (0.001, 0.1, 1.0)}

    def work(self, state: State, work: Work) -> Work:
        return replace(work, pull=self.mu)

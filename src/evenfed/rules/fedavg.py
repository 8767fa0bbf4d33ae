"""FedAvg and FedSGD (McMahan et al., AISTATS 2017)."""

from dataclasses import dataclass, replace

from evenfed.exchange import Reports, Vector, Work
from evenfed.exchange.updates import Tilt
from evenfed.rules.rule import Rule, State


@dataclass(frozen=True, kw_only=True)
class FedAvg(Rule):
    """The weighted mean of clients' models: c_k ∝ p_k."""

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        return reports.weights / reports.weights.sum(), state

    def _tilt(self, state: State) -> Tilt:
        return Tilt()

    def work(self, state: State, work: Work) -> Work:
        return replace(work, loss_rows=64)  # only the history reads the losses


@dataclass(frozen=True, kw_only=True)
class FedSGD(FedAvg):
    """FedAvg with one full-batch step as the local work."""

    def work(self, state: State, work: Work) -> Work:
        return replace(work, epochs=1, batch_size=0)

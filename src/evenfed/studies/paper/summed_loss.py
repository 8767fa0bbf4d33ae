"""The authors' Vehicle model, whose loss is a sum over rows where ours is a mean."""

from dataclasses import dataclass, replace

from evenfed.exchange import Indexes, Reports, Vector, Work
from evenfed.rules.qfedavg import QFedSGD
from evenfed.rules.rule import Rule, State


@dataclass(frozen=True)
class SummedLoss(Rule):
    """q-FedAvg or q-FedSGD on n_k F_k, from clients that train on F_k.

    A step of η on a batch's sum is a step of η · batch on its mean, so local epochs need no change. The
    server's step does: it is damped by q ‖D‖² / (η F), which the sum makes n_k / batch times smaller.
    """

    rule: Rule
    rows: Indexes
    batch_size: int

    def work(self, state: State, work: Work) -> Work:
        return self.rule.work(state, work)

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        rows = self.rows[reports.clients]
        stretch = rows / self.batch_size if isinstance(self.rule, QFedSGD) else 1.0  # its batch is all rows
        losses, squared_norms = rows * reports.losses, stretch**2 * reports.squared_norms
        summed = replace(reports, losses=losses, squared_norms=squared_norms, lr=reports.lr / self.batch_size)
        coefficients, state = self.rule.weigh(state, summed)
        return stretch * coefficients, state

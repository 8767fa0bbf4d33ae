"""The coordinate-wise median (Yin, Chen, Ramchandran, Bartlett, ICML 2018)."""

from dataclasses import dataclass

import numpy as np

from evenfed.exchange import Reports, Vector, Work
from evenfed.rules.fedavg import FedAvg
from evenfed.rules.rule import Rule, State


@dataclass(frozen=True, kw_only=True)
class Median(Rule):
    """Steps by the median of D_k in each coordinate, which a minority of clients cannot move far.

    Sizes play no part. The paper's clients send one gradient, as ours do with --batch-size 0. BatchNorm's
    statistics still get a mean. The rule was not checked against the paper's text.
    """

    uses_weights = False

    def work(self, state: State, work: Work) -> Work:
        return FedAvg().work(state, work)

    def step(self, state: State, reports: Reports) -> tuple[Vector, State]:
        ordered, count = np.sort(reports.updates, axis=0), len(reports.clients)  # quicker than np.median
        return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2, state

"""Ditto (Li, Hu, Beirami, Smith, ICML 2021)."""

from dataclasses import dataclass, replace
from typing import ClassVar

from evenfed.exchange import Work
from evenfed.options.fields import option
from evenfed.rules.fedavg import FedAvg
from evenfed.rules.rule import Search, State


@dataclass(frozen=True, kw_only=True)
class Ditto(FedAvg):
    """FedAvg, while each client of a round also trains the personal model v_k that serves it:

        v_k ← v_k − η (∇loss(v_k) + λ (v_k − w))

    v_k starts from the shared model of the client's first round, not from the untrained one, and a client
    that was never sampled is served by the last shared model.
    """

    lambda_: float = option(1.0, "Shrinks a personal model toward the shared one.", minimum=0)

    search: ClassVar[Search] = {"lambda_": (0.1, 0.01, 0.001)}

    def work(self, state: State, work: Work) -> Work:
        return replace(work, personal_pull=self.lambda_)

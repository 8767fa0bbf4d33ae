"""SCAFFOLD (Karimireddy et al., ICML 2020)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from evenfed.errors import InputError
from evenfed.exchange import Reports, Vector, Work
from evenfed.options.fields import option
from evenfed.rules.rule import WEIGHED, Context, Rule, Search, State, normalised


@dataclass(frozen=True, kw_only=True)
class Scaffold(Rule):
    """FedAvg without drift: a client takes its K steps along gradient − c_k + c, and keeps c_k. Then

        c_k ← c_k − c + D_k / (K η)        c ← c + Σ p_k (D_k / (K η) − c)        w ← w − s · mean D

    This is the paper's option II, where p_k = 1/N; weights by size keep c = Σ p_k c_k. The server works out
    the change of c_k from D_k, so a client sends no more than in FedAvg. A reply that is lost after its site
    has trained leaves c off by that client's change. The rule was not checked against the paper's text.
    """

    s: float = option(1.0, "The server's step; 1 takes the mean of clients' models.", above=0)

    search: ClassVar[Search] = {"s": (0.5, 2.0)}

    def start(self, context: Context) -> State:
        return {"control": None}

    def work(self, state: State, work: Work) -> Work:
        if work.gain != 1:
            raise InputError(
                "scaffold reads a client's gradient from its update, which needs plain SGD. "
                "Leave out --optimizer and --momentum, or choose another method."
            )
        return replace(work, corrected=True, loss_rows=64)

    def step(self, state: State, reports: Reports) -> tuple[Vector, State]:
        shares, control = reports.weights * reports.inclusion, state["control"]
        renewed = np.dot(shares / (reports.steps * reports.lr), reports.updates)
        control = renewed if control is None else (1 - shares.sum()) * control + renewed
        step = self.s * np.dot(normalised(reports.weights), reports.updates)
        return step, {
            "control": control,
            "effective_step": self.s,
            WEIGHED: (reports.clients, reports.weights),
        }

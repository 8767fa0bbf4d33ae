"""FedMGDA+ (Hu, Shaloudegi, Zhang, Yu, 2022)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evenfed.exchange import Reports, Vector
from evenfed.options.fields import option
from evenfed.rules.rule import Context, Rule, Search, State
from evenfed.rules.simplex import minimise


@dataclass(frozen=True, kw_only=True)
class FedMGDA(Rule):
    """Steps along the shortest mixture of the clients' directions, which at ε = 1 harms none of them.

        λ = argmin ‖Σ λ_k D_k / ‖D_k‖‖ on the simplex, with |λ_k − 1/count| ≤ ε        c_k = s λ_k / ‖D_k‖

    s decays on a cosine from the first round's mean ‖D‖, which is our default. A client that did not move
    has no direction and is left out. Losses play no part, so a lone outlier may fare worse than in FedAvg.
    """

    epsilon: float = option(0.1, "How far a weight may stray from an equal share.", minimum=0)
    s: float | None = option(None, "The server's first step. By default the mean update's length.", above=0)

    uses_weights = False
    _reads_updates = True
    search: ClassVar[Search] = {"epsilon": (0.0, 0.01, 1.0)}

    def start(self, context: Context) -> State:
        return {"s": self.s, "round": 0, "rounds": context.rounds}

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        lengths = np.sqrt(reports.squared_norms)
        moved, coefficients = lengths > 0, np.zeros(len(lengths))
        first = state["s"] or float(lengths.mean())
        if count := np.count_nonzero(moved):
            bounds = max(1 / count - self.epsilon, 0.0), min(1 / count + self.epsilon, 1.0)
            mixture = minimise(reports.updates[moved] / lengths[moved, None], np.zeros(count), *bounds)
            decay = (1 + math.cos(math.pi * state["round"] / state["rounds"])) / 2
            coefficients[moved] = first * decay * mixture / lengths[moved]
        return coefficients, {**state, "s": first, "round": state["round"] + 1}

"""Agnostic federated learning (Mohri, Sivek, Suresh, ICML 2019)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from evenfed.exchange import Reports, Vector, Work
from evenfed.exchange.updates import Tilt
from evenfed.options.fields import option
from evenfed.rules.rule import Context, Rule, Search, State, normalised
from evenfed.rules.simplex import project


@dataclass(frozen=True, kw_only=True)
class AFL(Rule):
    """Minimises the largest client loss, by descent on the model and ascent on the clients' weights λ.

        c = λ        λ ← the projection of λ + γ F on the simplex

    Every client takes one full-batch step, and the result is the mean of all rounds' models. This is the
    version in the q-FFL authors' code, with an exact projection; the paper's own samples its gradients.
    """

    gamma: float = option(0.1, "The step of the clients' weights; at 0 they stay equal.", minimum=0)

    needs_everyone = True
    averages_iterates = True
    uses_weights = False
    search: ClassVar[Search] = {"gamma": (0.001, 0.01, 1.0)}

    def start(self, context: Context) -> State:
        return {"mixture": normalised((context.weights > 0).astype(np.float64))}

    def work(self, state: State, work: Work) -> Work:
        return replace(work, epochs=1, batch_size=0)

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        mixture = state["mixture"].copy()
        present = mixture[reports.clients]
        if mass := present.sum():  # below 1 only if a client did not answer, which keeps its weight
            mixture[reports.clients] = mass * project((present + self.gamma * reports.losses) / mass)
        return normalised(present), {"mixture": mixture}

    def _tilt(self, state: State) -> Tilt:
        return Tilt()

    def _factors(self, state: State, weights: Vector) -> Vector:
        return state["mixture"]

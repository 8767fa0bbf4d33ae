"""AAggFF, adaptive aggregation for fair federated learning (Hahn, Kim, Lee, ICML 2024)."""

import math
from dataclasses import dataclass

import numpy as np

from evenfed.exchange import Reports, Vector
from evenfed.rules.rule import Context, Rule, State, normalised, positive
from evenfed.rules.simplex import minimise

_MOST_FOR_NEWTON = 200


@dataclass(frozen=True, kw_only=True)
class AAggFF(Rule):
    """Learns the coefficients online, from responses r_k = C (1 − exp(−F_k / mean F)).

    C is the share of the m clients in a round, and r̄ the round's mean response. With C < 1, in round t:

        A_k += (r_k − r̄) / (π_k (1 + r̄))        c_k ∝ exp(√(ln m) A_k / ((2 + C) √(t + 1)))

    The paper also adds r̄ to every client's total, which cancels in c. With C = 1, an online Newton step:

        g = −r / (m + c · r)        G += g        H += g gᵀ        B += (g · c) g
        c = argmin (G − β B) · z + 2 ‖z‖² + (β/2) zᵀ H z on the simplex, with β = m / 4

    The authors' code lacks the division by π_k and the term B, which were not checked against the paper.
    H is m × m, so above 200 clients we use the first form. Sizes play no part.
    """

    uses_weights = False

    def start(self, context: Context) -> State:
        members = np.flatnonzero(context.weights)
        count = len(members)
        state = {"members": members, "share": context.per_round / count, "round": 0, "total": np.zeros(count)}
        if context.per_round == count <= _MOST_FOR_NEWTON:
            state |= {"mixture": np.full(count, 1 / count), "curvature": 4 * np.eye(count)}
        return state

    def weigh(self, state: State, reports: Reports) -> tuple[Vector, State]:
        places = np.searchsorted(state["members"], reports.clients)
        responses = -state["share"] * np.expm1(-normalised(positive(reports.losses)) * len(places))
        if "mixture" in state:
            return self._newton(state, places, responses)
        total, mean, round_ = state["total"].copy(), responses.mean(), state["round"] + 1
        total[places] += (responses - mean) / (reports.inclusion * (1 + mean))
        rate = math.sqrt(math.log(len(total)) / (round_ + 1)) / (2 + state["share"])
        weights = np.exp(rate * (total[places] - total[places].max()))
        return normalised(weights), {**state, "total": total, "round": round_}

    def _newton(self, state: State, places: np.ndarray, responses: Vector) -> tuple[Vector, State]:
        """`total` is G − β B, and `curvature` is 4 I + β H."""
        mixture, count = state["mixture"], len(state["mixture"])
        everyone = np.full(count, responses.mean())  # stands in for a client that did not answer
        everyone[places] = responses
        gradient, beta = -everyone / (count + mixture @ everyone), count / 4
        total = state["total"] + gradient * (1 - beta * (gradient @ mixture))
        curvature = state["curvature"] + beta * np.outer(gradient, gradient)
        mixture = minimise(np.linalg.cholesky(curvature), total)
        state = state | {"total": total, "curvature": curvature, "mixture": mixture}
        return normalised(mixture[places]), state

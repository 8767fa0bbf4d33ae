"""FedLF, layer-wise fair federated learning (Pan et al., AAAI 2024)."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from evenfed.errors import InputError
from evenfed.exchange import Reports, Vector, Work
from evenfed.options.fields import option
from evenfed.rules.rule import Context, Rule, State, positive
from evenfed.rules.simplex import shortest_mixture

_MOST_GRADIENTS, _MOST_BYTES = 1000, 2**31
_ROUNDING = 1e-6  # of float32 losses and updates, relative to their size


@dataclass(frozen=True, kw_only=True)
class FedLF(Rule):
    """In each parameter tensor, steps in a direction that harms no recent client and evens out the losses.

    Clients take one full-batch step. In a tensor, e_k is the direction of k's gradient g_k, and

        h = (Σ F / ‖F‖²) F − 1        d = mean ‖g_k‖ · the shortest vector in the convex hull of

    every e_k, the direction of Σ h_k e_k, and the last e_j of absent clients seen within ⌊clients ever seen /
    count⌋ rounds. The tensors' d are joined, rescaled to ‖mean g‖ and multiplied by η. Sizes play no part.

    This is the authors' code; the paper also merges a layer whose d is zero with the next. τ is ours.
    A tensor in which no direction serves everyone stays still, so a model with fewer parameters than recent
    clients may hardly move.
    """

    tau: int | None = option(
        None, "The most rounds that an absent client counts for. By default all that fit in 2 GB.", minimum=0
    )

    uses_weights = False

    def start(self, context: Context) -> State:
        count, sizes = context.per_round, context.tensor_sizes
        if count > _MOST_GRADIENTS:
            raise InputError(
                f"fedlf compares every pair of a round's clients, and {count:,} are too many. "
                f"Set --clients-per-round to {_MOST_GRADIENTS:,} or fewer."
            )
        room = min(_MOST_BYTES // (8 * (sum(sizes) + _MOST_GRADIENTS * len(sizes)) or 1), _MOST_GRADIENTS)
        return {
            "tau": min(context.clients, max(room - count, 0)) // count if self.tau is None else self.tau,
            "sizes": sizes,
            "round": 0,
            "last_seen": np.full(context.clients, -1),
            "recent": [],  # each round's number, clients and updates; only directions count, so η may change
            "grams": np.zeros((len(sizes) or 1, 0, 0)),  # those updates' inner products in each tensor
        }

    def work(self, state: State, work: Work) -> Work:
        return replace(work, epochs=1, batch_size=0)

    def step(self, state: State, reports: Reports) -> tuple[Vector, State]:
        count, size = reports.updates.shape
        tensors = [slice(*ends) for ends in pairwise(np.cumsum([0, *(state["sizes"] or [size])]))]
        seen = np.count_nonzero(state["last_seen"] >= 0)
        state = _remember(state, reports, tensors, min(seen // count, state["tau"]))
        counted = np.concatenate([state["last_seen"][ones] == then for then, ones, _ in state["recent"]])
        counted[:-count] &= seen > count  # as the authors have it
        losses = positive(reports.losses)
        h = losses.sum() / (losses @ losses) * losses - 1
        mixtures = np.array([_mixture(gram, counted, h) for gram in state["grams"]])
        step, first = np.zeros(size), 0
        for _, clients, updates in state["recent"]:
            for tensor, mixture in zip(tensors, mixtures[:, first : first + len(clients)], strict=True):
                step[tensor] += mixture @ updates[:, tensor]
            first += len(clients)
        return step * (np.linalg.norm(reports.updates.mean(axis=0)) / (np.linalg.norm(step) or 1.0)), state


def _remember(state: State, reports: Reports, tensors: list[slice], rounds: int) -> State:
    """Add this round and forget those too old or superseded. No update is copied or multiplied twice."""
    now, last_seen, new = state["round"], state["last_seen"].copy(), reports.updates
    last_seen[reports.clients] = now
    recent, rows = [], []
    for then, clients, updates in state["recent"]:
        rows += [stays := now - then <= rounds and then in last_seen[clients]] * len(clients)
        recent += [(then, clients, updates)] if stays else []
    recent.append((now, reports.clients, new))
    kept = np.flatnonzero(rows)
    grams = np.pad(state["grams"][:, kept[:, None], kept], [(0, 0), (0, len(new)), (0, len(new))])
    for gram, tensor in zip(grams, tensors, strict=True):
        gram[:, len(kept) :] = np.vstack([updates[:, tensor] @ new[:, tensor].T for *_, updates in recent])
        gram[len(kept) :, : len(kept)] = gram[: len(kept), len(kept) :].T
    return {**state, "round": now + 1, "last_seen": last_seen, "recent": recent, "grams": grams}


def _mixture(gram: Vector, counted: np.ndarray, h: Vector) -> Vector:
    """A tensor's d, as a coefficient for each update. This round's come last, one for each entry of h."""
    lengths, mixture = np.sqrt(gram.diagonal()), np.zeros(len(gram))
    rows = np.flatnonzero(counted & (lengths > 0))  # a zero gradient has no direction
    if not (mean_length := lengths[-len(h) :].mean()):
        return mixture
    cosines = gram[rows[:, None], rows] / np.outer(lengths[rows], lengths[rows])
    fair = np.pad(h, (len(gram) - len(h), 0))[rows]
    overlaps = cosines @ fair
    if (square := fair @ overlaps) > _ROUNDING**2 * len(h):  # nor has Σ h e where losses are equal
        fair, overlaps = fair / np.sqrt(square), overlaps / np.sqrt(square)
        shares = shortest_mixture(np.block([[cosines, overlaps[:, None]], [overlaps, 1.0]]))
        shares = shares[:-1] + shares[-1] * fair
    else:
        shares = shortest_mixture(cosines)
    mixture[rows] = mean_length * shares / lengths[rows]
    return mixture

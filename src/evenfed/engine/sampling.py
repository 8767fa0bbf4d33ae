"""Which clients take part in a round."""

import numpy as np

from evenfed.exchange import Indexes, Vector

_FEWEST_ROUNDS_AN_ORDER = 64


def client_weights(rows: Indexes | Vector, weighting: str) -> Vector:
    """p_k: a client's share of the rows, or an equal share. A client without rows has none."""
    sizes = (rows > 0 if weighting == "uniform" else rows).astype(np.float64)
    return sizes / sizes.sum()


def inclusion_chances(weights: Vector, count: int) -> Vector:
    """π_k = min(1, λ p_k), with λ such that the chances add up to `count`."""
    if count >= np.count_nonzero(weights):
        return (weights > 0).astype(np.float64)
    falling = np.sort(weights)[::-1]
    rest = np.cumsum(falling[::-1])[::-1][:count]
    factors = (count - np.arange(count)) / rest  # λ, if that many of the largest were certain
    return np.minimum(1.0, factors[np.argmax(factors * falling[:count] <= 1)] * weights)


class Sampler:
    """Exactly `count` distinct clients a round, k among them with chance π_k, from the seed and round alone.

    Systematic sampling over a shuffled order. An order serves enough rounds to pay for its shuffle, so a
    round's cost does not grow with the clients that are not in it. `in_turns`, each round of an order takes
    the clients next to the last round's, so that a few rounds together cover everyone. The chances stay.
    """

    def __init__(self, weights: Vector, count: int, seed: int, in_turns: bool = False) -> None:
        self.chances = inclusion_chances(weights, count)
        self._seed, self._in_turns = seed, in_turns
        self._certain = np.flatnonzero(self.chances >= 1)
        self._others = np.flatnonzero((self.chances > 0) & (self.chances < 1))
        self._drawn = count - len(self._certain) if len(self._others) else 0
        self._span = max(_FEWEST_ROUNDS_AN_ORDER, len(self._others) // max(self._drawn, 1))
        self._cycle = -(-len(self._others) // max(self._drawn, 1))  # rounds in which each has its turn
        self._span += -self._span % self._cycle if in_turns and self._drawn else 0
        self._block, self._cohorts = -1, np.empty((0, 0), np.int64)

    def cohort(self, round_: int) -> Indexes:
        """The round's clients, in rising order."""
        if not self._drawn:
            return self._certain
        block, place = divmod(round_, self._span)
        if block != self._block:
            self._block, self._cohorts = block, self._draw(block)
        return self._cohorts[place]

    def _draw(self, block: int) -> Indexes:
        random = np.random.default_rng([self._seed, block])
        order = random.permutation(self._others)
        starts = random.random((self._span, 1))
        if self._in_turns:
            rounds = np.arange(self._span)  # each cycle is shifted at random, or it could skip small clients
            places = rounds[:, None] + starts[rounds // self._cycle]
            starts = (random.random() + places * self._drawn / len(order)) % 1
        points = starts + np.arange(self._drawn)
        drawn = order[np.searchsorted(np.cumsum(self.chances[order])[:-1], points, side="right")]
        return np.sort(np.hstack([np.tile(self._certain, (self._span, 1)), drawn]), axis=1)

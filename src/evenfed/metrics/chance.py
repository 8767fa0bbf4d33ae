"""What chance alone does to clients that are alike, as if all rows had been dealt out at random.

A client's own rows cannot tell that: two events, or twenty errors without the rare wild one, look steady.
All clients' rows together can. Their first four cumulants give those of each client's score.
"""

from typing import Any

import numpy as np

from evenfed.metrics.scoring import Rows, Vector, ratio
from evenfed.metrics.tallies import Tally
from evenfed.registry import METRICS

_PRIOR_ROWS = 10  # until clients have more rows than this to compare, the variance of all rows stands in


class Chance:
    """The chosen clients of a detailed tally, in the units of its strata. A higher value is a worse one."""

    def __init__(self, tally: Tally, chosen: np.ndarray) -> None:
        assert tally.detail is not None and tally.detail.strata is not None
        strata, sides = tally.detail.strata, 2 if METRICS[tally.metric].ranks else 1
        kept = np.repeat(chosen, strata.held)
        kinds, sums = strata.kinds[kept], strata.sums[kept].T
        cells, rows = Rows(np.append(0, strata.held[chosen].cumsum())), sums[0]
        pooled = np.array([np.bincount(kinds, power) for power in sums])
        mean, second, third, fourth = _cumulants(pooled)
        spare = np.bincount(kinds, rows - 1)
        squares = np.bincount(kinds, np.maximum(sums[2] - sums[1] ** 2 / rows, 0))
        within = (squares + _PRIOR_ROWS * second) / (spare + _PRIOR_ROWS)

        classes, by_cell = cells.counts / sides, second[kinds]
        if sides == 2:
            classes = np.maximum(classes - 1, np.sqrt(classes))  # a confused row lowers two classes' AUC
            tied = ratio(np.bincount(kinds, rows * strata.ties[kept]), pooled[0])
            by_cell = _shared_by_sides(second, mean * (1 - mean) - tied / 4, kinds, rows)
        weights = 1 / (rows * cells.repeat(classes))

        def of_score(cumulant: Vector, order: int) -> Vector:
            return cells.sums(rows * weights**order * cumulant)

        # A client that happens to lack a hard class scores higher, and is no better served for that.
        is_luck = _lacks_by_luck(pooled[0][::sides], tally.counts[chosen], len(kinds) // sides)
        worse = -METRICS[tally.metric].sign
        self._values = worse * cells.means(sums[1] / rows - is_luck * mean[kinds])
        self._second, self._fourth = of_score(by_cell, 2), of_score(fourth[kinds], 4)
        self._third = worse * of_score(third[kinds], 3)
        # Counts are whole, and the steps of a share of pairs are finer.
        self._steps = 0.25 if METRICS[tally.metric].is_concordance else 0.5
        self.variances = of_score(within[kinds], 2)  # of each score, without the real gaps between clients

    def behind(self, shares: Vector | None = None) -> Vector:
        """By how many standard deviations of a normal each client is worse than the mean under `shares`."""
        shares = np.full(len(self._values), 1 / len(self._values)) if shares is None else shares
        # The mean is measured too, partly on this client.
        second = self._second * (1 - 2 * shares) + self._second @ shares**2
        third = self._third * ((1 - shares) ** 3 + shares**3) - self._third @ shares**3
        fourth = self._fourth * ((1 - shares) ** 4 - shares**4) + self._fourth @ shares**4
        return _deviate(self._values - shares @ self._values, second, third, fourth, self._steps)

    def spread(self) -> float:
        """The same for Pearson's statistic, which sums all clients' squared gaps."""
        precisions = ratio(1.0, self._second)
        if not precisions.all():
            return 0.0
        shares = precisions / precisions.sum()
        squares = (self._values - shares @ self._values) ** 2 * precisions
        skew, kurtosis = self._third * precisions**1.5, np.maximum(self._fourth * precisions**2, 1e-9)
        # One rare row makes a small client's square huge, so it counts by how steady it is.
        weights, free = 2 / (2 + kurtosis), 1 - shares
        # A rare row is in the pooled variance too, so only the size of the client that it falls to is luck.
        left = 1 - weights.sum() ** 2 / (weights**2 @ kurtosis * (1 / kurtosis).sum())
        second = weights**2 * (2 + left * kurtosis) @ free
        jumps = weights**3 * (4 * skew**2 + left * (12 * kurtosis + 6 * skew**2 + kurtosis**2)) @ free
        excess = weights @ (squares - free) - ratio(jumps, 4 * second)  # a correction for continuity
        return float(_deviate(excess, second, 8 * weights**3 @ free + jumps))


def _cumulants(sums: np.ndarray) -> tuple[Vector, Vector, Vector, Vector]:
    """Of a row of each stratum."""
    rows = sums[0]
    mean, square, cube, last = sums[1:] / np.maximum(rows, 1)
    second = np.maximum(square - mean**2, 1e-9 * square.max())  # less is rounding
    third = cube - 3 * mean * square + 2 * mean**3
    fourth = last - 4 * mean * cube + 6 * mean**2 * square - 3 * mean**4 - 3 * second**2
    return mean, second * ratio(rows, rows - 1, 1.0), third, fourth


def _shared_by_sides(of_row: Vector, of_pair: Vector, kinds: np.ndarray, rows: Vector) -> Vector:
    """What a row of each cell adds to an AUC's variance. Single pairs' noise shows on both sides."""
    others = rows.reshape(-1, 2)[:, ::-1].ravel()
    from_pairs = ratio(np.bincount(kinds, rows / others), np.bincount(kinds, rows))
    own = ratio(of_row - from_pairs * of_pair, 1 - from_pairs).clip(0, of_row)
    return (own[kinds] * (others - 1) + np.maximum(of_pair, of_row)[kinds] / 2) / others


def _lacks_by_luck(by_class: Vector, by_client: np.ndarray, held: int) -> bool:
    """Whether clients lack no more classes than they would if rows were dealt out at random."""
    shares = by_class[by_class > 0] / by_class.sum()
    sizes, clients = np.unique(by_client, return_counts=True)
    expected = clients @ ((1 - shares) ** sizes[:, None]).sum(axis=1)
    return bool(len(by_client) * len(shares) - held <= expected + 4 * np.sqrt(expected) + 1)


def _deviate(excess: Any, second: Any, third: Any, fourth: Any = None, steps: float = 0.0) -> Any:
    """The normal deviate that is as rare as `excess` less some `steps`, for a sum with mean zero.

    It is the root of the deviance of the binomial count that has these cumulants, or else of a Poisson count.
    """
    scale = np.sqrt(ratio(1.0, second))
    skew = third * scale**3
    trials = 2 / np.maximum(0 if fourth is None else skew**2 - fourth * scale**4, 1e-6)
    step = np.sqrt(skew**2 + 4 / trials)
    expected = ((1 - skew / step) / 2).clip(1e-15, 1 - 1e-15)
    wanted = expected + np.maximum(excess * scale / step - steps, 0) / trials
    seen = np.minimum(wanted, 1 - 1e-15)
    divergence = seen * np.log(seen / expected) + (1 - seen) * np.log1p((expected - seen) / (1 - expected))
    return np.hypot(np.sqrt(2 * trials * np.maximum(divergence, 0)), (wanted - seen) * trials * step)

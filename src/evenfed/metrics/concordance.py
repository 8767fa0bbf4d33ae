"""Harrell's C-index: of the pairs whose order of events is known, the share that the risks order rightly.

A pair is an event and a row of the same client that outlasts it, or that is censored at the same time.
Equal risks count as a half. All that its interval needs is sums, which add up over clients.
"""

import numpy as np

from evenfed.metrics.scoring import Predictions, Rows, Scored, Vector, pair_correlations, ratio
from evenfed.metrics.strata import POWERS, Strata

# Over events: their pairs times each power of their concordant share, and their pairs squared. Over all rows:
# squares and products of a row's pairs p, its concordant ones c, and their excess d over another model's.
PAIRS, CONCORDANT = 0, 1
EVENT_SQUARES, PP, CP, CC, DP, DD, PAIR_SUMS = range(POWERS, POWERS + 7)


class Pairs:
    """Each row's pairs and concordant pairs, in O(n log n)."""

    def __init__(self, truth: np.ndarray, risks: np.ndarray, rows: Rows) -> None:
        self._rows, count = rows, len(truth)
        order = np.lexsort((-truth[:, 1], truth[:, 0], rows.owners))  # at one time, events come first
        (times, marks), ranks = truth[order].T, np.unique(risks, return_inverse=True)[1][order]
        first, last = rows.repeat(rows.bounds[:-1]), rows.repeat(rows.bounds[1:])
        is_new = np.arange(count) == first
        is_new[1:] |= (times[1:] != times[:-1]) | (marks[1:] != marks[:-1])
        runs, events = Rows(np.append(np.flatnonzero(is_new), count)), np.flatnonzero(marks)
        start, stop = runs.repeat(runs.bounds[:-1]), runs.repeat(runs.bounds[1:])

        self._led, self._won = np.zeros((2, count))  # as the event of a pair
        self._led[order[events]] = (last - stop)[events]
        self._won[order[events]] = _below(ranks, stop[events], last[events], ranks[events])
        self.pairs, self.concordant = self._led.copy(), self._won.copy()
        self._earlier = order, ranks, events, first, start

    def with_later_rows(self) -> "Pairs":
        """Count each pair for its other row too, which only the variance needs."""
        order, ranks, events, first, start = self._earlier
        low, high = np.searchsorted(events, first), np.searchsorted(events, start)
        self.pairs[order] += high - low
        self.concordant[order] += high - low - _below(ranks[events], low, high, ranks)
        return self

    def scores(self) -> Vector:
        return ratio(self._rows.sums(self._won), self._rows.sums(self._led), np.nan)

    def sums(self, other: "Pairs | None" = None) -> Vector:
        """(clients, PAIR_SUMS), after `with_later_rows`."""
        share, pairs, right = ratio(self._won, self._led), self.pairs, self.concordant
        excess = right - (other or self).concordant
        terms = [self._led * share**power for power in range(POWERS)]
        terms += [self._led**2, pairs**2, right * pairs, right**2, excess * pairs, excess**2]
        return np.column_stack([self._rows.sums(one) for one in terms])


def c_index(truth: np.ndarray, said: Predictions, rows: Rows, classes: int, detail: bool) -> Scored:
    """`truth` has each row's time and event. A client without a pair has no score."""
    found = Pairs(truth, said.values, rows)
    if not detail:
        return Scored(found.scores())
    sums = found.with_later_rows().sums()
    scored = scored_pairs(sums)
    deviations = found.concordant - rows.repeat(np.nan_to_num(scored.scores)) * found.pairs
    scored.influence = deviations * rows.repeat(np.sqrt(_variance_factor(sums)))
    return scored


def scored_pairs(sums: Vector) -> Scored:
    """The variance is the infinitesimal jackknife's. The few events, and not the many rows, set the size."""
    pairs, events = sums[:, PAIRS].round(), _events(sums)
    scores = ratio(sums[:, CONCORDANT], pairs).clip(0, 1)
    squares = sums[:, CC] - 2 * scores * sums[:, CP] + scores**2 * sums[:, PP]
    # Hanley and McNeil's variance for an AUC with as many events, as a number of coin tosses.
    shape = pair_correlations(scores) / 2
    sizes = pairs / (1 + np.maximum(ratio(pairs, events) - 1, 0) * shape)
    blind = np.where(pairs == 1, 1, (pairs > 0) * np.maximum(2 - events, 0) / 3)
    powers = ratio(sums[:, :POWERS], pairs[:, None].repeat(POWERS, axis=1)).clip(0, 1) * events[:, None]
    powers[:, 0], clients = events, np.arange(len(sums))
    strata = Strata.of(len(sums), clients, 0 * clients, powers)
    variances = np.maximum(squares, 0) * _variance_factor(sums)
    return Scored(np.where(pairs > 0, scores, np.nan), variances, sizes, blind, None, strata)


def paired_variances(sums: Vector, of_other: Vector) -> Vector:
    """Of the difference from the model that `sums` were set against."""
    change = ratio(sums[:, CONCORDANT] - of_other[:, CONCORDANT], sums[:, PAIRS].round())
    squares = sums[:, DD] - 2 * change * sums[:, DP] + change**2 * sums[:, PP]
    return np.maximum(squares, 0) * _variance_factor(sums)


def _events(sums: Vector) -> Vector:
    """As many events with equally many pairs would tell as much."""
    pairs = sums[:, PAIRS].round()
    return np.maximum(ratio(pairs**2, sums[:, EVENT_SQUARES].round()), pairs > 0)


def _variance_factor(sums: Vector) -> Vector:
    events = _events(sums)
    return ratio(events / np.maximum(events - 1, 1), sums[:, PAIRS].round() ** 2)


def _below(values: np.ndarray, low: np.ndarray, high: np.ndarray, limits: np.ndarray) -> Vector:
    """How many of each `values[low:high]` are below its limit, with equal ones as a half.

    A wavelet matrix: from the highest bit down, each range follows the values that share its limit's bits.
    """
    found = np.zeros(len(limits))
    for bit in reversed(range(int(max(values.max(initial=0), limits.max(initial=0))).bit_length())):
        is_clear, goes_up = (values >> bit) & 1 == 0, (limits >> bit) & 1 == 1
        clear = np.append(0, is_clear.cumsum())
        before, through = clear[low], clear[high]
        found += goes_up * (through - before)
        low = np.where(goes_up, clear[-1] + low - before, before)
        high = np.where(goes_up, clear[-1] + high - through, through)
        values = np.concatenate([values[is_clear], values[~is_clear]])
    return found + (high - low) / 2

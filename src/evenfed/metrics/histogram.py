"""Histograms of predicted probabilities that add up across sites, for the AUC of all rows together.

A bin is the leading bits of the log-odds as a float, so bins stay fine near 0, near 1 and wherever scores
bunch. Only occupied bins are kept, and they are halved in number until they fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfed.packing import message

FINEST_SHIFT = 24
MOST_BINS = 2**16
FEWEST_IN_A_BIN = 5  # rows, of one that leaves a site, whatever its policy
STEP = 1 / 32  # of rounded log odds
_SUREST = 34.5  # the log odds of 1 − 1e-15
GRID = np.arange(-_SUREST, _SUREST + STEP, STEP)  # every rounded value


@message
@dataclass(eq=False)
class Histogram:
    """Rows of one class, and of the rest, by the probability that they were given for that class."""

    shift: int  # how many trailing bits were dropped
    bins: NDArray[np.int64]  # rising
    positives: NDArray[np.int64]
    negatives: NDArray[np.int64]

    def auc(self) -> float:
        """From 0 to 1, with rows that share a bin as ties; NaN without both kinds of row."""
        pairs = float(self.positives.sum()) * float(self.negatives.sum())
        below = np.cumsum(self.negatives) - self.negatives / 2
        return float((self.positives * below).sum() / pairs) if pairs else np.nan

    def log_odds(self) -> NDArray[np.float64]:
        """Each bin's middle."""
        middles = _sortable((self.bins << self.shift) + (1 << self.shift >> 1)).view(np.float64)
        return np.where(np.isnan(middles), np.sign(self.bins) * _SUREST, middles).clip(-_SUREST, _SUREST)

    def rounded(self) -> "Histogram":
        """With the log odds rounded to multiples of `STEP`."""
        return _at_steps(self.log_odds(), self.positives, self.negatives)

    def grouped(self, fewest: int) -> "Histogram":
        """With neighbouring bins joined, at their mean, until each has `fewest` rows. Too few give none."""
        rows = self.positives + self.negatives
        ends, starts = np.cumsum(rows), []
        start = done = 0
        while len(ends) and ends[-1] - done >= fewest:
            starts.append(start)
            start = int(np.searchsorted(ends, done + fewest)) + 1
            done = ends[start - 1]
        if not starts:
            return EMPTY
        columns = self.log_odds() * rows, self.positives, self.negatives
        summed, positives, negatives = (np.add.reduceat(column, starts) for column in columns)
        return _at_steps(summed / (positives + negatives), positives, negatives)

    def on_grid(self) -> NDArray[np.float64]:
        """The positives and the negatives at each point of `GRID`, which add up without a list of bins."""
        places = np.round(self.log_odds() / STEP).astype(np.int64) + len(GRID) // 2
        sides = [np.bincount(places, side, len(GRID)) for side in (self.positives, self.negatives)]
        return np.array(sides, np.float64)

    @staticmethod
    def from_grid(counts: NDArray[np.float64]) -> "Histogram":
        filled = counts.any(axis=0)
        return _at_steps(GRID[filled], *counts[:, filled].astype(np.int64))


EMPTY = Histogram(FINEST_SHIFT, *np.zeros((3, 0), np.int64))


def _at_steps(log_odds: NDArray[np.float64], positives: np.ndarray, negatives: np.ndarray) -> Histogram:
    steps = np.round(log_odds / STEP) * STEP + 0.0  # no negative zero
    return _coarsened(FINEST_SHIFT, _sortable(steps.view(np.int64)) >> FINEST_SHIFT, positives, negatives)


def log_odds(probabilities: np.ndarray) -> NDArray[np.float64]:
    """Finite, also for 0 and 1."""
    return _log_odds(probabilities).clip(-_SUREST, _SUREST)


def histogram(probabilities: np.ndarray, positive: np.ndarray) -> Histogram:
    """Count rows into bins."""
    bins = _sortable(_log_odds(probabilities).view(np.int64)) >> FINEST_SHIFT
    return _coarsened(FINEST_SHIFT, bins, positive, ~positive)


def _log_odds(probabilities: np.ndarray) -> NDArray[np.float64]:
    shares = probabilities.astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(shares) - np.log1p(-shares)


def _sortable(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Flipping a negative float's lower bits makes integers sort as the floats do. It is its own inverse."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def merge(parts: Sequence[Histogram]) -> Histogram:
    """The histogram that the parts' rows would have given together."""
    shift = max(part.shift for part in parts)
    columns = ((part.bins >> (shift - part.shift), part.positives, part.negatives) for part in parts)
    return _coarsened(shift, *map(np.concatenate, zip(*columns, strict=True)))


def _coarsened(shift: int, bins: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> Histogram:
    order = np.argsort(bins)
    bins = bins[order]
    differing = bins.view(np.uint64)[1:] ^ bins.view(np.uint64)[:-1]
    dropped = 0
    while np.count_nonzero(differing >> dropped) >= MOST_BINS:
        dropped += 1
    starts = np.flatnonzero(np.concatenate([[len(bins) > 0], differing >> dropped]))
    sums = [np.add.reduceat(counts[order], starts, dtype=np.int64) for counts in (positives, negatives)]
    return Histogram(shift + dropped, bins[starts] >> dropped, *sums)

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
STEP = 1 / 32  # of rounded log odds
_SUREST = 34.5  # the log odds of 1 − 1e-15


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
        steps = np.round(self.log_odds() / STEP) * STEP + 0.0  # no negative zero
        bins = _sortable(steps.view(np.int64)) >> FINEST_SHIFT
        return _coarsened(FINEST_SHIFT, bins, self.positives, self.negatives)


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

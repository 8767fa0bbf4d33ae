"""Checks for columns that would mislead a model: row ids, constants and target leakage."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.cells import Mask

_SAMPLE = 20_000
_FEWEST_ROWS = 20  # below this, anything can happen by chance
_NINES = {sign * (10.0**digits - 1) for sign in (1, -1) for digits in range(2, 8)}


class ColumnChecks:
    """Judges columns on `fit_rows` alone, and on an even sample of them where that is enough."""

    def __init__(self, target: np.ndarray, is_classes: bool, fit_rows: Mask, owners: np.ndarray) -> None:
        self.fit_rows = fit_rows
        self.sample = np.flatnonzero(fit_rows)
        self.count = len(self.sample)
        if self.count > _SAMPLE:
            self.sample = np.sort(np.random.default_rng(0).choice(self.sample, _SAMPLE, replace=False))
        self.target = target[self.sample]
        self.is_classes = is_classes
        self.owners = np.unique(owners[self.sample], return_inverse=True)[1]

    def is_constant(self, values: np.ndarray, known: Mask) -> bool:
        first = values[self.sample[0]]
        same = (values[self.sample] == first).all()
        return bool(same and ((values == first) & known)[self.fit_rows].all())

    def is_nearly_empty(self, cells: pl.Series) -> bool:
        return 0 < cells.filter(self.fit_rows).count() <= self.count / 20

    def is_saved_index(self, values: NDArray[np.float64]) -> bool:
        """Whether a column without a name holds the row numbers that pandas and R save."""
        sample = values[self.sample]
        return bool((sample == np.round(sample)).all() and (sample >= 0).all())

    def is_row_number(self, values: NDArray[np.float64], named_as_id: bool) -> bool:
        """Whether numbers are whole and all different; and, without a name to tell, dense or rising."""
        sample = values[self.sample]
        whole = (sample == np.round(sample)).all()
        if self.count < _FEWEST_ROWS or not whole or len(np.unique(sample)) < len(sample):
            return False
        return named_as_id or bool(np.ptp(sample) < 1.5 * len(values) or (np.diff(sample) > 0).all())

    def is_nearly_unique(self, counts: NDArray[np.int64]) -> bool:
        """Whether nearly every row has a word of its own. `counts` are those of the distinct words."""
        return bool(counts.sum() >= _FEWEST_ROWS and np.count_nonzero(counts) > 0.95 * counts.sum())

    def has_high_cardinality(self, values: int, known: Mask) -> bool:
        """Whether so many values have only a few rows each, as patients' numbers do in a table of visits."""
        rows = np.count_nonzero(known & self.fit_rows)
        return bool(rows >= 5 * _FEWEST_ROWS and values > rows / 5)

    def keeps_to_clients(self, values: NDArray[np.float64]) -> bool:
        """Whether numbers are whole and each is at one client, as ids are. A quick look, at some rows."""
        step = len(self.sample) // 2000 + 1
        sample, owners = values[self.sample[::step]], self.owners[::step]
        if (sample != np.round(sample)).any():
            return False
        order = np.argsort(sample)
        same = np.diff(sample[order]) == 0
        return bool(same.any() and np.mean(np.diff(owners[order])[same] != 0) < 0.05)

    def missing_sentinel(self, values: NDArray[np.float64]) -> float | None:
        """A value such as -999 that several rows have, far outside the range of all others."""
        sample = values[self.sample]
        sample = sample[~np.isnan(sample)]
        for code in {sample.min(initial=0), sample.max(initial=0)} & _NINES:
            others = sample[sample != code]
            if 2 < len(others) < len(sample) - 1 and abs(code - others.mean()) > 3 * np.ptp(others) > 0:
                return float(code)
        return None

    def number_leaks_target(self, values: NDArray[np.float64]) -> bool:
        """Whether the target can be read off a number, by a straight line or by separate ranges."""
        sample = values[self.sample]
        known = ~np.isnan(sample)
        sample, target = sample[known], self.target[known]
        if not self._can_tell(target) or known.mean() < 0.5 or sample.min() == sample.max():
            return False
        if not self.is_classes:
            with np.errstate(all="ignore"):
                return bool(abs(np.corrcoef(sample, target)[0, 1]) > 0.99)
        order = np.lexsort((target, sample))
        changes = np.diff(target[order]) != 0
        apart = (np.diff(sample[order])[changes] > 0).all()
        return bool(apart and changes.sum() == len(np.unique(target)) - 1) or self._determines(sample, target)

    def category_leaks_target(self, codes: NDArray[np.int32]) -> bool:
        return self._can_tell(self.target) and self._determines(codes[self.sample], self.target)

    def blanks_leak_target(self, known: Mask) -> bool:
        """Whether the filled cells, or the empty ones, come only with one class or one end of a number."""
        filled = known[self.sample]
        if filled.all() or not filled.any() or not self._can_tell(self.target):
            return False
        for side in (filled, ~filled):
            if self.is_classes:
                outcomes = [self.target == np.bincount(self.target[side]).argmax()]
            else:
                low, high = np.quantile(self.target[side], [0.01, 0.99])
                outcomes = [self.target >= low, self.target <= high]
            for outcome in outcomes:
                # A client that never fills the column may well have another case mix.
                rates = np.bincount(self.owners, outcome) / np.bincount(self.owners)
                expected = (1 - rates)[self.owners[side]].sum()
                covers = np.mean(side[outcome]) >= (0.2 if self.is_classes else 0.9)
                if covers and expected >= 8 and np.count_nonzero(side & ~outcome) <= expected / 10:
                    return True
        return False

    def _determines(self, values: np.ndarray, target: np.ndarray) -> bool:
        """Whether a few values each fix the target, with a hundredth of the errors of guessing."""
        kinds, groups = np.unique(values, return_inverse=True)
        if len(kinds) > len(values) / 10:
            return False
        _, classes = np.unique(target, return_inverse=True)
        pairs, counts = np.unique(groups * len(target) + classes, return_counts=True)
        commonest = np.zeros(len(kinds), np.int64)
        np.maximum.at(commonest, pairs // len(target), counts)
        return bool(len(target) - commonest.sum() <= (len(target) - np.bincount(classes).max()) / 100)

    def _can_tell(self, target: np.ndarray) -> bool:
        if len(target) < _FEWEST_ROWS:
            return False
        if self.is_classes:
            return bool(len(target) - np.bincount(target).max() >= 5)
        return bool(target.min() < target.max())

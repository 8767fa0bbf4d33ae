"""A table's column to predict, read as labels or as numbers."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from evenfed.data.tables import limits
from evenfed.data.tables.cells import Distinct, Mask, positions, shown
from evenfed.data.tables.columns import read_values
from evenfed.data.tables.dates import Dates
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.labels import Labels, read_classes
from evenfed.data.tables.numbers import Numbers, read_numbers
from evenfed.errors import InputError, some_names

_FEW_CLASSES = 20  # whole numbers, up to which they are classes
_SAME_ANSWER = ({"yes", "y", "true", "1"}, {"no", "n", "false", "0"})
_SPELLINGS = 10  # of a class: with more on average, the limit is certainly passed
_REMEDY = "Fix the cell, or name it in --missing."
_PADDED = r"^0[0-9]+$"


class TableTarget:
    """A `TargetColumn`, of the rows that have a client and a target. Once it is read, `known` marks those.

    Only the `steering` rows decide how it is read. `named` says whether the user named the task.
    """

    known: Mask
    is_labels = False

    def __init__(self, table: Grid, column: str, named: bool, steering: Mask, has_client: Mask) -> None:
        self.table, self.column, self.named = table, column, named
        self.steering, self.has_client = steering, has_client

    @cached_property
    def _inferred(self) -> Numbers | Dates | Labels:
        remedy = f"{_REMEDY} For classes, pass --task classification."
        return _labels_or_values(self.table, self.column, self.steering, remedy)

    def holds_labels(self) -> bool:
        if not isinstance(self._inferred, Numbers):
            return isinstance(self._inferred, Labels)
        _, seen = self._take(self._inferred)
        few = len(seen) <= min(_FEW_CLASSES, max(2, np.count_nonzero(self.steering & self.known) / 2))
        return few and bool((seen == seen.round()).all())

    def labels(self) -> tuple[tuple[Any, ...], np.ndarray]:
        table, column = self.table, self.column
        found = _stated_labels(table, column, self.steering) if self.named else self._inferred
        if isinstance(found, Labels):
            self.known = self.has_client & (found.codes >= 0)
            labels = found.only(self.known)
            classes, codes = tuple(labels.names), labels.codes
        else:
            values, seen = self._take(found)
            numbers = pl.Series(values + 0.0).unique().sort()  # adding zero turns -0.0 into 0.0
            _check_count(table, column, len(numbers))
            whole = (seen == seen.round()).all()
            classes = tuple(int(number) if whole and number.is_integer() else number for number in numbers)
            codes = positions(pl.Series(values + 0.0), numbers)
        _check_classes(table, column, classes, codes[self.steering[self.known]])
        self.is_labels = True
        return classes, codes

    def numbers(self) -> np.ndarray:
        table, column = self.table, self.column
        if not self.named:
            found: Any = self._inferred
        elif (cells := table.read(column)).dtype == pl.Boolean:
            found = Numbers(cells.cast(pl.Float64).to_numpy())
        elif isinstance(found := read_values(table, column, self.steering, _REMEDY), Distinct):
            found = read_numbers(table, column, self.steering, "Fix the cell, or pass --task classification.")
        values, seen = self._take(found)
        if len(seen) == 1 and not table.is_part:
            raise _nothing_to_learn(table, column, seen[0])
        return values

    def refuse(self, rows: Mask, problem: str) -> None:
        if rows.any():
            raise self.table.only(self.known).refusal(self.column, rows, problem)

    def _take(self, found: Numbers | Dates) -> tuple[np.ndarray, pl.Series]:
        """The known rows' numbers, and the distinct ones that steer."""
        self.known = known = self.has_client & ~np.isnan(found.values)
        values = found.values if known.all() else found.values[known]
        return values, pl.Series(values).filter(self.steering[known]).unique()


def read_labels(table: Grid, column: str) -> pl.Series:
    """Each row's class label, of the type that `TableTarget.labels` gives."""
    found = _stated_labels(table, column, np.ones(len(table), bool))
    if isinstance(found, Labels):
        return found.cells()
    numbers = pl.Series(found.values + 0.0, nan_to_null=True)
    whole = ((numbers == numbers.round()) & (numbers.abs() < 2**63)).all()
    return numbers.cast(pl.Int64) if whole else numbers


def warn_of_odd_classes(
    table: Grid, column: str, classes: tuple[Any, ...], codes: np.ndarray, steering: Mask
) -> None:
    """Name classes that look like slips of typing. The table holds just the target's rows."""
    if len(classes) <= 2:
        return
    counts = np.bincount(codes[steering], minlength=len(classes))
    names = [str(label) for label in classes]
    for spellings in _SAME_ANSWER:
        same = [
            name for name, count in zip(names, counts, strict=True) if count and name.lower() in spellings
        ]
        if len(same) > 1:
            table.warn(
                f"In column {shown(column)}, {some_names(same)} are separate classes. "
                "If they mean the same, write them alike."
            )
    rare = np.flatnonzero((counts > 0) & (counts < min(3, counts.sum() / 100)))
    if 0 < len(rare) <= len(names) / 2:
        first = table.place(int((np.isin(codes, rare) & steering).argmax()))
        table.warn(
            f"In column {shown(column)}, only a row or two have the class "
            f"{some_names(names[index] for index in rare)} "
            f"(first at {first}). If that is a slip, fix it or name it in --missing."
        )


def _stated_labels(table: Grid, column: str, steering: Mask) -> Numbers | Dates | Labels:
    as_typed = table.read(column).dtype != pl.Boolean and not _all_numbers(table, column, steering)
    return _labels_or_values(table, column, steering, _REMEDY, as_typed)


def _labels_or_values(
    table: Grid, column: str, steering: Mask, remedy: str, as_typed: bool = False
) -> Numbers | Dates | Labels:
    cells = table.read(column)
    if cells.dtype == pl.Boolean:
        return Labels(pl.Series([False, True]), cells.cast(pl.Int32).fill_null(-1).to_numpy())
    # A code such as 007 keeps its zeros.
    as_typed |= cells.dtype == pl.String and cells.filter(steering).str.contains(_PADDED).any()
    found = Distinct.of(cells) if as_typed else read_values(table, column, steering, remedy)
    if not isinstance(found, Distinct):
        return found
    _check_count(table, column, len(found.text) // _SPELLINGS)
    return read_classes(table, column, found, steering)


def _all_numbers(table: Grid, column: str, steering: Mask) -> bool:
    try:
        read_numbers(table.only(steering), column, steering[steering], "")
    except InputError:
        return False
    return True


def _check_classes(table: Grid, column: str, classes: tuple[Any, ...], steering_codes: np.ndarray) -> None:
    _check_count(table, column, len(classes))
    seen = np.flatnonzero(np.bincount(steering_codes, minlength=1))
    if len(seen) == 1 and not table.is_part:
        raise _nothing_to_learn(table, column, classes[seen[0]])
    if len(seen) > max(100, 0.9 * len(steering_codes)):
        raise InputError(
            f"Nearly every row has a class of its own in column {shown(column)} of {table.name}. "
            "Check --target, or for numbers pass --task regression."
        )


def _check_count(table: Grid, column: str, count: int) -> None:
    remedy = "Group its values, or for numbers pass --task regression."
    limits.check(count, limits.CLASSES, f"Column {shown(column)} of {table.name}", "classes", remedy)


def _nothing_to_learn(table: Grid, column: str, value: object) -> InputError:
    return InputError(
        f"Column {shown(column)} of {table.name} has only one class or value to learn from, {shown(value)}. "
        "A target needs at least two; check --target."
    )

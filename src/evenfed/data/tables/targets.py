"""A table's column to predict, read as labels or as numbers."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from evenfed.data.tables import limits
from evenfed.data.tables.cells import Distinct, Mask, positions
from evenfed.data.tables.columns import read_values
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.labels import Labels, read_classes
from evenfed.data.tables.numbers import Numbers, read_numbers
from evenfed.errors import InputError, shown, some_names

_FEW_CLASSES = 20  # whole numbers, up to which they are classes
_SAME_ANSWER = ({"yes", "y", "true", "1"}, {"no", "n", "false", "0"})
_SPELLINGS = 10  # of a class: with more on average, the limit is certainly passed
_REMEDY = "Fix the cell, or name it in --missing."
_PADDED = r"^0[0-9]+$"


class TableTarget:
    """A `TargetColumn`, of the rows that have a client and a target. Once it is read, `known` marks those.

    Only `fit_rows` decide how it is read. `named` says whether the user named the task.
    """

    known: Mask
    is_labels = is_shaped = False
    beside: np.ndarray | None = None  # every row's event or exposure

    def __init__(self, table: Grid, column: str, named: bool, fit_rows: Mask, has_client: Mask) -> None:
        self.table, self.column, self.named = table, column, named
        self.fit_rows, self.has_client = fit_rows, has_client

    @cached_property
    def found(self) -> Numbers | Labels:
        """Every row's cell, as a number where the column holds numbers, and else as a label."""
        table, column, fit_rows = self.table, self.column, self.fit_rows
        cells = table.read(column)
        if cells.dtype == pl.Boolean:
            return Labels(pl.Series([False, True]), cells.cast(pl.Int32).fill_null(-1).to_numpy())
        as_typed = self.named and not self._all_numbers()
        # A code such as 007 keeps its zeros.
        as_typed |= cells.dtype == pl.String and cells.filter(fit_rows).str.contains(_PADDED).any()
        remedy = _REMEDY if self.named else f"{_REMEDY} For classes, pass --task classification."
        found = Distinct.of(cells) if as_typed else read_values(table, column, fit_rows, remedy)
        if isinstance(found, Numbers):
            return found
        self._check_count(len(found.text) // _SPELLINGS)
        return read_classes(table, column, found, fit_rows)

    def holds_labels(self) -> bool:
        if isinstance(self.found, Labels) or self.found.are_dates:
            return isinstance(self.found, Labels)
        _, seen = self._take(self.found)
        few = len(seen) <= min(_FEW_CLASSES, max(2, np.count_nonzero(self.fit_rows & self.known) / 2))
        return few and bool((seen == seen.round()).all())

    def array(self) -> np.ndarray:
        raise InputError("--task structured is for arrays and data sets. Use Federation.from_arrays.")

    def labels(self) -> tuple[tuple[Any, ...], np.ndarray]:
        if isinstance(self.found, Labels):
            self.known = self.has_client & (self.found.codes >= 0)
            labels = self.found.only(self.known)
            self._check_count(len(labels.names))
            classes, codes = tuple(labels.names), labels.codes
        else:
            values, seen = self._take(self.found)
            cells = pl.Series(values + 0.0)  # adding zero turns -0.0 into 0.0
            numbers = cells.unique().sort()
            self._check_count(len(numbers))
            whole = (seen == seen.round()).all()
            classes = tuple(int(number) if whole and number.is_integer() else number for number in numbers)
            codes = positions(cells, numbers)
        counts = np.bincount(codes[self.fit_rows[self.known]], minlength=1)
        self._check_varies([classes[code] for code in np.flatnonzero(counts)])
        if np.count_nonzero(counts) > max(100, 0.9 * counts.sum()):
            raise InputError(
                f"Nearly every row has a class of its own in column {shown(self.column)} of "
                f"{self.table.name}. Check --target, or for numbers pass --task regression."
            )
        self.is_labels = True
        return classes, codes

    def numbers(self) -> np.ndarray:
        table, column = self.table, self.column
        if not self.named:
            found: Any = self.found
        elif (cells := table.read(column)).dtype == pl.Boolean:
            found = Numbers(cells.cast(pl.Float64).to_numpy())
        elif isinstance(found := read_values(table, column, self.fit_rows, _REMEDY), Distinct):
            remedy = "pass --task classification" if self.beside is None else "check --target"
            found = read_numbers(table, column, self.fit_rows, f"Fix the cell, or {remedy}.")
        if found.are_dates and self.beside is not None:
            raise InputError(
                f"{table.subject(column)} holds dates. Give a number, such as the days from each row's start."
            )
        values, seen = self._take(found)
        self._check_varies(seen)
        return values

    def events(self) -> np.ndarray:
        if self.beside is None:
            raise InputError(
                "--task survival needs --event, the column that says whether a row's time ends in the event "
                f"or is censored. {self.table.listing()}"
            )
        return self.beside[self.known]

    def exposures(self) -> np.ndarray:
        return np.ones(np.count_nonzero(self.known)) if self.beside is None else self.beside[self.known]

    def refuse(self, rows: Mask, problem: str) -> None:
        if rows.any():
            raise self.table.only(self.known).refusal(self.column, rows, problem)

    def _take(self, found: Numbers) -> tuple[np.ndarray, pl.Series]:
        """The known rows' numbers, and the distinct ones among `fit_rows`."""
        self.known = known = self.has_client & ~np.isnan(found.values)
        values = found.values if known.all() else found.values[known]
        return values, pl.Series(values).filter(self.fit_rows[known]).unique()

    def _all_numbers(self) -> bool:
        try:
            read_numbers(self.table.only(self.fit_rows), self.column, self.fit_rows[self.fit_rows], "")
        except InputError:
            return False
        return True

    def _check_count(self, count: int) -> None:
        remedy = "Group its values, or for numbers pass --task regression."
        limits.check(count, limits.CLASSES, self.table.subject(self.column), "classes", remedy)

    def _check_varies(self, seen: list[Any] | pl.Series) -> None:
        if len(seen) == 1 and not self.table.is_part:
            raise InputError(
                f"{self.table.subject(self.column)} has only one class or value to learn from, "
                f"{shown(seen[0])}. A target needs at least two; check --target."
            )


def warn_of_odd_classes(
    table: Grid, column: str, classes: tuple[Any, ...], codes: np.ndarray, fit_rows: Mask
) -> None:
    """Name classes that look like slips of typing. The table holds just the target's rows."""
    if len(classes) <= 2:
        return
    counts = np.bincount(codes[fit_rows], minlength=len(classes))
    names = [str(label) for label in classes]
    seen = [name for name, count in zip(names, counts, strict=True) if count]
    for spellings in _SAME_ANSWER:
        same = [name for name in seen if name.lower() in spellings]
        if len(same) > 1:
            table.warn(
                f"In column {shown(column)}, {some_names(same)} are separate classes. "
                "If they mean the same, write them alike."
            )
    rare = np.flatnonzero((counts > 0) & (counts < min(3, counts.sum() / 100)))
    if 0 < len(rare) <= len(names) / 2:
        first = table.place(int((np.isin(codes, rare) & fit_rows).argmax()))
        table.warn(
            f"In column {shown(column)}, only a row or two have the class "
            f"{some_names(names[index] for index in rare)} "
            f"(first at {first}). If that is a slip, fix it or name it in --missing."
        )

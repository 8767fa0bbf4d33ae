"""A table's feature columns, each with its role and a note for people."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.schema import Column, Features
from evenfed.data.tables import limits
from evenfed.data.tables.cells import MISSING, Distinct, Mask, is_one_of
from evenfed.data.tables.column_checks import ColumnChecks
from evenfed.data.tables.columns import read_feature
from evenfed.data.tables.labels import Labels, read_levels
from evenfed.data.tables.numbers import Numbers
from evenfed.data.tables.people import ID_NAME, PeopleCheck
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, counted, shown, some_names

_CHUNK_ROWS = 20_000
_ROW_ID_NAME = re.compile(
    r"(?:^|[\W_])(?i:id|uid|mrn|idx|index|no|nr|key|row|rownames?|rowid|record|#)\W*$|[a-z]I[Dd]$|^#$"
)
_PEOPLE_ADVICE = (
    "one person's rows on both sides of the split flatter the scores. Pass --group {} to keep them together"
)
_ID_ADVICE = (
    "few rows share a value. Pass --drop for an id, or --group to keep one person's rows "
    "on one side of the split"
)
_TEXT_ADVICE = (
    " To learn from its words, pass it alone in Python: Federation.from_arrays(list(table[{}]), y, clients). "
    "To use it beside other columns, turn it into number columns first, such as sentence embeddings."
)
_PROSE_WORDS = 3.5  # in a cell, on average; people's names have fewer


def stack_features(numbers: list[NDArray[np.float64]], categories: list[Labels], height: int) -> Features:
    """Columns as rows. Copying a chunk at a time keeps both sides in the cache."""
    values = np.empty((height, len(numbers)))
    for start in range(0, height if numbers else 0, _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        values[rows] = np.array([column[rows] for column in numbers]).T
    codes = np.empty((height, len(categories)), np.int32)
    for index, labels in enumerate(categories):
        codes[:, index] = labels.codes
    return Features(values, codes, tuple(tuple(labels.names.to_list()) for labels in categories))


def typical_size(values: NDArray[np.float64]) -> float:
    """The median size of the numbers that are not zero, to one digit; 0 without any."""
    sizes = np.abs(values[np.abs(values) > 0])
    return min(float(f"{np.median(sizes / 2) * 2:.0e}"), 1e308) if len(sizes) else 0.0


class FeatureReader:
    """Reads columns one by one, and keeps those that a model can use."""

    def __init__(self, table: Table, fit_rows: Mask, checks: list[ColumnChecks], people: PeopleCheck) -> None:
        """There are `checks` against the target, and then against any events."""
        self.table, self.fit_rows, self.checks, self.people = table, fit_rows, checks[0], people
        self.outcomes = checks
        self.numbers: list[NDArray[np.float64]] = []
        self.categories: list[Labels] = []
        self.constant: list[str] = []
        self.empty: list[str] = []
        self.ids: list[str] = []

    def read(self, column: str, categorical: bool) -> Column:
        table = self.table
        if categorical:
            return self._category(column, Distinct.of(table.read(column)), asked=True)
        if self._lacks_name(column) and self.checks.is_nearly_empty(table.read(column)):
            return self._left_out(column, "notes beside the table")
        found = read_feature(table, column, self.fit_rows)
        if isinstance(found, Distinct):
            return self._category(column, found, asked=False)
        return self._number(column, found)

    def finish(self) -> None:
        """Refuse a table without features, and name the columns that are of no use."""
        table = self.table
        if not self.numbers and not self.categories:
            reasons = "".join(f" {warning}" for warning in table.warnings if warning.startswith("Column"))
            raise InputError(
                f"{table.name} has no column left to learn from. Add one, or drop fewer. "
                f"{table.listing()}{reasons}"
            )
        self._warn(self.empty, "is empty, and was left out", "are empty, and were left out")
        useless = "the model nothing"
        self._warn(self.constant, f"is constant, and tells {useless}", f"are constant, and tell {useless}")
        people = self.people.ungrouped
        advice = _PEOPLE_ADVICE.format(shown(people[0])) if people else _ID_ADVICE
        self._warn(people + self.ids, f"looks like an id: {advice}", f"look like ids: {advice}")

    def _warn(self, columns: list[str], one: str, many: str) -> None:
        if columns:
            names = some_names(columns, 10)
            self.table.warn(f"Column {names} {one}." if len(columns) == 1 else f"Columns {names} {many}.")

    def _number(self, column: str, found: Numbers) -> Column:
        values, checks = found.values, self.checks
        known = ~np.isnan(values)
        if not (known & self.fit_rows).any():
            return self._empty(column)
        is_people = False
        if not found.are_dates:
            if self._lacks_name(column) and checks.is_saved_index(values):
                return self._left_out(column, "a saved index")
            named_as_id = bool(_ROW_ID_NAME.search(column))
            if checks.is_row_number(values, named_as_id):
                if named_as_id:
                    return self._left_out(column, "a row id")
                self.table.warn(
                    f"Column {shown(column)} looks like a row id. If it is one, pass --drop {shown(column)}."
                )
            elif self.people.identifies(column, checks.keeps_to_clients(values)):
                is_people = True
            elif ID_NAME.search(column):
                count = pl.Series(values).filter(known & self.fit_rows).n_unique()
                self.ids += [column] * checks.has_high_cardinality(count, known)
            if code := checks.missing_sentinel(values):
                self.table.warn(
                    f"Column {shown(column)} has {code:.0f} far from its other values. "
                    f"If that means missing, pass --missing={code:.0f}."
                )
        leaks = not is_people and any(one.number_leaks_target(values) for one in self.outcomes)
        self._flag(column, values, known, leaks)
        self.numbers.append(values)
        if found.are_dates:
            return Column(column, "date", _note(found.form, known), found.form)
        unit = f"in {found.form}" if found.form else ""
        return Column(column, "number", _note(unit, known), found.form, typical_size(values[checks.sample]))

    def _category(self, column: str, distinct: Distinct, asked: bool) -> Column:
        counts = distinct.counts(self.fit_rows) * ~is_one_of(distinct.text, MISSING)
        if not counts.any():
            return self._empty(column)
        advice = _TEXT_ADVICE.format(shown(column)) if _is_prose(distinct, counts) else ""
        if self.checks.is_nearly_unique(counts):
            if not asked:
                return self._left_out(column, "free text" if advice else "a row id or free text", advice)
            self.table.warn(
                f"Column {shown(column)} looks like a row id: nearly every row has a value of its own."
            )
        remedy = "Group its values, or pass --drop."
        limits.check(len(counts), limits.CATEGORIES, self.table.subject(column), "categories", remedy)
        labels = read_levels(self.table, column, distinct, self.fit_rows)
        known = labels.codes >= 0
        is_people = self.people.identifies(column, True, labels.codes)
        values = int(np.count_nonzero(counts))
        if not (asked or is_people) and self.checks.has_high_cardinality(values, known):
            if advice:
                self.table.warn(
                    f"Column {shown(column)} looks like free text, but is read as categories.{advice}"
                )
            else:
                self.ids.append(column)
        leaks = not is_people and any(one.category_leaks_target(labels.codes) for one in self.outcomes)
        self._flag(column, labels.codes, known, leaks)
        self.categories.append(labels)
        return Column(column, "category", _note(counted(len(labels.names), "value"), known))

    def _lacks_name(self, column: str) -> bool:
        return column in self.table.unnamed and not self.table.headerless

    def _empty(self, column: str) -> Column:
        self.empty.append(column)
        return Column(column, "dropped", "empty")

    def _left_out(self, column: str, kind: str, advice: str = "") -> Column:
        self.table.warn(f"Column {shown(column)} looks like {kind}, and was left out.{advice}")
        return Column(column, "dropped", kind.removeprefix("a "))

    def _flag(self, column: str, values: np.ndarray, known: Mask, leaks: bool) -> None:
        if self.checks.is_constant(values, known):
            self.constant.append(column)
        elif leaks or any(one.blanks_leak_target(known) for one in self.outcomes):
            how = "" if leaks else ", by which cells are empty"
            self.table.warn(
                f"Column {shown(column)} gives the target away{how}. "
                f"If it is not known when a prediction is needed, pass --drop {shown(column)}."
            )


def _is_prose(distinct: Distinct, counts: NDArray[np.int64]) -> bool:
    some = distinct.text.gather(np.flatnonzero(counts)[:1000])
    return bool(some.str.count_matches(r"\S*\p{L}\S*").to_numpy().mean() >= _PROSE_WORDS)


def _note(kind: str, known: Mask) -> str:
    missing = len(known) - np.count_nonzero(known)
    return ", ".join(filter(None, [kind, f"{missing:,} missing" if missing else ""]))

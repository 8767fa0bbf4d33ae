"""Where the header and the data are among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from evenfed.data.tables.cells import NO_VALUE
from evenfed.data.tables.grid import Repeat, name_columns
from evenfed.errors import InputError, counted
from evenfed.labels import plain_name

Row = list[str | None]

HEAD_ROWS = 200
_COLUMNS_JUDGED = 200
_TITLE_ROWS = 40
# Digits with only marks among and around them: a number, an amount or a date in most spellings.
_VALUE = re.compile(r"\W{0,3}\d[\d\W]*(?:[eET][\d\W]+Z?)?")


@dataclass(frozen=True)
class Layout:
    """A table's columns, and the first of the rows that hold its data."""

    columns: tuple[str, ...]
    unnamed: frozenset[str]
    first: int
    header: Row | None
    warnings: list[str]
    repeats: tuple[Repeat, ...]


def find_layout(
    rows: list[Row],
    lines: Sequence[int],
    header_line: int | None,
    expected: Collection[str],
    name: str,
    unit: str,
) -> Layout:
    """The layout of the first `rows`. Knowing some `expected` columns helps to find the header."""
    if not any(map(any, rows)):
        raise InputError(f"{name} is empty. Check that it was saved or copied whole.")
    head = _Head(rows)
    if header_line is None:
        header = head.row_naming(expected)
        header = head.likely_header() if header is None else header
    elif header_line == 0:
        header = None
    elif header_line in lines and any(rows[lines.index(header_line)]):
        header = lines.index(header_line)
    else:
        raise InputError(f"{name} has nothing on {unit} {header_line}, which --header names.")

    top = head.first_full_row() if header is None else header
    first = top if header is None else top + 1
    warnings = []
    if titles := sum(map(any, rows[:top])):
        warnings.append(
            f"{name}: skipped {counted(titles, unit)} above the table, which starts on {unit} {lines[top]}."
        )
    if header is not None and first < len(rows) and head.holds_units(first):
        warnings.append(
            f"{name}: skipped {unit} {lines[first]}, which holds units or notes under the header."
        )
        first += 1
    cells: Row = [None] * head.width if header is None else rows[header]
    columns, unnamed, repeats = name_columns(cells, f"{name}, {unit} {lines[top]}")
    return Layout(columns, unnamed, first, None if header is None else rows[header], warnings, repeats)


class _Head:
    """The first rows, and which of their columns hold numbers or dates."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = [row[:_COLUMNS_JUDGED] for row in rows]
        self.lengths = [len(row) for row in rows]
        self.filled = [len(row) - row.count(None) for row in rows]
        self.written = [index for index, count in enumerate(self.filled) if count]
        body = self.written[len(self.written) // 2 :]
        self.width = Counter(self.lengths[index] for index in body).most_common(1)[0][0]
        self.used = max(self.filled[index] for index in self.written if self.lengths[index] <= self.width)
        self.numeric = self._numeric_columns(body[-20:]) or self._numeric_columns(self.written[:20])
        self.whole_rows = rows

    def _numeric_columns(self, indexes: list[int]) -> list[int]:
        kinds = Counter(place for index in indexes for place in enumerate(map(_kind, self.rows[index])))
        columns = range(min(self.width, _COLUMNS_JUDGED))
        return [column for column in columns if kinds[column, "value"] > kinds[column, "word"]]

    def row_naming(self, expected: Collection[str]) -> int | None:
        names = {plain_name(name) for name in expected if not name.isdecimal()}
        best, most = None, (0, 0)
        for index in self.written[:_TITLE_ROWS] if names else ():
            found = len(names.intersection(plain_name(cell) for cell in self.whole_rows[index] if cell))
            odd_length = found < 2 and self.lengths[index] != self.width
            bare_title = not self._is_full(index) and (odd_length or self.used > 2)
            if found and not bare_title and (found, self.filled[index]) > most:
                best, most = index, (found, self.filled[index])
            if best is not None and self._is_data(index) and self._is_full(index):
                break
        return best

    def likely_header(self) -> int | None:
        above = []
        for index in self.written[:_TITLE_ROWS]:
            if self._is_full(index):
                if self._is_data(index):
                    break
                above.append(index)
                if not self.numeric and self.filled[index] == self.used:
                    break
        return max(above, key=lambda index: len(set(self.whole_rows[index]) - {None}), default=None)

    def first_full_row(self) -> int:
        """The first row that is no title: it is mostly filled, or has a row's length and some numbers."""
        return next(
            index
            for index in self.written
            if self._is_full(index) or (self.lengths[index] == self.width and self._kinds(index)["value"] > 1)
        )

    def holds_units(self, index: int) -> bool:
        row = self.rows[index]
        marks = [row[column] for column in self.numeric if column < len(row) and row[column]]
        kinds = self._kinds(index)
        has_words = kinds["word"] > 1 or (kinds["word"] == 1 and not any(row[:1]) and len(marks) > 1)
        is_rule = self.filled[index] > 1 and all(re.fullmatch(r"[-=:+]{3,}", cell) for cell in row if cell)
        return is_rule or (has_words and not kinds["value"] and not self._recurring(index))

    def _is_full(self, index: int) -> bool:
        return self.filled[index] > self.used / 2

    def _is_data(self, index: int) -> bool:
        if self.lengths[index] != self.width and self.filled[index] < self.used:
            return False
        kinds = self._kinds(index)
        if not kinds["value"]:
            return not kinds["word"] and self._recurring(index) >= self.filled[index] / 2
        # Columns may be named 0, 1, 2 or by years.
        cells = [cell for cell in self.rows[index] if cell and _kind(cell) == "value"]
        if not all(cell.isdecimal() and len(cell) < 6 for cell in cells) or len(set(cells)) < len(cells):
            return kinds["value"] >= kinds["word"]
        counts_up = [int(cell) - int(cells[0]) for cell in cells] == list(range(len(cells)))
        if counts_up and len(cells) > 2 and (cells[0] == "0" or self._recurring(index) < len(cells) / 2):
            return False
        return not kinds["word"] or self._recurring(index) > 0

    def _kinds(self, index: int) -> Counter[str]:
        """What a row holds in the numeric columns."""
        row = self.rows[index]
        return Counter(_kind(row[column]) for column in self.numeric if column < len(row))

    def _recurring(self, index: int) -> int:
        """How many of a row's cells come again lower in their columns, as names never do."""
        below = [row for row in self.rows[index + 1 :] if row != self.rows[index]]
        return sum(
            any(row[column : column + 1] == [cell] for row in below)
            for column, cell in enumerate(self.rows[index])
            if cell
        )


def _kind(cell: str | None) -> str:
    if cell is None or cell.lower() in NO_VALUE:
        return "empty"
    return "value" if len(cell) < 50 and _VALUE.fullmatch(cell) else "word"

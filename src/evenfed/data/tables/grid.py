"""A loaded table's cells, the names of its columns, and where each row came from."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.cells import Mask, as_text, blanked
from evenfed.errors import InputError, did_you_mean, shown, some_names
from evenfed.labels import plain_name
from evenfed.options.data import FileOptions

_COLUMNS_LISTED = 30


@dataclass(frozen=True)
class Repeat:
    """Columns that a header gives one name: what we call them, and their numbers in it."""

    place: str
    columns: tuple[str, ...]
    numbers: tuple[int, ...]

    def __str__(self) -> str:
        *others, last = map(str, self.numbers)
        how_many = "both" if len(others) == 1 else "all"
        which = f"columns {', '.join(others)} and {last}"
        return f"{self.place}: {which} are {how_many} named {shown(self.columns[0])}"


@dataclass(frozen=True, eq=False)
class Grid:
    """Named columns of cells, free of the file's dialect. Text is trimmed, and null where it is empty."""

    name: str  # for messages
    columns: tuple[str, ...]
    height: int
    read: Callable[[str], pl.Series]  # a column; a Parquet file is read one column at a time
    options: FileOptions
    lines: NDArray[np.int32] | None = None  # each row's line in its file; by default its position from 1
    delimiter: str | None = None  # of a text file
    unnamed: frozenset[str] = frozenset()  # columns that we named ourselves
    files: tuple[str, ...] = ()  # of a folder, with each row's index into them
    file_of_row: NDArray[np.int32] | None = None
    stem_column: str | None = None  # of a folder: the added column that holds each file's stem
    is_sheet: bool = False  # its numbers have a decimal point, whatever its text has
    warnings: list[str] = field(default_factory=list)  # grows as columns are read
    is_part: bool = False  # one site's rows, whose target may have a single value
    repeats: tuple[Repeat, ...] = ()

    def __len__(self) -> int:
        return self.height

    def find(self, name: str) -> str | None:
        """The column that `name` means, whatever its letter case and spaces; without a header, its number."""
        for spelling in (name, name.strip(), plain_name(name)):
            if spelling in self._spellings:
                return self._spellings[spelling]
        if name.endswith("#1"):  # the first of a repeated name
            return self._spellings.get(name[:-2]) or self._spellings.get(plain_name(name[:-2]))
        return f"column_{name}" if f"column_{name}" in self.unnamed else None

    def require(self, name: str | None, flag: str) -> str:
        """The column that the value of `flag` names."""
        if name is None:
            raise InputError(f"Pass {flag} with one of the columns of {self.name}. {self.listing()}")
        column = self.find(name)
        if column is None:
            advice = did_you_mean(name, self.columns) or f" {self.listing()}"
            raise InputError(f"{self.name} has no column {shown(name)}, which {flag} names.{advice}")
        return column

    def listing(self) -> str:
        """A sentence that names the columns."""
        if self.headerless:
            last = len(self.unnamed)
            return f"It has no header, so its columns are 1 to {last}; if it has one, pass --header LINE."
        return f"Its columns are {some_names(self.columns, _COLUMNS_LISTED)}."

    @property
    def headerless(self) -> bool:
        return len(self.unnamed) == len(self.columns) - (self.stem_column is not None)

    def text(self, column: str) -> pl.Series:
        """A column's cells as they were typed; null where they are empty."""
        return as_text(self.read(column)).alias(column)

    def subject(self, column: str) -> str:
        """How a message about a column starts."""
        return f"Column {shown(column)} of {self.name}"

    def line_numbers(self) -> NDArray[np.int32]:
        return np.arange(1, self.height + 1, dtype=np.int32) if self.lines is None else self.lines

    def file_labels(self) -> tuple[str, ...]:
        """For each file, the words before a row's number: "a.csv, line"."""
        return tuple(f"{file}, {'line' if self.delimiter else 'row'}" for file in self.files or (self.name,))

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        file = self.name if self.file_of_row is None else self.files[self.file_of_row[row]]
        line = row + 1 if self.lines is None else self.lines[row]
        return f"{file}, {'line' if self.delimiter else 'row'} {line}"

    def refusal(self, column: str, rows: Mask, problem: str) -> InputError:
        """An error that points at the first of `rows`."""
        row = int(rows.argmax())
        cell = as_text(self.read(column).slice(row, 1))[0]
        what = "the empty cell" if cell is None else shown(cell)
        others = f" ({rows.sum() - 1:,} more like it.)" if rows.sum() > 1 else ""
        return InputError(f"{self.place(row)}: {what} in column {shown(column)} {problem}{others}")

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def only(self, rows: Mask) -> Self:
        """The same table with just `rows`."""
        if rows.all():
            return self
        kept = pl.Series(rows)
        return replace(
            self,
            height=int(rows.sum()),
            read=lambda column: self.read(column).filter(kept),
            lines=self.line_numbers()[rows],
            file_of_row=None if self.file_of_row is None else self.file_of_row[rows],
        )

    def blanking(self, marks: tuple[str, ...], but: Collection[str | None]) -> Self:
        """The same table with every cell that is one of `marks` empty, except in the columns `but`."""

        def read(column: str) -> pl.Series:
            return self.read(column) if column in but else blanked(self.read(column), marks)

        return replace(self, read=read) if marks else self

    @cached_property
    def _spellings(self) -> dict[str, str]:
        # Of names that differ only in case, the first answers to other spellings.
        loose = {plain_name(column): column for column in reversed(self.columns)}
        return loose | {column: column for column in self.columns}


def name_columns(
    header: list[str | None], place: str
) -> tuple[tuple[str, ...], frozenset[str], tuple[Repeat, ...]]:
    """A name for each cell of a header, those that we made up for its empty cells, and its repeats."""
    numbers: dict[str, list[int]] = {}
    unnamed = set()
    for number, cell in enumerate(header, start=1):
        name = " ".join(unicodedata.normalize("NFC", cell or "").split())
        if not name or re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name):
            name = f"column_{number}"
            unnamed.add(name)
        numbers.setdefault(name, []).append(number)
    names: dict[int, str] = {}
    repeats = []
    for name, places in numbers.items():
        free = (numbered for copy in count(2) if (numbered := f"{name}#{copy}") not in numbers)
        own = (name, *islice(free, len(places) - 1))
        names |= dict(zip(places, own, strict=True))
        if len(places) > 1:
            repeats.append(Repeat(place, own, tuple(places)))
    return tuple(names[number] for number in sorted(names)), frozenset(unnamed), tuple(repeats)

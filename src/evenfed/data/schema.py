"""What a row looks like, and rows' inputs before and after encoding."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Role = Literal[
    "number", "date", "category", "input",
    "client", "target", "event", "exposure", "group", "split", "id", "dropped",
]  # fmt: skip
NUMBER_ROLES: tuple[Role, ...] = ("number", "date")
FEATURE_ROLES: tuple[Role, ...] = (*NUMBER_ROLES, "category")


@dataclass(frozen=True)
class Column:
    """A column of a table and how it was understood."""

    name: str
    role: Role
    note: str = ""  # for people: "12 missing", "4 values"
    form: str = field(default="", compare=False)  # how its cells were written: "dmy", "mdy", "%" or a unit
    typical: float = field(default=0.0, compare=False)  # their size, to one digit: is 12.5% 12.5 or 0.125?


@dataclass(frozen=True)
class Schema:
    """What a row looks like; enough to read new rows the same way."""

    kind: Literal["table", "array", "keywords", "characters", "words"]
    columns: tuple[Column, ...] = ()  # of a table, in the file's order; or the inputs that go by keyword
    missing: tuple[str, ...] = ()  # the user's own marks for a missing cell

    def names(self, *roles: Role) -> tuple[str, ...]:
        """The columns that have one of `roles`, in order."""
        return tuple(column.name for column in self.columns if column.role in roles)

    @property
    def features(self) -> tuple[str, ...]:
        return self.names(*FEATURE_ROLES)

    def number_names(self, shape: tuple[int, ...]) -> list[str]:
        """What messages call each number of a flattened row of that shape."""
        if self.kind == "table":
            return list(self.names(*NUMBER_ROLES))
        return [f"x{list(index) or ''}" for index in np.ndindex(shape)]


@dataclass(frozen=True, eq=False)
class Features:
    """The inputs of some rows, before any scaling.

    A table's `values` are its number and date columns in the schema's order, as floats with NaN for a
    missing cell, and its `codes` index each category column's `levels`, with -1 for a missing cell.
    Text has `values` that index `vocabulary`, with -1 for padding. Arrays are as the user gave them,
    and inputs that go by keyword are the fields of a record for each row.
    """

    values: Any  # (rows, ...): an array, or rows that are read lazily
    codes: NDArray[np.int32]  # (rows, category columns)
    levels: tuple[tuple[str, ...], ...] = ()
    vocabulary: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Inputs:
    """Encoded inputs: a block of numbers, and codes that are never spread into a dense matrix."""

    values: Any  # (rows, ...): C-contiguous float32; int tokens; or, for a user's module, as given
    codes: NDArray[np.int32]  # (rows, category columns) into one table of all levels; -1 adds nothing

"""What holds for the cells of any column: their text, the marks for missing, and their distinct values."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

NOT_AVAILABLE = ("?", "na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "<na>", "\\n")
# A spreadsheet's errors stay missing when the sheet is saved as text.
MISSING = (*NOT_AVAILABLE, "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#spill!", "#calc!")
# These can name a category, but never a number or a date.
NO_VALUE = (*MISSING, "none", "-", "--", "–", "—", ".")

_ZERO_DECIMALS = r"^(-?[0-9]+)[.,]0{1,2}$"


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as a CSV would hold them: 7.0 is "7", and midnight is just a date."""
    text = cells.cast(pl.String)
    if cells.dtype.is_float():
        return text.str.strip_suffix(".0")
    if cells.dtype == pl.Datetime:
        return text.str.replace(r"\.0+$", "").str.strip_suffix(" 00:00:00")
    return text


def trimmed(text: pl.Series) -> pl.Series:
    """Text without the spaces around it, and null where nothing is left."""
    bare = text.str.strip_chars()
    return pl.select(pl.when(bare != "").then(bare)).to_series()


def is_one_of(text: pl.Series, marks: tuple[str, ...]) -> Mask:
    """Which cells are one of `marks`, in any letter case."""
    return mask(text.str.to_lowercase().is_in(marks))


def blanked(cells: pl.Series, marks: tuple[str, ...]) -> pl.Series:
    """Cells with null for each of `marks`, in any letter case. The mark -999 also stands for -999.0."""
    values = cells.drop_nulls().unique()
    text, known = (
        words.str.to_lowercase().str.replace(_ZERO_DECIMALS, "${1}")
        for words in (as_text(values), pl.Series(marks))
    )
    marked = values.filter(text.is_in(known.implode()))
    return pl.select(pl.when(~cells.is_in(marked.implode())).then(cells)).to_series()


def mask(flags: pl.Series) -> Mask:
    """Flags as an array, with False for null."""
    return flags.fill_null(False).to_numpy()


@dataclass(frozen=True)
class Distinct:
    """A column as its distinct cells and each row's index into them, so that text is parsed only once."""

    text: pl.Series
    codes: NDArray[np.int32]  # -1 for an empty cell

    @classmethod
    def of(cls, cells: pl.Series) -> "Distinct":
        values = cells.drop_nulls().unique(maintain_order=True)
        return cls(as_text(values), positions(cells, values))

    def spread(self, per_value: np.ndarray, empty: object) -> np.ndarray:
        """For each row, the entry of its cell; `empty` for an empty one."""
        return np.append(per_value, np.array([empty], per_value.dtype))[self.codes]

    def counts(self, rows: Mask) -> NDArray[np.int64]:
        """How many of `rows` hold each cell."""
        return np.bincount(self.codes[rows & (self.codes >= 0)], minlength=len(self.text))


def positions(cells: pl.Series, values: pl.Series) -> NDArray[np.int32]:
    """Each cell's index in the distinct `values`, or -1."""
    if values.is_empty():
        return np.full(len(cells), -1, np.int32)
    if values.dtype == pl.String:  # takes half the memory of the join below
        return cells.cast(pl.Enum(values), strict=False).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    indexes = pl.int_range(len(values), dtype=pl.Int32, eager=True)
    return cells.replace_strict(values, indexes, default=-1, return_dtype=pl.Int32).to_numpy()

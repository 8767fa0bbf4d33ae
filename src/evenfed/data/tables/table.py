"""A loaded table, whose columns can be read as text, numbers or class labels."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.cells import Mask
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.numbers import Numbers, read_numbers
from evenfed.data.tables.targets import TableTarget


class Table(Grid):
    """A table, however it was saved."""

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column as numbers, with NaN for a missing cell."""
        return read_numbers(self, column, self.every_row(), "Fix the cell.").values

    def labels(self, column: str) -> pl.Series:
        """A column as class labels: whole numbers, other numbers, booleans or text; null where missing."""
        found = TableTarget(self, column, True, self.every_row(), self.every_row()).found
        if not isinstance(found, Numbers):
            return found.cells().alias(column)
        numbers = pl.Series(column, found.values + 0.0, nan_to_null=True)
        whole = ((numbers == numbers.round()) & (numbers.abs() < 2**63)).all()
        return numbers.cast(pl.Int64) if whole else numbers

    def every_row(self) -> Mask:
        return np.ones(len(self), bool)

    def written_rows(self) -> Mask:
        """The rows that hold anything."""
        written = np.zeros(len(self), bool)
        for column in self.columns:
            if not written.all():
                written |= self.read(column).is_not_null().to_numpy()
        return written

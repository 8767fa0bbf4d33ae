"""Resolving cells that can be read in two ways, such as 1,234 or 01/02/2024, by the cells that cannot."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.cells import Mask
from evenfed.data.tables.grid import Grid
from evenfed.errors import InputError

_SAMPLE_ROWS = 2000
_SAMPLE_COLUMNS = 200

Evidence = NDArray[np.int8]  # for each cell: 1 or -1 if it can be read in only that way, and else 0


def evidence_from(first: NDArray[np.float64], second: NDArray[np.float64]) -> Evidence:
    """The evidence of cells' two readings, each NaN where a cell rules it out."""
    return np.isnan(second).astype(np.int8) - np.isnan(first).astype(np.int8)


def resolve(
    table: Grid, own: Evidence, ambiguous: Mask, fit_rows: Mask, evidence_of: Callable[[pl.Series], Evidence]
) -> Evidence:
    """Each row's reading: that of its column in its own file, or else of that file's other columns; or 0.

    `own` is the column's evidence, `ambiguous` marks the rows in need, and `evidence_of` judges any text.
    """
    files = np.zeros(len(table), np.int32) if table.file_of_row is None else table.file_of_row
    count = len(table.files) or 1
    totals = np.bincount(files, own * fit_rows, count)
    if not totals[files[ambiguous]].all():
        others = np.zeros(count)
        rows = np.flatnonzero(fit_rows)
        rows = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        for cells in _text_columns(table):
            others += np.bincount(files[rows], evidence_of(cells.gather(rows)), count)
        totals = np.where(totals != 0, totals, others)
        if (totals >= 0).all() or (totals <= 0).all():  # the files that can tell agree
            totals[:] = totals.sum()
    return np.sign(totals).astype(np.int8)[files]


def _text_columns(table: Grid) -> Iterator[pl.Series]:
    for column in table.columns[:_SAMPLE_COLUMNS]:
        with suppress(InputError):  # a column that cannot be read may be a dropped one
            if (cells := table.read(column)).dtype == pl.String:
                yield cells

"""Encoded rows as one byte a cell, column after column."""

from typing import NamedTuple

import numpy as np

from evenfed.backends.jit import kernel

Array = np.ndarray
_BLOCK = 256  # rows: they stay in the first cache while each column is taken from them


class Cells(NamedTuple):
    """Encoded rows. The encoder put the mean in a missing cell, and a mark in another column."""

    values: Array
    codes: Array
    marks: Array  # for each number column, the column of its mark, or -1


@kernel
def fill_bins(cells: Cells, rows: Array, edges: Array, levels: Array, binned: Array, first: int) -> None:
    """binned[column, first + i] = the bin of that column's cell in `rows[i]`."""
    numbers, count = edges.shape
    for start in range(0, len(rows), _BLOCK):
        stop = min(start + _BLOCK, len(rows))
        for column in range(numbers):
            own, mark, out = edges[column], cells.marks[column], binned[column, first:]
            for place in range(np.uint64(start), np.uint64(stop)):
                row = np.uint64(rows[place])
                value, low, span = cells.values[row, column], 0, count
                while span > 1:  # a binary search with no branch on the data
                    half = span >> 1
                    low += half * (own[np.uint64(low + half - 1)] < value)
                    span -= half
                missing = mark >= 0 and cells.values[row, mark] != 0
                out[place] = 0 if missing else 1 + low + (own[np.uint64(low)] < value)
        for column in range(cells.codes.shape[1]):
            for place in range(start, stop):
                code = cells.codes[rows[place], column]
                binned[numbers + column, first + place] = 0 if code < 0 else levels[code]


def count_between(cells: Cells, rows: Array, column: int, points: Array) -> Array:
    """How many of a column's filled cells are up to the first point, up to each next one, and above all."""
    values = cells.values[rows, column]
    if (mark := cells.marks[column]) >= 0:
        values = values[cells.values[rows, mark] == 0]
    values.sort()
    return np.diff(np.searchsorted(values, points, side="right"), prepend=0, append=len(values))

"""Encoded rows as one byte a cell, column after column."""

from typing import NamedTuple

import numpy as np

from evenfed.jit import kernel, routine

Array = np.ndarray
_BLOCK = 256  # rows: they stay in the first cache while each column is taken from them


class Cells(NamedTuple):
    """Encoded rows, and one thread's room for a block of a column.

    The encoder put the mean in a missing cell, and a mark in another column.
    """

    values: Array
    codes: Array
    marks: Array  # for each number column, the column of its mark, or -1
    block: Array
    ranks: Array


def cells_of(values: Array, codes: Array, marks: Array) -> Cells:
    return Cells(values, codes, marks, np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.uint32))


@routine
def _rank(cells: Cells, rows: Array, column: int, points: Array) -> None:
    """`cells.ranks` = 1 + how many points are below each row's cell, or 0 if it is missing."""
    block, ranks, mark, span = cells.block, cells.ranks, cells.marks[column], len(points)
    for place in range(len(rows)):
        block[place], ranks[place] = cells.values[np.uint64(rows[place]), column], 0
    while span:  # a binary search, a step at a time for all rows, so that none waits on a branch
        half = np.uint32(max(span >> 1, 1))
        for place in range(len(rows)):
            ranks[place] += half * np.uint32(points[np.uint32(ranks[place] + half - 1)] < block[place])
        span -= int(half)
    for place in range(len(rows)):
        ranks[place] = 0 if mark >= 0 and cells.values[rows[place], mark] != 0 else ranks[place] + 1


@kernel
def fill_bins(cells: Cells, rows: Array, edges: Array, levels: Array, binned: Array, first: int) -> None:
    """binned[column, first + i] = the bin of that column's cell in `rows[i]`."""
    for start in range(0, len(rows), _BLOCK):
        some, out = rows[start : start + _BLOCK], binned[:, first + start :]
        for column in range(len(edges)):
            _rank(cells, some, column, edges[column])
            for place in range(len(some)):
                out[column, place] = cells.ranks[place]
        for column in range(cells.codes.shape[1]):
            for place in range(len(some)):
                code = cells.codes[some[place], column]
                out[len(edges) + column, place] = 0 if code < 0 else levels[code]


@kernel
def count_ranks(cells: Cells, rows: Array, grid: Array, counts: Array) -> None:
    """For each number column, count its missing cells, those up to each point of the grid, and the rest."""
    for start in range(0, len(rows), _BLOCK):
        some = rows[start : start + _BLOCK]
        for column in range(len(grid)):
            _rank(cells, some, column, grid[column])
            for place in range(len(some)):
                counts[column, cells.ranks[place]] += 1

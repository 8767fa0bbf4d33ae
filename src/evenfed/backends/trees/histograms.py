"""Adding rows' terms into the cells of their leaf, column and bin."""

from typing import NamedTuple

import numpy as np

from evenfed.backends.cells import LANES, add_lanes
from evenfed.backends.jit import inlined, kernel
from evenfed.exchange.forest import CHILD, MOST_DEPTH

Array = np.ndarray
BLOCK = 32_768  # rows that each column takes in turn, so that its cells and their terms stay in the cache


class Room(NamedTuple):
    """One thread's: each leaf's first cell, and a block's rows with those of their leaves."""

    firsts: Array
    picks: Array
    bases: Array


def room() -> Room:
    return Room(np.zeros(2 << MOST_DEPTH, np.uint32), *np.zeros((2, BLOCK), np.uint32))


@kernel
def add_rows(
    binned: Array,
    first: int,
    terms: Array,
    at: Array,
    nodes: Array,
    skipped: int,
    columns: Array,
    sizes: Array,
    work: Room,
    cells: Array,
) -> None:
    """Add the rows from `first` on, which are `at` the leaves of `nodes`, but for the `skipped` leaf's."""
    firsts, picks, bases = work
    stride = leaves = 0
    for column in columns:
        stride += sizes[column]
    for node in range(len(nodes)):
        firsts[node] = leaves * stride
        leaves += nodes[node, CHILD] == node
    for start in range(0, len(at), BLOCK):
        count = 0
        for row in range(start, min(start + BLOCK, len(at))):
            node = at[np.uint64(row)]
            picks[np.uint64(count)], bases[np.uint64(count)] = row, firsts[node]
            count += node != skipped
        if cells.shape[1] == LANES:  # the usual case, with a constant for the compiler
            _add_block(binned, first, terms, picks[:count], bases, columns, sizes, cells, LANES)
        else:
            _add_block(binned, first, terms, picks[:count], bases, columns, sizes, cells, cells.shape[1])


@inlined
def _add_block(
    binned: Array,
    first: int,
    terms: Array,
    picks: Array,
    bases: Array,
    columns: Array,
    sizes: Array,
    cells: Array,
    lanes: int,
) -> None:
    offset = 0
    for pair in range(0, len(columns) - 1, 2):
        one, other = binned[columns[pair], first:], binned[columns[pair + 1], first:]
        beside = offset + sizes[columns[pair]]
        for place in range(len(picks)):
            row, base = picks[place], np.int64(bases[place])
            both = base + offset + one[row], base + beside + other[row]
            for lane in range(0, lanes, LANES):
                add_lanes(cells, both, terms, row, lane)
        offset = beside + sizes[columns[pair + 1]]
    if len(columns) % 2:
        last = binned[columns[-1], first:]
        for place in range(len(picks)):
            for lane in range(0, lanes, LANES):
                add_lanes(cells, (offset + bases[place] + last[picks[place]],), terms, picks[place], lane)

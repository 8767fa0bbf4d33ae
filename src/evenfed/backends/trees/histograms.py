"""Adding rows' terms into the cells of their leaf, column and bin."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from evenfed.backends.jit import inlined, kernel
from evenfed.exchange.forest import CHILD, MOST_DEPTH

Array = np.ndarray
BLOCK = 32_768  # rows that each column takes in turn, so that its cells and their terms stay in the cache
_LANES = 4


class Room(NamedTuple):
    """One thread's: each leaf's first cell, and a block's rows with those of their leaves."""

    firsts: Array
    picks: Array
    bases: Array


def room() -> Room:
    return Room(np.zeros(2 << MOST_DEPTH, np.uint32), *np.zeros((2, BLOCK), np.uint32))


@intrinsic
def _add_terms(typing: Any, cells: Any, places: Any, terms: Any, row: Any, lane: Any) -> Any:
    """cells[place, lane : lane + 4] += terms[row, lane : lane + 4] for each place, as one vector each."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(kind: Any, array: Any, index: Any, element: Any) -> Any:
            made = context.make_array(kind)(context, builder, array)
            pointer = cgutils.get_item_pointer(context, builder, kind, made, [index, values[4]])
            return builder.bitcast(pointer, ir.VectorType(element, _LANES).as_pointer())

        singles = builder.load(address(terms, values[2], values[3], ir.FloatType()), align=4)
        doubles = builder.fpext(singles, ir.VectorType(ir.DoubleType(), _LANES))
        for place in cgutils.unpack_tuple(builder, values[1]):
            cell = address(cells, values[0], place, ir.DoubleType())
            builder.store(builder.fadd(builder.load(cell, align=8), doubles), cell, align=8)

    return types.void(cells, places, terms, types.intp, types.intp), emit


@inlined
def add_terms(cells: Array, cell: int, terms: Array, row: int) -> None:
    for lane in range(0, terms.shape[1], _LANES):
        _add_terms(cells, (cell,), terms, row, lane)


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
        if cells.shape[1] == _LANES:  # the usual case, with a constant for the compiler
            _add_block(binned, first, terms, picks[:count], bases, columns, sizes, cells, _LANES)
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
            for lane in range(0, lanes, _LANES):
                _add_terms(cells, both, terms, row, lane)
        offset = beside + sizes[columns[pair + 1]]
    if len(columns) % 2:
        last = binned[columns[-1], first:]
        for place in range(len(picks)):
            for lane in range(0, lanes, _LANES):
                _add_terms(cells, (offset + bases[place] + last[picks[place]],), terms, picks[place], lane)

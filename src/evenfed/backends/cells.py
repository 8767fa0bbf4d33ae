"""Adding to a histogram's cells, four float64 lanes at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from evenfed.jit import inlined

Array = np.ndarray
LANES = 4


@intrinsic
def add_lanes(typing: Any, cells: Any, places: Any, terms: Any, row: Any, lane: Any) -> Any:
    """cells[place, lane : lane + 4] += terms[row, lane : lane + 4] for each place, as one vector each."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(kind: Any, array: Any, index: Any) -> Any:
            element = context.get_data_type(kind.dtype)
            made = context.make_array(kind)(context, builder, array)
            pointer = cgutils.get_item_pointer(context, builder, kind, made, [index, values[4]])
            return builder.bitcast(pointer, ir.VectorType(element, LANES).as_pointer())

        added = builder.load(address(terms, values[2], values[3]), align=4)
        if terms.dtype == types.float32:
            added = builder.fpext(added, ir.VectorType(ir.DoubleType(), LANES))
        for place in cgutils.unpack_tuple(builder, values[1]):
            cell = address(cells, values[0], place)
            builder.store(builder.fadd(builder.load(cell, align=8), added), cell, align=8)

    return types.void(cells, places, terms, types.intp, types.intp), emit


@inlined
def add_terms(cells: Array, cell: int, terms: Array, row: int) -> None:
    for lane in range(0, terms.shape[1], LANES):
        add_lanes(cells, (cell,), terms, row, lane)


@intrinsic
def clear(typing: Any, cells: Any) -> Any:
    """Set contiguous cells to 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(cells)(context, builder, values[0])
        cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)

    return (types.void(cells), emit) if cells.layout == "C" else None

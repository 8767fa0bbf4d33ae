"""Numbers standardised by each client's own training rows.

They are taken as they were read, since the encoder's float32 cannot be undone: beside a client whose unit is
far smaller, all of another's cells round to one value.
"""

import math

import numpy as np

from evenfed.backends.alone.rows import Array, LoneRows
from evenfed.data.encoder import Encoder
from evenfed.data.lazy import blocks, gather
from evenfed.jit import inlined, kernel

_CORE = 3.0  # standard deviations
_WILD = 8.0  # times the range of the core: a cell so far from it counts as missing
_WIDEST = 3.0  # times the range of the training rows: a few rows can make a column seem far too narrow
_LARGEST = 1e100  # whose square can be summed


def marks_of(encoder: Encoder) -> Array:
    """For each number column, the column that marks its missing cells, or -1."""
    marks = np.full(len(encoder.mean), -1)
    marks[list(encoder.flagged)] = len(marks) + np.arange(len(encoder.flagged))
    return marks


def own_numbers(rows: LoneRows) -> tuple[Array, Array]:
    """The standardised numbers and their marks, laid out as by the encoder, and each client's spreads."""
    data, marks = rows.data, marks_of(rows.data.encoder)
    source, index = (
        (data.inputs.values, rows.index) if data.raw is None else (data.raw, data.origin[rows.index])
    )
    numbers = np.zeros((len(index), *data.encoder.shape), np.float32)
    spreads = np.zeros((len(rows.bounds), len(marks)))
    for some in blocks(len(spreads), (rows.counts.sum() // len(spreads), len(marks))) if len(marks) else ():
        bounds = rows.bounds[some]
        span = slice(bounds[0, 0], bounds[-1, -1])
        cells = gather(source, index[span]).reshape(span.stop - span.start, math.prod(source.shape[1:]))
        _standardise(cells.astype(np.float64, "C"), bounds - span.start, marks, numbers[span], spreads[some])
    return numbers, spreads


@inlined
def _moments(cells: Array, centre: float, reach: float) -> tuple[int, float, float, float]:
    """The count, mean, standard deviation and range of the cells within `reach` of `centre`."""
    count, first, total, squares, low, high = 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for cell in cells:
        if abs(cell - centre) <= reach:
            first = first if count else cell  # sums about a cell give a constant exactly no spread
            shift = cell - first
            count, total, squares = count + 1, total + shift, squares + shift * shift
            low, high = min(low, shift), max(high, shift)
    mean = total / max(count, 1)
    return count, first + mean, math.sqrt(max(squares / max(count, 1) - mean * mean, 0.0)), high - low


@kernel
def _standardise(cells: Array, bounds: Array, marks: Array, out: Array, spreads: Array) -> None:
    """A missing cell, and a column or mark that never varies in the training rows, stay 0."""
    for client in range(len(bounds)):
        first, trained, stop = bounds[client, 0], bounds[client, 1], bounds[client, 3]
        for column in range(len(marks)):
            own, centre, reach = cells[first:trained, column], 0.0, _LARGEST
            filled, mean, spread, width = _moments(own, centre, reach)
            if width > _CORE * spread:
                core, core_mean, _, core_width = _moments(own, mean, _CORE * spread)
                if core < filled and core_width > 0 and width > _WILD * core_width:
                    centre, reach = core_mean, _WILD * core_width
                    _, mean, spread, width = _moments(own, centre, reach)
            spreads[client, column] = spread
            is_marked, gain = marks[column] >= 0 and 0 < filled < len(own), 1 / spread if spread else 0.0
            for row in range(first, stop):
                cell = cells[row, column]
                if abs(cell - centre) <= reach:
                    out[row, column] = min(max(cell - mean, -_WIDEST * width), _WIDEST * width) * gain
                elif is_marked:
                    out[row, marks[column]] = 1

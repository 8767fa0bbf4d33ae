"""The forward and backward pass of a linear model over a chunk of rows.

A *table* is the model as float32, a row for each input (the intercept, the numbers, then the category
levels) and its outputs padded to whole vectors. The padding's intercept is so low that it has no
probability and no gradient. `rows` is `(numbers, codes, target)`, `picks` the numbers of the chunk's rows,
and `loss` is `(kind, outputs)`. `tables` is `(shared, local, spare, scores, picks)`: three tables, then room
for a chunk's outputs and row numbers.
"""

import math
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import config

from evenfed.backends.compiled.jit import inlined, routine, section
from evenfed.backends.compiled.simd import (
    LANES,
    add,
    exceeds,
    exp,
    larger,
    largest,
    load,
    one_hot,
    spread,
    store,
    subtract,
    tile_product,
    times,
    total,
)

SOFTMAX, HINGE, SQUARED = range(3)
CHUNK = 60  # rows at a time: they stay in the first cache
PADDING = -1e30
_WIDEST_GAP = np.float32(20)

Array = np.ndarray
Rows = tuple[Array, Array, Array]
Tables = tuple[Array, Array, Array, Array, Array]
Loss = tuple[int, int]


def _tile_height() -> int:
    """As many rows of sums as the processor's registers hold."""
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else get_host_cpu_features().flatten()
    return 10 if "+avx512f" in features else 5


TALL, SHORT = _tile_height(), 3
_forward_tall, _forward_short, _forward_one = (tile_product(height, False) for height in (TALL, SHORT, 1))
_backward_tall, _backward_short, _backward_one = (tile_product(height, True) for height in (TALL, SHORT, 1))


@routine
def fill_table(table: Array, model: Array, outputs: int) -> None:
    """Lay out a flat model as a table whose padding is already set."""
    for row in range(len(table)):
        for output in range(outputs):
            table[row, output] = model[row * outputs + output]


@routine
def copy_table(target: Array, source: Array) -> None:
    for row in range(len(source)):
        for column in range(0, source.shape[1], LANES):
            store(target, row, column, load(source, row, column))


@routine
def clear_table(table: Array) -> None:
    for row in range(len(table)):
        for column in range(0, table.shape[1], LANES):
            store(table, row, column, spread(np.float32(0)))


@inlined
def pick_chunk(picks: Array, first: int, stop: int) -> int:
    """Pick the rows from `first`, as many as fit. Returns how many."""
    count = min(CHUNK, stop - first)
    for place in range(count):
        picks[place] = first + place
    return count


@routine
def forward(table: Array, numbers: Array, codes: Array, picks: Array, scores: Array) -> None:
    """Write the model's outputs for the picked rows at the top of `scores`."""
    count, width = len(picks), numbers.shape[1]
    for column in range(0, table.shape[1], LANES):
        for place in range(count):
            store(scores, place, column, load(table, 0, column))
        for category in range(codes.shape[1]):
            for place in range(count):
                code = codes[picks[place], category]
                if code >= 0:
                    _add_to(scores, place, column, load(table, 1 + width + code, column))
        place = 0
        while place + TALL <= count:
            _forward_tall(scores, numbers, picks, place, table, column, width)
            place += TALL
        while place + SHORT <= count:
            _forward_short(scores, numbers, picks, place, table, column, width)
            place += SHORT
        while place < count:
            _forward_one(scores, numbers, picks, place, table, column, width)
            place += 1


@routine
def backward(
    table: Array, numbers: Array, codes: Array, picks: Array, gradients: Array, scale: float
) -> None:
    """table += scale · the picked rows' summed gradient, given the loss's `gradients` at their outputs."""
    count, width = len(picks), numbers.shape[1]
    for column in range(0, table.shape[1], LANES):
        summed = spread(np.float32(0))
        for place in range(count):
            gradient = times(load(gradients, place, column), np.float32(scale))
            store(gradients, place, column, gradient)
            summed = add(summed, gradient)
        _add_to(table, 0, column, summed)
        for category in range(codes.shape[1]):
            for place in range(count):
                code = codes[picks[place], category]
                if code >= 0:
                    _add_to(table, 1 + width + code, column, load(gradients, place, column))
        number = 0
        while number + TALL <= width:
            _backward_tall(table, numbers, picks, number, gradients, column, count)
            number += TALL
        while number + SHORT <= width:
            _backward_short(table, numbers, picks, number, gradients, column, count)
            number += SHORT
        while number < width:
            _backward_one(table, numbers, picks, number, gradients, column, count)
            number += 1


@inlined
def _add_to(matrix: Array, row: int, column: int, lanes: Any) -> None:
    store(matrix, row, column, add(load(matrix, row, column), lanes))


@routine
def output_gradients(loss: Loss, scores: Array, target: Array, picks: Array) -> tuple[float, float]:
    """Replace outputs by the loss's gradients. The summed loss is `a + ln b` of the pair returned.

    The logarithm is left to the caller, since a plain step does not need it.
    """
    kind, outputs = loss
    if kind == SOFTMAX and outputs <= LANES:  # with its width known, the inner loops compile away
        return _softmax_gradients(scores, target, picks, np.intp(1))
    if kind == SOFTMAX:
        return _softmax_gradients(scores, target, picks, scores.shape[1] // LANES)
    summed = 0.0
    for place in range(len(picks)):
        truth = target[picks[place]]
        for output in range(outputs):
            score = scores[place, output]
            if kind == SQUARED:
                gradient = score - truth
                summed += 0.5 * np.float64(gradient) ** 2
            else:  # two classes share one output, which is positive for the second
                sign = np.float32(1 if truth == (output if outputs > 1 else 1) else -1)
                gradient = np.float32(0) if sign * score >= 1 else -sign
                summed += abs(gradient) * (1 - sign * score)
            scores[place, output] = gradient
        for output in range(outputs, scores.shape[1]):
            scores[place, output] = 0
    return summed, 1.0


@inlined
def _softmax_gradients(scores: Array, target: Array, picks: Array, vectors: int) -> tuple[float, float]:
    """In two sweeps, whose short steps the processor overlaps across rows.

    Outputs are measured from the true class's, which saves finding the largest unless that is far above.
    """
    gaps, sums = 0.0, 1.0
    for place in range(len(picks)):
        origin = scores[place, np.uint32(target[np.uintp(picks[place])])]
        tops = load(scores, place, 0)
        for vector in range(1, vectors):
            tops = larger(tops, load(scores, place, vector * LANES))
        if exceeds(subtract(tops, spread(origin)), _WIDEST_GAP):
            gaps += largest(tops) - origin
            origin = largest(tops)
        for vector in range(vectors):
            column = vector * LANES
            store(scores, place, column, exp(subtract(load(scores, place, column), spread(origin))))
    for place in range(len(picks)):
        masses = load(scores, place, 0)
        for vector in range(1, vectors):
            masses = add(masses, load(scores, place, vector * LANES))
        mass, truth = total(masses), np.int32(target[np.uintp(picks[place])])
        for vector in range(vectors):
            shares = times(load(scores, place, vector * LANES), np.float32(1) / mass)
            store(scores, place, vector * LANES, subtract(shares, one_hot(np.int32(truth - vector * LANES))))
        sums *= mass
        if sums > 1e250:
            gaps, sums = gaps + math.log(sums), 1.0
    return gaps, sums


@section
def add_chunk_gradient(
    loss: Loss, table: Array, rows: Rows, picks: Array, scores: Array, gradient: Array
) -> float:
    """The picked rows' summed loss at `table`. Their gradient is added to `gradient`, unless it is empty."""
    numbers, codes, target = rows
    forward(table, numbers, codes, picks, scores)
    plain, logged = output_gradients(loss, scores, target, picks)
    if len(gradient):
        backward(gradient, numbers, codes, picks, scores, np.float64(1))
    return plain + math.log(logged)


@routine
def add_gradient(
    loss: Loss, table: Array, rows: Rows, first: int, stop: int, tables: Tables, gradient: Array
) -> float:
    """`add_chunk_gradient` of all the rows from `first` to `stop`."""
    _, _, _, scores, picks = tables
    summed = 0.0
    for start in range(first, stop, CHUNK):
        chunk = picks[: pick_chunk(picks, start, stop)]
        summed += add_chunk_gradient(loss, table, rows, chunk, scores, gradient)
    return summed

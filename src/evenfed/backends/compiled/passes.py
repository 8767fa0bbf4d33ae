"""The forward and backward pass of a linear model over a chunk of rows, whose numbers are the `picks`."""

import math
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba import config

from evenfed.backends.compiled import simd
from evenfed.backends.compiled.layout import CALLBACK, SOFTMAX, SQUARED, Array, Buffers, LossCode, Rows
from evenfed.backends.compiled.simd import LANES, add, load, spread, store, subtract, tile_product, times
from evenfed.jit import inlined, routine, section

_WIDEST_GAP = np.float32(20)


def _tile_height() -> int:
    """As many rows of sums as the processor's registers hold."""
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else get_host_cpu_features().flatten()
    return 10 if "+avx512f" in features else 5


TALL, SHORT = _tile_height(), 3
_forward_tall, _forward_short, _forward_one = (tile_product(height, False) for height in (TALL, SHORT, 1))
_backward_tall, _backward_short, _backward_one = (tile_product(height, True) for height in (TALL, SHORT, 1))


@inlined
def pick_chunk(picks: Array, first: int, stop: int) -> int:
    """Pick the rows from `first`, as many as fit. Returns how many."""
    count = min(len(picks), stop - first)
    for place in range(count):
        picks[place] = first + place
    return count


@routine
def forward(weights: Array, numbers: Array, codes: Array, picks: Array, scores: Array) -> None:
    """Write the model's outputs for the picked rows at the top of `scores`."""
    count, width = len(picks), numbers.shape[1]
    for column in range(0, weights.shape[1], LANES):
        for place in range(count):
            store(scores, place, column, load(weights, 0, column))
        for category in range(codes.shape[1]):
            for place in range(count):
                code = codes[picks[place], category]
                if code >= 0:
                    _add_to(scores, place, column, load(weights, 1 + width + code, column))
        place = 0
        while place + TALL <= count:
            _forward_tall(scores, numbers, picks, place, weights, column, width)
            place += TALL
        while place + SHORT <= count:
            _forward_short(scores, numbers, picks, place, weights, column, width)
            place += SHORT
        while place < count:
            _forward_one(scores, numbers, picks, place, weights, column, width)
            place += 1


@routine
def backward(
    weights: Array, numbers: Array, codes: Array, picks: Array, gradients: Array, scale: float
) -> None:
    """weights += scale · the picked rows' summed gradient, given the loss's `gradients` at their outputs."""
    count, width = len(picks), numbers.shape[1]
    for column in range(0, weights.shape[1], LANES):
        summed = spread(np.float32(0))
        for place in range(count):
            gradient = times(load(gradients, place, column), np.float32(scale))
            store(gradients, place, column, gradient)
            summed = add(summed, gradient)
        _add_to(weights, 0, column, summed)
        for category in range(codes.shape[1]):
            for place in range(count):
                code = codes[picks[place], category]
                if code >= 0:
                    _add_to(weights, 1 + width + code, column, load(gradients, place, column))
        number = 0
        while number + TALL <= width:
            _backward_tall(weights, numbers, picks, number, gradients, column, count)
            number += TALL
        while number + SHORT <= width:
            _backward_short(weights, numbers, picks, number, gradients, column, count)
            number += SHORT
        while number < width:
            _backward_one(weights, numbers, picks, number, gradients, column, count)
            number += 1


@inlined
def _add_to(matrix: Array, row: int, column: int, lanes: Any) -> None:
    store(matrix, row, column, add(load(matrix, row, column), lanes))


@routine
def output_gradients(
    loss: LossCode, scores: Array, target: Array, picks: Array, wanted: bool
) -> tuple[float, float]:
    """Replace outputs by the loss's gradients, if `wanted`. The summed loss is `a + ln b` of the result.

    The logarithm is left to the caller, since a plain step does not need it.
    """
    kind, outputs = loss.kind, loss.outputs
    if kind == CALLBACK:
        return simd.call_back(loss.callback, picks, scores, target), 1.0
    if kind == SOFTMAX and outputs <= LANES:  # with its width known, the inner loops compile away
        return _softmax_gradients(scores, target, picks, np.intp(1), wanted)
    if kind == SOFTMAX:
        return _softmax_gradients(scores, target, picks, scores.shape[1] // LANES, wanted)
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
def _softmax_gradients(
    scores: Array, target: Array, picks: Array, vectors: int, wanted: bool
) -> tuple[float, float]:
    """In two sweeps, whose short steps the processor overlaps across rows.

    Outputs are measured from the true class's, which saves finding the largest unless that is far above.
    """
    gaps, sums = 0.0, 1.0
    for place in range(len(picks)):
        origin = scores[place, np.uint32(target[np.uintp(picks[place])])]
        tops = load(scores, place, 0)
        for vector in range(1, vectors):
            tops = simd.larger(tops, load(scores, place, vector * LANES))
        if simd.exceeds(subtract(tops, spread(origin)), _WIDEST_GAP):
            gaps += simd.largest(tops) - origin
            origin = simd.largest(tops)
        for vector in range(vectors):
            column = vector * LANES
            store(scores, place, column, simd.exp(subtract(load(scores, place, column), spread(origin))))
    for place in range(len(picks)):
        masses = load(scores, place, 0)
        for vector in range(1, vectors):
            masses = add(masses, load(scores, place, vector * LANES))
        mass, truth = simd.total(masses), np.int32(target[np.uintp(picks[place])])
        for vector in range(vectors if wanted else 0):
            shares = times(load(scores, place, vector * LANES), np.float32(1) / mass)
            store(
                scores,
                place,
                vector * LANES,
                subtract(shares, simd.one_hot(np.int32(truth - vector * LANES))),
            )
        sums *= mass
        if sums > 1e250:
            gaps, sums = gaps + math.log(sums), 1.0
    return gaps, sums


@section
def add_chunk_gradient(
    loss: LossCode, weights: Array, rows: Rows, picks: Array, scores: Array, gradient: Array, scale: float
) -> float:
    """The picked rows' summed loss at `weights`. `scale` times their gradient goes into any `gradient`."""
    numbers, codes, target = rows
    forward(weights, numbers, codes, picks, scores)
    plain, logged = output_gradients(loss, scores, target, picks, len(gradient) > 0)
    if len(gradient):
        backward(gradient, numbers, codes, picks, scores, np.float64(scale))
    return plain + math.log(logged)


@routine
def add_gradient(
    loss: LossCode, weights: Array, rows: Rows, first: int, stop: int, buffers: Buffers, gradient: Array
) -> float:
    """`add_chunk_gradient` of all the rows from `first` to `stop`."""
    scores, picks = buffers.scores, buffers.picks
    summed = 0.0
    for start in range(first, stop, len(picks)):
        chunk = picks[: pick_chunk(picks, start, stop)]
        summed += add_chunk_gradient(loss, weights, rows, chunk, scores, gradient, 1.0)
    return summed


@routine
def add_weighted_gradient(
    loss: LossCode, weights: Array, rows: Rows, first: int, scales: Array, buffers: Buffers, gradient: Array
) -> float:
    """`add_gradient` of the rows from `first`, each times its scale. A chunk is a run of equal scales."""
    scores, picks = buffers.scores, buffers.picks
    summed, start = 0.0, 0
    while start < len(scales):
        stop, scale = start + 1, scales[start]
        while stop < min(len(scales), start + len(picks)) and scales[stop] == scale:
            stop += 1
        chunk = picks[: pick_chunk(picks, first + start, first + stop)]
        summed += scale * add_chunk_gradient(loss, weights, rows, chunk, scores, gradient, scale)
        start = stop
    return summed

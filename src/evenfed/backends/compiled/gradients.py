"""Clients' losses and gradients for the server's solver, and the smoothness that bounds a local step."""

import math
from typing import NamedTuple

import numpy as np

from evenfed.backends.compiled.layout import Array, Buffers, LossCode, Rows, clear_matrix, fill_matrix
from evenfed.backends.compiled.passes import add_chunk_gradient, add_gradient
from evenfed.exchange import LOSS_FLOOR
from evenfed.jit import kernel, routine, section

_POWER_STEPS = 8


class Weighting(NamedTuple):
    q: float
    uniform: bool


@kernel
def sum_gradients(
    loss: LossCode,
    rows: Rows,
    buffers: Buffers,
    model: Array,
    spans: Array,
    sizes: Array,
    weighting: Weighting,
    losses: Array,
    summed: Array,
) -> float:
    """Fill in each span's summed loss over its size, and add up their gradients under weights p_k F_k^q.

    Returns the logarithm of the unit in which `summed` is counted, since F^q itself may overflow.
    """
    shared, gradient, codes = buffers.shared, buffers.gradient, rows.codes
    outputs, dense = loss.outputs, 1 + rows.numbers.shape[1]
    fill_matrix(shared, model, outputs)
    clear_matrix(gradient)
    unit = -math.inf
    for place in range(len(spans)):
        first, stop = spans[place, 0], spans[place, 1]
        size = sizes[place]
        losses[place] = add_gradient(loss, shared, rows, first, stop, buffers, gradient) / size + LOSS_FLOOR
        log_weight = weighting.q * math.log(losses[place]) - (math.log(size) if weighting.uniform else 0.0)
        if log_weight > unit + 200:
            rescale = math.exp(unit - log_weight)
            for entry in range(len(summed)):
                summed[entry] *= rescale
            unit = log_weight
        weight = math.exp(log_weight - unit)
        # Only the levels that this client has are visited, unless the matrix is the shorter walk.
        walk_all = len(gradient) - dense <= (stop - first) * codes.shape[1]
        for row in range(len(gradient) if walk_all else dense):
            _move(gradient, row, outputs, weight, summed)
        if not walk_all:
            for row in range(first, stop):
                for category in range(codes.shape[1]):
                    if codes[row, category] >= 0:
                        _move(gradient, dense + codes[row, category], outputs, weight, summed)
    return unit


@kernel
def sum_rows(
    loss: LossCode, rows: Rows, buffers: Buffers, model: Array, index: Array, summed: Array
) -> float:
    """The summed loss of the rows in `index`. Their gradient is added to `summed`."""
    shared, gradient, picks = buffers.shared, buffers.gradient, buffers.picks
    fill_matrix(shared, model, loss.outputs)
    clear_matrix(gradient)
    value = 0.0
    for start in range(0, len(index), len(picks)):
        chunk = picks[: min(len(picks), len(index) - start)]
        for place in range(len(chunk)):
            chunk[place] = index[start + place]
        value += add_chunk_gradient(loss, shared, rows, chunk, buffers.scores, gradient, 1.0)
    for row in range(len(gradient)):
        _move(gradient, row, loss.outputs, 1.0, summed)
    return value


@routine
def _move(gradient: Array, row: int, outputs: int, weight: float, summed: Array) -> None:
    for output in range(outputs):
        summed[row * outputs + output] += weight * gradient[row, output]
        gradient[row, output] = 0


@kernel
def smoothness_bound(
    numbers: Array, categories: int, spans: Array, batch_size: int, direction: Array, image: Array
) -> float:
    """The largest eigenvalue of x xᵀ that a batch of any client is expected to have.

    A client's own comes from power iteration, and a small batch moves it toward a row's squared length.
    The intercept and each category column add at most 1.
    """
    smoothness = 0.0
    for client in range(len(spans)):
        first, stop = spans[client, 0], spans[client, 1]
        count = stop - first
        if count == 0:
            continue
        trace = 0.0
        for column in range(len(direction)):
            squares = 0.0
            for row in range(first, stop):
                squares += np.float64(numbers[row, column]) ** 2
            trace += squares / count
            image[column] = squares * math.cos(column)  # a start that no usual data is orthogonal to
        if trace <= smoothness:
            continue
        eigenvalue = _top_eigenvalue(numbers, first, stop, direction, image) / count
        sampled = 0 < batch_size < count
        smoothness = max(smoothness, eigenvalue + ((trace - eigenvalue) / batch_size if sampled else 0.0))
    return smoothness + 1 + categories


@section
def _top_eigenvalue(numbers: Array, first: int, stop: int, direction: Array, image: Array) -> float:
    length = 0.0
    for step in range(_POWER_STEPS + 1):
        length = 0.0
        for column in range(len(image)):
            length += image[column] ** 2
        length = math.sqrt(length)
        if length == 0 or step == _POWER_STEPS:
            break
        for column in range(len(image)):
            direction[column] = image[column] / length
            image[column] = 0.0
        for row in range(first, stop):
            along = 0.0
            for column in range(len(image)):
                along += numbers[row, column] * direction[column]
            for column in range(len(image)):
                image[column] += along * numbers[row, column]
    return length

"""Each client's personal model, solved by L-BFGS at the client.

The unknown is the offset from the shared model on the weight matrix's personal rows, as a flat vector.
"""

from typing import NamedTuple

import numpy as np

from evenfed.backends.compiled.layout import Array, Buffers, LossCode, Rows, copy_matrix, fill_matrix
from evenfed.backends.compiled.passes import add_gradient, add_weighted_gradient
from evenfed.jit import kernel, reduction, routine, section

HISTORY = 8
VECTORS = 2 * HISTORY + 6
INTERCEPT_SHRINKAGE = 0.1  # clients differ most in their base rates, so intercepts are held more loosely

_OFFSET, _GRADIENT, _TRIAL, _TRIAL_GRADIENT, _DIRECTION, _SCALE = range(2 * HISTORY, VECTORS)
_MOST_PASSES = 150
_TOLERANCE = 1e-5


class Problem(NamedTuple):
    """What every client solves, and room to solve it in."""

    personal_rows: Array  # of the weight matrix
    proximal: float
    vectors: Array  # `HISTORY` steps, as many changes of gradient, then six working vectors
    scalars: Array  # each pair's s · y, and its coefficient
    row_weights: Array = np.empty(0)  # of all rows, unless they count alike


@kernel
def solve_clients(
    loss: LossCode, rows: Rows, buffers: Buffers, problem: Problem, model: Array, spans: Array, values: Array
) -> None:
    """Move each span's row of `values` to the minimum of its summed loss + (proximal / 2) ‖v − model‖²."""
    shared, local, outputs = buffers.shared, buffers.local, loss.outputs
    personal_rows, proximal, vectors, _, _ = problem
    fill_matrix(shared, model, outputs)
    copy_matrix(local, shared)
    for client in range(len(spans)):
        first, stop = spans[client, 0], spans[client, 1]
        if first == stop:
            continue
        for place in range(len(personal_rows)):
            squares = _sum_of_squares(rows.numbers, first, stop, personal_rows[place] - 1)
            scale = 1.0 / (proximal + 0.25 * squares)
            for output in range(outputs):
                entry = place * outputs + output
                vectors[_OFFSET, entry] = values[client, entry] - shared[personal_rows[place], output]
                vectors[_SCALE, entry] = scale
        _minimise(loss, rows, buffers, problem, first, stop)
        for place in range(len(personal_rows)):
            for output in range(outputs):
                entry = place * outputs + output
                values[client, entry] = shared[personal_rows[place], output] + vectors[_OFFSET, entry]


@routine
def _sum_of_squares(numbers: Array, first: int, stop: int, column: int) -> float:
    """Of one input, but never under that of a standardised one: it only has to tame raw columns."""
    squares = 0.0
    if 0 <= column < numbers.shape[1]:
        for row in range(first, stop):
            squares += np.float64(numbers[row, column]) ** 2
    return max(squares, float(stop - first))


@section
def _minimise(loss: LossCode, rows: Rows, buffers: Buffers, problem: Problem, first: int, stop: int) -> None:
    _, _, vectors, scalars, _ = problem
    offset, gradient, direction = vectors[_OFFSET], vectors[_GRADIENT], vectors[_DIRECTION]
    trial, trial_gradient = vectors[_TRIAL], vectors[_TRIAL_GRADIENT]
    _combine(trial, offset, 0.0, offset)
    value, slope, length = np.inf, 0.0, 1.0
    pairs, slow = np.intp(0), 0
    for passes in range(_MOST_PASSES):
        reached = _objective(loss, rows, buffers, problem, first, stop)
        if reached <= value + 1e-4 * length * slope:
            if passes and _dot(trial_gradient, direction) > slope:
                step, change = vectors[pairs % HISTORY], vectors[HISTORY + pairs % HISTORY]
                _combine(step, trial, -1.0, offset)
                _combine(change, trial_gradient, -1.0, gradient)
                scalars[0, pairs % HISTORY] = max(_dot(step, change), 1e-30)
                pairs += 1
            slow = slow + 1 if value - reached <= _TOLERANCE * reached else 0
            _combine(offset, trial, 0.0, trial)
            _combine(gradient, trial_gradient, 0.0, trial_gradient)
            _choose_direction(vectors, scalars, pairs)
            value, slope, length = reached, _dot(gradient, direction), 1.0
        else:
            length *= 0.3
        if slow == 2 or not -length * slope > 0.01 * _TOLERANCE * value:
            break
        _combine(trial, offset, length, direction)


@routine
def _choose_direction(vectors: Array, scalars: Array, pairs: int) -> None:
    """The two-loop recursion."""
    direction, scale = vectors[_DIRECTION], vectors[_SCALE]
    _combine(direction, vectors[_GRADIENT], -2.0, vectors[_GRADIENT])
    oldest = max(pairs - HISTORY, 0)
    for pair in range(pairs - 1, oldest - 1, -1):
        slot = pair % HISTORY
        scalars[1, slot] = _dot(vectors[slot], direction) / scalars[0, slot]
        _combine(direction, direction, -scalars[1, slot], vectors[HISTORY + slot])
    size = 1.0
    if pairs:
        newest = (pairs - 1) % HISTORY
        size = scalars[0, newest] / _scaled_square(vectors[HISTORY + newest], scale)
    for entry in range(len(direction)):
        direction[entry] *= np.float32(size) * scale[entry]
    for pair in range(oldest, pairs):
        slot = pair % HISTORY
        back = _dot(vectors[HISTORY + slot], direction) / scalars[0, slot]
        _combine(direction, direction, scalars[1, slot] - back, vectors[slot])


@section
def _objective(
    loss: LossCode, rows: Rows, buffers: Buffers, problem: Problem, first: int, stop: int
) -> float:
    """Its value at the trial offset, whose gradient is written too."""
    shared, local, summed, outputs = buffers.shared, buffers.local, buffers.gradient, loss.outputs
    personal_rows, proximal, vectors, _, row_weights = problem
    offset, gradient = vectors[_TRIAL], vectors[_TRIAL_GRADIENT]
    for place in range(len(personal_rows)):
        row = personal_rows[place]
        for output in range(outputs):
            local[row, output] = shared[row, output] + offset[place * outputs + output]
            summed[row, output] = 0
    if len(row_weights):
        value = add_weighted_gradient(loss, local, rows, first, row_weights[first:stop], buffers, summed)
    else:
        value = add_gradient(loss, local, rows, first, stop, buffers, summed)
    for place in range(len(personal_rows)):
        row = personal_rows[place]
        strength = np.float32(proximal if place else proximal * INTERCEPT_SHRINKAGE)
        for output in range(outputs):
            entry = place * outputs + output
            gradient[entry] = summed[row, output] + strength * offset[entry]
    intercepts = offset[:outputs]
    squares = _dot(offset, offset) - (1 - INTERCEPT_SHRINKAGE) * _dot(intercepts, intercepts)
    return value + 0.5 * proximal * squares


@reduction
def _dot(a: Array, b: Array) -> float:
    summed = np.float32(0)
    for entry in range(len(a)):
        summed += a[entry] * b[entry]
    return np.float64(summed)


@reduction
def _scaled_square(a: Array, scale: Array) -> float:
    summed = np.float32(0)
    for entry in range(len(a)):
        summed += a[entry] * scale[entry] * a[entry]
    return np.float64(summed)


@routine
def _combine(out: Array, a: Array, factor: float, b: Array) -> None:
    for entry in range(len(out)):
        out[entry] = a[entry] + np.float32(factor) * b[entry]

"""Clients' local SGD."""

import math
from typing import NamedTuple

import numpy as np

from evenfed.backends.compiled.layout import (
    Array,
    Buffers,
    LossCode,
    Rows,
    clear_matrix,
    copy_matrix,
    fill_matrix,
)
from evenfed.backends.compiled.passes import (
    add_chunk_gradient,
    add_gradient,
    backward,
    forward,
    output_gradients,
)
from evenfed.backends.compiled.simd import LANES, add, load, store, store_doubles, subtract, times
from evenfed.data.keys import GOLDEN
from evenfed.exchange import LOSS_FLOOR, Work
from evenfed.jit import kernel, routine, section


class Steps(NamedTuple):
    """`Work`, with no loss bound as NaN."""

    lr: float
    epochs: int
    batch_size: int
    l2: float
    proximal: float
    loss_bound: float
    loss_margin: float
    adapt: bool
    corrected: bool


def steps_of(work: Work) -> Steps:
    bound = math.nan if work.loss_bound is None else float(work.loss_bound)
    lr, l2, proximal, margin = map(float, (work.lr, work.l2, work.pull, work.loss_margin))
    return Steps(lr, work.epochs, work.batch_size, l2, proximal, bound, margin, work.adapt, work.corrected)


class Cohort(NamedTuple):
    """A round's clients. `spans` and `keys` cover the whole roster."""

    clients: Array
    spans: Array
    keys: Array
    round: int
    starts: Array  # each client's first model; without rows, all start from the shared one
    corrections: Array  # what each client adds to its gradients, if the steps are `corrected`


@kernel
def train_clients(
    loss: LossCode,
    rows: Rows,
    buffers: Buffers,
    steps: Steps,
    cohort: Cohort,
    model: Array,
    losses: Array,
    updates: Array,
) -> None:
    """Fill in each client's loss and update."""
    shared, local, order = buffers.shared, buffers.local, buffers.order
    fill_matrix(shared, model, loss.outputs)
    for place in range(len(cohort.clients)):
        client = cohort.clients[place]
        first, stop = cohort.spans[client, 0], cohort.spans[client, 1]
        count = stop - first
        size = steps.batch_size if 0 < steps.batch_size < count else count
        copy_matrix(local, shared)
        if len(cohort.starts):
            fill_matrix(local, cohort.starts[place], loss.outputs)
        if steps.corrected:
            fill_matrix(buffers.correction, cohort.corrections[place], loss.outputs)
        for row in range(count):
            order[row] = first + row
        state = _mix(cohort.keys[client] + np.uint64(cohort.round) * GOLDEN)
        if count == 0:
            mean = 0.0
        elif steps.adapt:
            _shuffle(order, count, state)
            mean = _adapt(loss, rows, buffers, order[:count], steps)
        elif steps.epochs == 1 and size == count:  # one pass gives both the loss and the gradient
            mean = _batch_gradient(loss, rows, buffers, order[:count])
            _apply(buffers, steps, mean, count)
        else:
            mean = add_gradient(loss, local, rows, first, stop, buffers, buffers.gradient[:0]) / count
            for _ in range(steps.epochs):
                if size < count:
                    state = _shuffle(order, count, state)
                for start in range(0, count, size):
                    _step(loss, rows, buffers, order[start : min(start + size, count)], steps)
        losses[place] = mean + LOSS_FLOOR
        _write_update(shared, local, loss.outputs, updates, place)


@routine
def _write_update(shared: Array, local: Array, outputs: int, updates: Array, place: int) -> None:
    """Whole vectors where they fit: the next row overwrites the padding that one spills."""
    for row in range(len(shared)):
        for column in range(0, outputs, LANES):
            entry = row * outputs + column
            if entry + LANES <= updates.shape[1]:
                update = subtract(load(shared, row, column), load(local, row, column))
                store_doubles(updates, place, entry, update)
            else:
                for output in range(column, min(column + LANES, outputs)):
                    updates[place, row * outputs + output] = shared[row, output] - local[row, output]


@routine
def _step(loss: LossCode, rows: Rows, buffers: Buffers, batch: Array, steps: Steps) -> None:
    """One step of the local model on the rows that `batch` numbers."""
    shared, local, scores = buffers.shared, buffers.local, buffers.scores
    numbers, codes, target = rows
    if len(batch) > len(scores):
        _apply(buffers, steps, _batch_gradient(loss, rows, buffers, batch), len(batch))
        return
    forward(local, numbers, codes, batch, scores)
    plain, logged = output_gradients(loss, scores, target, batch, np.bool_(True))
    mean = 0.0 if math.isnan(steps.loss_bound) else (plain + math.log(logged)) / len(batch)
    _shrink(local, shared, steps)
    backward(local, numbers, codes, batch, scores, -_rate(steps, mean) / len(batch))
    if steps.corrected:
        _add_multiple(local, buffers.correction, np.float32(-steps.lr))


@section
def _adapt(loss: LossCode, rows: Rows, buffers: Buffers, order: Array, steps: Steps) -> float:
    """Step on one half of the rows, then move the shared model by the other half's gradient there."""
    half = len(order) // 2
    _step(loss, rows, buffers, order[: max(half, 1)], steps)
    mean = _batch_gradient(loss, rows, buffers, order[half:])
    copy_matrix(buffers.local, buffers.shared)
    _apply(buffers, steps, mean, len(order) - half)
    return mean


@routine
def _batch_gradient(loss: LossCode, rows: Rows, buffers: Buffers, batch: Array) -> float:
    """Write the batch's summed gradient at the local model. Returns its mean loss."""
    local, gradient, scores = buffers.local, buffers.gradient, buffers.scores
    clear_matrix(gradient)
    summed = 0.0
    for first in range(0, len(batch), len(scores)):
        chunk = batch[first : first + len(scores)]
        summed += add_chunk_gradient(loss, local, rows, chunk, scores, gradient, 1.0)
    return summed / len(batch)


@routine
def _apply(buffers: Buffers, steps: Steps, mean_loss: float, count: int) -> None:
    """Step the local model along the summed gradient of `count` rows."""
    shared, local, gradient = buffers.shared, buffers.local, buffers.gradient
    _shrink(local, shared, steps)
    _add_multiple(local, gradient, np.float32(-_rate(steps, mean_loss) / count))
    if steps.corrected:
        _add_multiple(local, buffers.correction, np.float32(-steps.lr))


@routine
def _add_multiple(local: Array, gradient: Array, scale: np.float32) -> None:
    for row in range(len(local)):
        for column in range(0, local.shape[1], LANES):
            step = times(load(gradient, row, column), scale)
            store(local, row, column, add(load(local, row, column), step))


@routine
def _rate(steps: Steps, mean_loss: float) -> float:
    lr, bound, margin = steps.lr, steps.loss_bound, steps.loss_margin
    return lr if math.isnan(bound) else lr / max(bound - mean_loss, margin)


@routine
def _shrink(local: Array, shared: Array, steps: Steps) -> None:
    """The part of a step that comes from the penalty and the proximal term."""
    lr, l2, proximal = steps.lr, steps.l2, steps.proximal
    if l2 == 0 and proximal == 0:
        return
    for row in range(len(local)):
        decay = np.float32(lr * l2 if row else 0.0)
        for column in range(0, local.shape[1], LANES):
            weights = load(local, row, column)
            drift = times(subtract(weights, load(shared, row, column)), np.float32(lr * proximal))
            store(local, row, column, subtract(weights, add(times(weights, decay), drift)))


@routine
def _shuffle(order: Array, count: int, state: np.uint64) -> np.uint64:
    """Fisher–Yates on a SplitMix64 stream. Returns the stream's next state."""
    for last in range(count - 1, 0, -1):
        state += GOLDEN
        other = ((_mix(state) >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
        order[last], order[other] = order[other], order[last]
    return state


@routine
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))

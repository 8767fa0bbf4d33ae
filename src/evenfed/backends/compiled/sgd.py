"""Clients' local SGD.

`order` is room for a client's row numbers. `steps` is `(lr, l2, pull, loss_bound, loss_margin)`, with no
bound as NaN.
"""

import math

import numpy as np

from evenfed.backends.compiled.jit import kernel, routine, section
from evenfed.backends.compiled.passes import (
    CHUNK,
    Array,
    Loss,
    Rows,
    Tables,
    add_chunk_gradient,
    add_gradient,
    backward,
    clear_table,
    copy_table,
    fill_table,
    forward,
    output_gradients,
)
from evenfed.backends.compiled.simd import LANES, add, load, store, store_doubles, subtract, times
from evenfed.exchange import LOSS_FLOOR

Steps = tuple[float, float, float, float, float]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def train_clients(
    loss: Loss,
    rows: Rows,
    tables: Tables,
    order: Array,
    model: Array,
    spans: Array,
    keys: Array,
    clients: Array,
    round_: int,
    epochs: int,
    batch_size: int,
    adapt: bool,
    steps: Steps,
    starts: Array,
    losses: Array,
    updates: Array,
) -> None:
    """Fill in each client's loss and update. Clients begin at their row of `starts`, if it has any."""
    shared, local, spare, _, _ = tables
    outputs = loss[1]
    fill_table(shared, model, outputs)
    for place in range(len(clients)):
        client = clients[place]
        first, stop = spans[client, 0], spans[client, 1]
        count = stop - first
        copy_table(local, shared)
        if len(starts):
            fill_table(local, starts[place], outputs)
        for row in range(count):
            order[row] = first + row
        state = _mix(keys[client] + np.uint64(round_) * _GOLDEN)
        if count == 0:
            mean = 0.0
        elif adapt:
            _shuffle(order, count, state)
            mean = _adapt(loss, rows, tables, order[:count], steps)
        elif epochs == 1 and not 0 < batch_size < count:  # one pass gives both the loss and the gradient
            mean = _batch_gradient(loss, rows, tables, order[:count])
            _apply(tables, steps, mean, count)
        else:
            mean = add_gradient(loss, local, rows, first, stop, tables, spare[:0]) / count
            size = batch_size if 0 < batch_size < count else count
            for _ in range(epochs):
                if size < count:
                    state = _shuffle(order, count, state)
                for start in range(0, count, size):
                    _step(loss, rows, tables, order[start : min(start + size, count)], steps)
        losses[place] = mean + LOSS_FLOOR
        _write_update(shared, local, outputs, updates, place)


@routine
def _write_update(shared: Array, local: Array, outputs: int, updates: Array, place: int) -> None:
    """Whole vectors where they fit: the next row overwrites the padding that one spills."""
    for row in range(len(shared)):
        for column in range(0, outputs, LANES):
            entry = row * outputs + column
            if entry + LANES <= updates.shape[1]:
                store_doubles(
                    updates, place, entry, subtract(load(shared, row, column), load(local, row, column))
                )
            else:
                for output in range(column, min(column + LANES, outputs)):
                    updates[place, row * outputs + output] = shared[row, output] - local[row, output]


@routine
def _step(loss: Loss, rows: Rows, tables: Tables, batch: Array, steps: Steps) -> None:
    """One step of the local model on the rows that `batch` numbers."""
    shared, local, _, scores, _ = tables
    numbers, codes, target = rows
    if len(batch) > CHUNK:
        _apply(tables, steps, _batch_gradient(loss, rows, tables, batch), len(batch))
        return
    forward(local, numbers, codes, batch, scores)
    plain, logged = output_gradients(loss, scores, target, batch)
    mean = 0.0 if math.isnan(steps[3]) else (plain + math.log(logged)) / len(batch)
    _shrink(local, shared, steps)
    backward(local, numbers, codes, batch, scores, -_rate(steps, mean) / len(batch))


@section
def _adapt(loss: Loss, rows: Rows, tables: Tables, order: Array, steps: Steps) -> float:
    """Step on one half of the rows, then move the shared model by the other half's gradient there."""
    shared, local, _, _, _ = tables
    half = len(order) // 2
    _step(loss, rows, tables, order[: max(half, 1)], steps)
    mean = _batch_gradient(loss, rows, tables, order[half:])
    copy_table(local, shared)
    _apply(tables, steps, mean, len(order) - half)
    return mean


@routine
def _batch_gradient(loss: Loss, rows: Rows, tables: Tables, batch: Array) -> float:
    """spare = the batch's summed gradient at the local model. Returns its mean loss."""
    _, local, spare, scores, _ = tables
    clear_table(spare)
    summed = 0.0
    for first in range(0, len(batch), CHUNK):
        summed += add_chunk_gradient(loss, local, rows, batch[first : first + CHUNK], scores, spare)
    return summed / len(batch)


@routine
def _apply(tables: Tables, steps: Steps, mean_loss: float, count: int) -> None:
    """Step the local model along `spare`, the summed gradient of `count` rows."""
    shared, local, spare, _, _ = tables
    _shrink(local, shared, steps)
    scale = np.float32(-_rate(steps, mean_loss) / count)
    for row in range(len(local)):
        for column in range(0, local.shape[1], LANES):
            store(local, row, column, add(load(local, row, column), times(load(spare, row, column), scale)))


@routine
def _rate(steps: Steps, mean_loss: float) -> float:
    lr, _, _, bound, margin = steps
    return lr if math.isnan(bound) else lr / max(bound - mean_loss, margin)


@routine
def _shrink(local: Array, shared: Array, steps: Steps) -> None:
    """The part of a step that comes from the penalty and the pull."""
    lr, l2, pull, _, _ = steps
    if l2 == 0 and pull == 0:
        return
    for row in range(len(local)):
        decay = np.float32(lr * l2 if row else 0.0)
        for column in range(0, local.shape[1], LANES):
            weights = load(local, row, column)
            drift = times(subtract(weights, load(shared, row, column)), np.float32(lr * pull))
            store(local, row, column, subtract(weights, add(times(weights, decay), drift)))


@routine
def _shuffle(order: Array, count: int, state: np.uint64) -> np.uint64:
    """Fisher–Yates on a SplitMix64 stream. Returns the stream's next state."""
    for last in range(count - 1, 0, -1):
        state += _GOLDEN
        other = ((_mix(state) >> np.uint64(32)) * np.uint64(last + 1)) >> np.uint64(32)
        order[last], order[other] = order[other], order[last]
    return state


@routine
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))

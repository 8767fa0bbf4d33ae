"""A linear model's outputs for rows, shared or personal, and their losses."""

import math
from typing import NamedTuple

from evenfed.backends.compiled.layout import (
    HINGE,
    SOFTMAX,
    Array,
    Buffers,
    LossCode,
    Rows,
    copy_matrix,
    fill_matrix,
)
from evenfed.backends.compiled.passes import add_gradient, forward, pick_chunk
from evenfed.jit import kernel, routine
from evenfed.tasks.losses import UNKNOWN_CLASS_LOSS


class Owners(NamedTuple):
    """Whose model scores each span: a row of `values`, for `rows` of the weight matrix; or -1, the shared."""

    of_span: Array
    rows: Array
    values: Array


@kernel
def score_spans(
    numbers: Array, codes: Array, buffers: Buffers, model: Array, spans: Array, owners: Owners, out: Array
) -> None:
    """Write the outputs of each span's rows, one span after another."""
    shared, local, scores, picks = buffers.shared, buffers.local, buffers.scores, buffers.picks
    outputs = out.shape[1]
    fill_matrix(shared, model, outputs)
    copy_matrix(local, shared)
    written = 0
    for span in range(len(spans)):
        first, stop = spans[span, 0], spans[span, 1]
        if owners.of_span[span] >= 0 and stop > first:
            place_rows(local, owners.rows, owners.values[owners.of_span[span]], outputs)
        for start in range(first, stop, len(picks)):
            chunk = picks[: pick_chunk(picks, start, stop)]
            forward(local if owners.of_span[span] >= 0 else shared, numbers, codes, chunk, scores)
            for row in range(len(chunk)):
                for output in range(outputs):
                    out[written + row, output] = scores[row, output]
            written += len(chunk)


@routine
def place_rows(weights: Array, rows: Array, values: Array, outputs: int) -> None:
    for place in range(len(rows)):
        for output in range(outputs):
            weights[rows[place], output] = values[place * outputs + output]


@kernel
def fill_mean_losses(
    loss: LossCode, rows: Rows, buffers: Buffers, models: Array, spans: Array, losses: Array
) -> None:
    """losses[model, client] = the mean loss on the client's span of rows; NaN for an empty one."""
    for model in range(len(models)):
        fill_matrix(buffers.shared, models[model], loss.outputs)
        for client in range(len(spans)):
            first, stop = spans[client, 0], spans[client, 1]
            summed = add_gradient(loss, buffers.shared, rows, first, stop, buffers, buffers.gradient[:0])
            losses[model, client] = summed / (stop - first) if stop > first else math.nan


@kernel
def fill_row_losses(kind: int, outputs: Array, target: Array, losses: Array) -> None:
    """Each row's loss in float64, from an output for each class or one for a number."""
    classes = outputs.shape[1]
    for row in range(len(outputs)):
        truth = target[row]
        if kind == SOFTMAX:
            top, mass = outputs[row, 0], 0.0
            for label in range(classes):
                top = max(top, outputs[row, label])
            for label in range(classes):
                mass += math.exp(float(outputs[row, label]) - top)
            losses[row] = (
                UNKNOWN_CLASS_LOSS if truth < 0 else math.log(mass) + (top - outputs[row, int(truth)])
            )
        elif kind == HINGE:
            summed = 0.0
            for label in range(classes):
                summed += max(0.0, 1.0 - (1.0 if label == truth else -1.0) * outputs[row, label])
            losses[row] = summed / 2 if classes == 2 else summed  # two classes mirror one score
        else:
            losses[row] = 0.5 * (outputs[row, 0] - 1.0 * truth) ** 2

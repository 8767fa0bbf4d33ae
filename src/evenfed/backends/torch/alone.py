"""Clients that train a network alone, each on its own scaling and for its own number of epochs."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.backends.alone.choice import can_choose, choose_rung
from evenfed.backends.alone.rows import Array, LoneRows, runs
from evenfed.backends.torch.finetuning import fine_tune
from evenfed.backends.torch.rows import Source
from evenfed.data.lazy import LazyRows, blocks
from evenfed.data.parts import TEST, TRAIN, VALIDATION
from evenfed.exchange import Part, Personalize, TrainAlone

_PRIOR_WIDTH = 1.5  # rungs of epochs


def lone_outputs(backend: Any, request: TrainAlone, stream: int) -> Array:
    """For the test rows of a `TorchBackend`."""
    rows, model = LoneRows(backend.data, backend.roster.everyone), backend.model
    read = model.reader(replace(backend.data.inputs, values=_own_values(rows)))
    source, stacked = (
        Source(read, lambda index: backend.as_targets(rows.target[index]), backend.scoring.reduce),
        copy(backend.stacked),
    )
    if stacked:
        stacked.source = source

    def trained(which: Array, epochs: tuple[float, ...], part: Part, score_on: Part) -> list[Array]:
        clients, tuning = np.flatnonzero(which), Personalize(request.model, epochs, request.work, whole=True)
        fit, scored = backend.rows_of(clients, part, stream), backend.rows_of(clients, score_on)
        return fine_tune(tuning, model, source, stacked, fit, scored)[0]

    rungs = np.full(len(rows.counts), request.usual)
    if (choosing := can_choose(rows.counts, bool(backend.classes))).any():
        counts, target = (
            rows.counts[choosing],
            rows.target[(rows.parts == VALIDATION) & choosing[rows.owners]],
        )
        tried = trained(choosing, request.strengths, "train", "validation")
        losses = [runs(counts[:, VALIDATION]).means(backend.row_losses(one, target)) for one in tried]
        rungs[choosing] = choose_rung(losses, counts, request.usual, _PRIOR_WIDTH)
    outputs = model.no_scores(rows.counts[:, TEST].sum())
    for rung in np.unique(rungs).tolist():
        (found,) = trained(rungs == rung, (request.strengths[rung],), request.part, "test")
        outputs[np.repeat(rungs == rung, rows.counts[:, TEST])] = found
    return rows.in_shared_units(outputs)


def _own_values(rows: LoneRows) -> Any:
    encoder, values = rows.data.encoder, rows.data.inputs.values
    if not (encoder.standardize and encoder.mean):
        return values
    if encoder.form == "flat" or encoder.schema.kind == "table":
        from evenfed.backends.alone.scaling import own_numbers  # only these rows need Numba

        return own_numbers(rows)[0]
    return _by_channel(rows, values)


def _by_channel(rows: LoneRows, values: Any) -> LazyRows:
    """Images and series, standardised again as they are read. A channel is what the encoder scaled as one."""
    encoder, shape = rows.data.encoder, values.shape[1:]
    channels = shape[0] if len(set(zip(encoder.mean, encoder.gain, strict=True))) > 1 else 1
    training, sums = np.flatnonzero(rows.parts == TRAIN), np.zeros((2, len(rows.counts), channels))
    for block in blocks(len(training), shape):
        cells = values[training[block]].reshape(len(training[block]), channels, -1).astype(np.float64)
        for power, summed in enumerate(sums, 1):
            np.add.at(summed, rows.owners[training[block]], (cells**power).mean(axis=2))
    means, squares = sums / np.maximum(rows.counts[:, TRAIN, None], 1)
    variances = squares - means**2
    gains = np.where(variances > 1e-12 * squares, variances, np.inf) ** -0.5

    def read(index: Array) -> Array:
        cells, owners = values[index].reshape(len(index), channels, -1), rows.owners[index]
        return (
            ((cells - means[owners, :, None]) * gains[owners, :, None]).astype(np.float32).reshape(-1, *shape)
        )

    return LazyRows(read, np.arange(len(values)), shape, np.dtype(np.float32))

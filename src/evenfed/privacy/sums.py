"""A statistic, clipped row by row and summed for each client. Nothing here may leave without noise."""

from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.data.lazy import blocks
from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import Indexes, Part, Vector
from evenfed.exchange.request import Setup
from evenfed.privacy.noise import clipped
from evenfed.privacy.statistics import Block, Statistic


def clipped_sums(
    statistic: Statistic, data: Prepared, setup: Setup, clients: Indexes, part: Part, given: Vector
) -> Vector:
    """A row for each of `clients`, as `given` has."""
    spans, width = data.spans(part)[clients], width_of(statistic, data.encoder, setup, given)
    rows, owners = rows_in(spans), np.repeat(np.arange(len(clients)), spans[:, 1] - spans[:, 0])
    sums, inputs = np.zeros((len(clients), width)), data.inputs
    for block in blocks(len(rows), (width + data.encoder.shape[0] + data.encoder.levels,)):
        index, own = rows[block], owners[block]
        cells = inputs.values[index], inputs.codes[index], data.target[index], given[own]
        with np.errstate(all="ignore"):
            vectors = clipped(statistic.of(_block(data.encoder, *cells), setup))
        firsts = np.flatnonzero(np.diff(own, prepend=-1))
        sums[own[firsts]] += np.add.reduceat(vectors, firsts)
    return sums


def width_of(statistic: Statistic, encoder: Encoder, setup: Setup, given: Vector) -> int:
    """From a made-up row, so that a statistic that does not fit fails alike with rows and without."""
    values, codes = np.zeros((1, *encoder.shape)), np.full((1, encoder.category_columns), -1)
    row = _block(encoder, values, codes, np.zeros(1, np.int32), np.zeros((1, given.shape[1])))
    with np.errstate(all="ignore"):
        return int(statistic.of(row, setup).shape[1])


def _block(encoder: Encoder, values: Any, codes: np.ndarray, target: np.ndarray, given: Vector) -> Block:
    count, classes = len(encoder.mean), encoder.task.classes
    levels = np.zeros((len(codes), encoder.levels + 1))
    np.put_along_axis(levels, codes, 1, axis=1)  # a missing cell's −1 lands in the spare column
    numbers, indicators = values[:, :count].astype(np.float64), np.hstack([values[:, count:], levels[:, :-1]])
    answers = (target[:, None] == np.arange(len(classes)) if classes else target[:, None]).astype(np.float64)
    return Block(numbers, indicators, target, answers, given)

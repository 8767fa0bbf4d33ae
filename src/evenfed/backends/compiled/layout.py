"""What kernels work on.

They hold a model as a float32 weight matrix: a row for each input (the intercept, the numbers, then the
category levels), and its outputs padded to whole vectors. The padding's intercept is so low that it has no
probability and no gradient.
"""

from typing import NamedTuple

import numpy as np

from evenfed.backends.compiled.simd import LANES, load, spread, store
from evenfed.jit import routine

SOFTMAX, HINGE, SQUARED, CALLBACK = range(4)
CHUNK = 60  # rows at a time: they stay in the first cache
PADDING = -1e30

Array = np.ndarray


class Rows(NamedTuple):
    numbers: Array
    codes: Array
    target: Array


class LossCode(NamedTuple):
    kind: int
    outputs: int
    callback: int  # for CALLBACK: the address of a function that does what `output_gradients` says


class Buffers(NamedTuple):
    """One thread's: four weight matrices, a chunk's outputs and row numbers, and a client's row numbers."""

    shared: Array
    local: Array
    gradient: Array
    scores: Array
    picks: Array
    order: Array
    correction: Array


@routine
def fill_matrix(weights: Array, model: Array, outputs: int) -> None:
    """Lay out a flat model as a weight matrix whose padding is already set."""
    for row in range(len(weights)):
        for output in range(outputs):
            weights[row, output] = model[row * outputs + output]


@routine
def copy_matrix(target: Array, source: Array) -> None:
    for row in range(len(source)):
        for column in range(0, source.shape[1], LANES):
            store(target, row, column, load(source, row, column))


@routine
def clear_matrix(weights: Array) -> None:
    for row in range(len(weights)):
        for column in range(0, weights.shape[1], LANES):
            store(weights, row, column, spread(np.float32(0)))

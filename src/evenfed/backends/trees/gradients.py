"""Each row's loss, and its terms of a histogram: 1, its gradients and its second derivatives.

Terms are rounded to multiples of 2^-20, so float64 adds them exactly. Sums then depend neither on the order
of rows nor on how they are spread over clients and threads, and a tie between two splits stays a tie.
"""

import math

import numpy as np

from evenfed.backends.jit import inlined, kernel
from evenfed.tasks.losses import UNKNOWN_CLASS_LOSS, CrossEntropy, Loss, SquaredError

Array = np.ndarray
_UNIT = 2.0**20


def tree_width(loss: Loss, outputs: int) -> int:
    """How many values a leaf has. Two classes share one, the log odds of the second."""
    return 1 if outputs == 2 and type(loss) is CrossEntropy else outputs


def fill_terms(
    loss: Loss, intercept: Array, margins: Array, target: Array, terms: Array, losses: Array
) -> None:
    """For rows whose outputs are `intercept + margins`."""
    width = len(intercept)
    if type(loss) is SquaredError:
        _squared_terms(intercept[0], margins, target, terms, losses)
    elif type(loss) is CrossEntropy:
        (_logistic_terms if width == 1 else _softmax_terms)(intercept, margins, target, terms, losses)
    else:
        outputs = (intercept + margins).astype(np.float64)
        both = np.hstack([loss.gradient(outputs, target), loss.hessian(outputs, target)])
        terms[:, 0], terms[:, 1 : 1 + 2 * width] = 1, np.rint(both * _UNIT) / _UNIT
        losses[:] = loss.value(outputs, target)


@inlined
def _rounded(value: float) -> float:
    return np.rint(value * _UNIT) * (1 / _UNIT)


@kernel
def _squared_terms(intercept: float, margins: Array, target: Array, terms: Array, losses: Array) -> None:
    for row in range(len(target)):
        error = np.float64(intercept + margins[row, 0]) - target[row]
        terms[row, 0], terms[row, 1], terms[row, 2], losses[row] = 1, _rounded(error), 1, error * error / 2


@kernel
def _logistic_terms(intercept: Array, margins: Array, target: Array, terms: Array, losses: Array) -> None:
    for row in range(len(target)):
        sign = np.float32(2 * target[row] - 1)
        margin = sign * (intercept[0] + margins[row, 0])
        small = math.exp(-abs(margin))
        wrong = (small if margin > 0 else np.float32(1)) / (np.float32(1) + small)
        terms[row, 0], terms[row, 1], terms[row, 2] = (
            1,
            _rounded(-sign * wrong),
            _rounded(wrong * (1 - wrong)),
        )
        losses[row] = math.log(np.float32(1) + small) + max(-margin, np.float32(0))


@kernel
def _softmax_terms(intercept: Array, margins: Array, target: Array, terms: Array, losses: Array) -> None:
    width = len(intercept)
    for row in range(len(target)):
        top, mass, truth = np.float32(-np.inf), np.float32(0), target[row]
        for label in range(width):
            top = max(top, intercept[label] + margins[row, label])
        for label in range(width):
            terms[row, 1 + label] = math.exp(intercept[label] + margins[row, label] - top)
            mass += terms[row, 1 + label]
        for label in range(width):
            chance = terms[row, 1 + label] / mass
            terms[row, 1 + label] = _rounded(chance - (label == truth))
            terms[row, 1 + width + label] = _rounded(chance * (1 - chance))
        terms[row, 0] = 1
        own = intercept[truth] + margins[row, truth]
        losses[row] = UNKNOWN_CLASS_LOSS if truth < 0 else math.log(mass) + (top - own)


@kernel
def weigh_terms(weights: Array, owners: Array, terms: Array) -> None:
    """Scale each row's derivatives by its client's weight. A weight of 0 takes the row out of the counts."""
    for row in range(len(owners)):
        weight = weights[owners[row]]
        terms[row, 0] = weight > 0
        for lane in range(1, terms.shape[1]):
            terms[row, lane] = _rounded(weight * terms[row, lane])

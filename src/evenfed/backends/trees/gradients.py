"""Each row's loss, and its terms of a histogram: 1, its gradients and its second derivatives.

Terms are rounded to multiples of 2^-20, so float64 adds them exactly. Sums then depend neither on the order
of rows nor on how they are spread over clients and threads, and a tie between two splits stays a tie.
"""

import math

import numpy as np

from evenfed.jit import inlined, kernel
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
    elif type(loss) is CrossEntropy and width == 1:
        _logistic_terms(intercept[0], margins.ravel(), target, terms.ravel(), losses)
    elif type(loss) is CrossEntropy:
        _softmax_terms(intercept, margins, target, terms, losses)
    else:
        losses[:], *both = loss.terms((intercept + margins).astype(np.float64), target)
        terms[:, 0], terms[:, 1 : 1 + 2 * width] = 1, np.rint(np.hstack(both) * _UNIT) / _UNIT


@inlined
def _rounded(value: float) -> float:
    return np.rint(value * _UNIT) * (1 / _UNIT)


@kernel
def _squared_terms(intercept: float, margins: Array, target: Array, terms: Array, losses: Array) -> None:
    for row in range(len(target)):
        error = np.float64(intercept + margins[row, 0]) - target[row]
        terms[row, 0], terms[row, 1], terms[row, 2], losses[row] = 1, _rounded(error), 1, error * error / 2


@inlined
def _exp(x: float) -> float:
    """For x ≤ 0, to six digits: Taylor's series at x / 64, squared six times. It vectorises."""
    r = max(x, -30.0) * (1 / 64)
    power = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r / 5040))))))
    for _ in range(6):
        power *= power
    return power


@inlined
def _log1p(x: float) -> float:
    """For x from 0 to 1, as 2 artanh(x / (2 + x))."""
    z = x / (2 + x)
    s = z * z
    return 2 * z * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11 + s * (1 / 13)))))))


@kernel
def _logistic_terms(intercept: float, margins: Array, target: Array, terms: Array, losses: Array) -> None:
    for row in range(len(target)):
        sign = 2.0 * target[row] - 1
        margin = sign * (intercept + margins[row])
        small = _exp(-abs(margin))
        wrong = (small if margin > 0 else 1.0) / (1 + small)
        terms[4 * row], terms[4 * row + 1] = 1, _rounded(-sign * wrong)
        terms[4 * row + 2], terms[4 * row + 3] = _rounded(wrong * (1 - wrong)), 0
        losses[row] = _log1p(small) + max(-margin, 0.0)


@kernel
def _softmax_terms(intercept: Array, margins: Array, target: Array, terms: Array, losses: Array) -> None:
    width = len(intercept)
    for row in range(len(target)):
        top, mass, truth = np.float32(-np.inf), 0.0, target[row]
        scores, gradients, hessians = margins[row], terms[row, 1:], terms[row, 1 + width :]
        for label in range(width):
            top = max(top, intercept[label] + scores[label])
        for label in range(width):
            gradients[label] = _exp(intercept[label] + scores[label] - top)
        for label in range(width):
            mass += gradients[label]
        inverse = 1 / mass
        for label in range(width):
            chance = gradients[label] * inverse
            gradients[label], hessians[label] = (
                _rounded(chance - (label == truth)),
                _rounded(chance * (1 - chance)),
            )
        terms[row, 0] = 1
        losses[row] = (
            UNKNOWN_CLASS_LOSS if truth < 0 else math.log(mass) + (top - (intercept[truth] + scores[truth]))
        )


@kernel
def weigh_terms(weights: Array, owners: Array, terms: Array) -> None:
    """Scale each row's derivatives by the weight of its client or subgroup."""
    for row in range(len(owners)):
        weight = weights[owners[row]]
        for lane in range(1, terms.shape[1]):
            terms[row, lane] = _rounded(weight * terms[row, lane])

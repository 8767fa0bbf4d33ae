"""Losses, in NumPy. Back ends have tuned code for these three, and call any other as it is written."""

import math
from abc import ABC, abstractmethod

import numpy as np

from evenfed.metrics.scoring import Rows, ratio

UNKNOWN_CLASS_LOSS = -math.log(1e-15)  # of a row whose class the model does not know


class Loss(ABC):
    """A function of a model's outputs, (rows, width), and the encoded target.

    It is never negative, since q-FFL takes powers of it.
    """

    max_hessian = 1.0  # bounds the local step
    typical_hessian = 1.0  # at a fitted model; scales the solver's first step
    usual_penalty = 1.0  # on the summed loss, until validation rows speak for another
    bounded_gradient = False
    gives_probabilities = False  # the softmax of the outputs
    is_likelihood = False  # a negative log-likelihood, so that its Hessian gives intervals
    # Rows are compared within their client, so a call must have all of a client's that are to be compared.
    # An intercept then has no effect, and clients' losses are comparable only as shares of their `null`.
    stratified = False

    def width(self, outputs: int) -> int:
        """How many of the task's outputs a linear model needs weights for."""
        return outputs

    @abstractmethod
    def value(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Each row's loss."""

    @abstractmethod
    def gradient(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Its derivative in each output."""

    @abstractmethod
    def hessian(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Its second derivative in each output."""

    def terms(self, outputs: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The value, the gradient, and the curvature by which a tree's leaf steps."""
        return self.value(outputs, target), self.gradient(outputs, target), self.hessian(outputs, target)

    def null(self, target: np.ndarray) -> np.ndarray:
        """Each row's loss if all outputs are 0."""
        return self.value(np.zeros((len(target), 1)), target)


class SquaredError(Loss):
    """Half of it, so that the gradient is the error."""

    is_likelihood = True

    def value(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return (outputs[:, 0] - target) ** 2 / 2

    def gradient(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return outputs - target[:, None]

    def hessian(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.ones_like(outputs)


class CrossEntropy(Loss):
    max_hessian, typical_hessian = 0.5, 0.15
    bounded_gradient = gives_probabilities = is_likelihood = True

    def value(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        losses = np.logaddexp.reduce(outputs, axis=1) - outputs[np.arange(len(target)), target]
        return np.where(target < 0, UNKNOWN_CLASS_LOSS, losses)

    def gradient(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return softmax(outputs) - (target[:, None] == np.arange(outputs.shape[1]))

    def hessian(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        probabilities = softmax(outputs)
        return probabilities * (1 - probabilities)


class Hinge(Loss):
    """One class against the rest, summed over classes. Two classes share an output, the second's."""

    typical_hessian = CrossEntropy.typical_hessian
    bounded_gradient = True

    def width(self, outputs: int) -> int:
        return 1 if outputs == 2 else outputs

    def value(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        outputs = outputs[:, -self.width(outputs.shape[1]) :]  # scoring mirrors a shared output
        return np.maximum(1 - _signs(outputs, target) * outputs, 0).sum(axis=1)

    def gradient(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        signs = _signs(outputs, target)
        return -signs * (signs * outputs < 1)

    def hessian(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.zeros_like(outputs)


def relative(losses: np.ndarray, null: np.ndarray, rows: Rows) -> np.ndarray:
    """Rows' losses whose mean at each client is its loss over its null loss, or 1 if it has neither.

    They differ from 1 only as far as the model differs from the null one, so their spread shows its noise.
    """
    return against_null(losses, null, rows.repeat(ratio(rows.counts, rows.sums(null))))


def against_null(losses: np.ndarray, null: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """`relative`, where each row's factor, 1 over its client's mean null loss, is already known."""
    return 1 + (losses - null) * factors


def softmax(outputs: np.ndarray) -> np.ndarray:
    """Probabilities from each row's class scores."""
    masses = np.exp(outputs.astype(np.float64) - outputs.max(axis=1, keepdims=True))
    return masses / masses.sum(axis=1, keepdims=True)


def _signs(outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    width = outputs.shape[1]
    return np.where(target[:, None] == np.arange(width) + (width == 1), 1.0, -1.0)

"""Newton steps to an unpenalised linear model's maximum likelihood, and what the Hessian there says of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.backends.hessian import Derivatives, Hessian
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Vector

MOST_STEPS = 80
_COLLINEAR = 1e-10  # an eigenvalue of the inputs' second moments, scaled to a unit diagonal
# Curvature, as a share of that at zero weights. Along a direction that separates the classes, each step
# divides it by e, so it gets below any bound; elsewhere it settles.
_SEPARATED, _LEAST_CURVATURE = 1e-9, 1e-11
# A step's length in standard errors. Along a separating direction it is at least √curvature / 2, so the
# steps cannot end before that direction is found.
_SETTLED = 1e-6
_OUTSIDE = 1e-4  # the share of a contrast along such directions, beyond which it is not identified


class NoMaximum(Exception):
    """Not every client's sums came."""


class Declined(NoMaximum):
    """A site kept its sums back."""


class Unsettled(NoMaximum):
    """The steps ran out."""


class Inputs:
    """The directions in which weights change any row's outputs, from the Hessian at zero weights."""

    def __init__(self, hessian: Vector) -> None:
        # At a category's input, the share of rows that have it. Without an intercept, what rises with that.
        self.has_intercept = bool(hessian[0, 0])
        self.shares = hessian[0] / hessian[0, 0] if self.has_intercept else np.diag(hessian)
        self._scale = 1 / np.sqrt(np.where(np.diag(hessian) > 0, np.diag(hessian), 1.0))
        sizes, axes = np.linalg.eigh(hessian * np.outer(self._scale, self._scale))
        moves = sizes > _COLLINEAR
        self.whitening = self._scale[:, None] * axes[:, moves] / np.sqrt(sizes[moves])
        self._idle = axes[:, ~moves]

    def are_collinear(self, contrasts: Vector) -> np.ndarray:
        scaled = contrasts * self._scale
        return _lengths(scaled @ self._idle) >= _OUTSIDE * _lengths(scaled)


@dataclass(frozen=True, eq=False)
class Maximum:
    """A model at the likelihood's maximum, or near its limit. A contrast is a row of factors of weights."""

    model: Vector
    loss: float
    pearson: float | None  # of counts
    inputs: Inputs
    axes: Vector  # the Hessian is diagonal along these columns
    curvatures: Vector

    @classmethod
    def at(cls, model: Vector, sums: Derivatives, inputs: Inputs) -> "Maximum":
        curvatures, axes = np.linalg.eigh(inputs.whitening.T @ sums.hessian @ inputs.whitening)
        loss, *pearson = sums.loss.tolist()
        return cls(model, loss, next(iter(pearson), None), inputs, inputs.whitening @ axes, curvatures)

    @property
    def is_flat(self) -> np.ndarray:
        return self.curvatures < _SEPARATED

    def are_separated(self, contrasts: Vector) -> np.ndarray:
        along = contrasts @ self.axes
        return _lengths(along[:, self.is_flat]) > _OUTSIDE * _lengths(along)

    def errors(self, contrasts: Vector) -> Vector:
        """Standard errors, where the loss is the negative log-likelihood."""
        curved = ~self.is_flat
        return _lengths(contrasts @ self.axes[:, curved] / np.sqrt(self.curvatures[curved]))


def maximise(engine: Engine, start: Vector, scaling: Vector, most_steps: int, counted: bool) -> Maximum:
    """From a model near it. Weights that change no row's outputs stay as they are."""
    clients = np.flatnonzero(engine.roster.rows(ALL_ROWS))

    def ask(*models: Vector) -> list[Any]:
        replies = engine.ask([Hessian(model, clients) for model in models], counted=counted)
        for sums in replies:
            if sums.declined.any():
                raise Declined
            if len(sums.clients) < len(clients) or not np.isfinite(sums.hessian).all():
                raise NoMaximum
        return replies

    at_zero, sums = ask(np.zeros_like(start), start)
    inputs = Inputs(at_zero.hessian)
    point, length = Maximum.at(start, sums, inputs), 1.0
    for steps in range(most_steps + 1):
        gradient = sums.gradient @ point.axes
        # A gradient with no curvature is that of rows which are far on the wrong side.
        if np.linalg.norm(gradient / np.sqrt(np.where(point.is_flat, 1.0, point.curvatures))) < _SETTLED:
            return point
        if steps == most_steps:
            break
        step = -gradient / np.maximum(point.curvatures, _LEAST_CURVATURE)
        change = scaling @ (point.axes @ step).reshape(-1, len(scaling)).T
        trial = point.model.reshape(len(scaling), -1).copy()
        trial[:, -change.shape[1] :] += length * change
        (found,) = ask(trial.ravel())
        if found.loss[0] <= point.loss + 1e-12 * (1 + point.loss):
            point, sums, length = Maximum.at(trial.ravel(), found, inputs), found, min(4 * length, 1.0)
        else:
            length /= 4
    raise Unsettled


def _lengths(rows: Vector) -> Vector:
    return np.linalg.norm(rows, axis=1)

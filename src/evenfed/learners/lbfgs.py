"""L-BFGS on the server, for a convex loss with every client in every round.

It minimises (Σ p_k F_k^(q+1))^(1/(q+1)) + (l2 / 2) ‖weights‖². The root keeps the scale of a loss at any
q, so that one penalty and one tolerance serve all of them. Each round tries one point.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.engine.sampling import client_weights
from evenfed.errors import TrainingError
from evenfed.exchange import Gradient, Gradients, Indexes, Part, Request, SecondMoments, Vector

_PAIRS = 30
_PAIR_ENTRIES = 2**21  # fewer pairs are kept of a very large model
_SUFFICIENT_DECREASE = 1e-4
_PATIENCE = 3
_MOST_REJECTIONS = 8


@dataclass(frozen=True)
class Objective:
    """Which q-FFL problem to solve."""

    q: float = 0.0
    weighting: str = "size"
    l2: float = 0.0

    @property
    def is_plain(self) -> bool:
        """Whether all rows count alike, whatever q weighs."""
        return not self.q and self.weighting == "size"


class Preconditioner:
    """The inverse of the inputs' second moments: it undoes their scales and correlations."""

    def __init__(self, moments: SecondMoments, l2: float, hessian: float) -> None:
        side = len(moments.gram)
        gram = hessian * moments.gram / moments.rows
        ridge = 1e-6 * np.diag(gram) + 1e-9 + np.where(np.arange(side) > 0, l2, 0.0)
        scale = np.sqrt(np.diag(gram) + ridge)
        scales = np.outer(scale, scale)
        self._inverse = np.linalg.inv((gram + np.diag(ridge)) / scales) / scales
        self._diagonal = (hessian * moments.diagonal / moments.rows + l2 + 1e-9)[:, None]
        self.inputs = side + len(moments.diagonal)

    def __call__(self, gradient: Vector) -> Vector:
        matrix, side = gradient.reshape(self.inputs, -1), len(self._inverse)
        return np.concatenate([self._inverse @ matrix[:side], matrix[side:] / self._diagonal]).ravel()


class LBFGS(Learner):
    """A model on its way to the objective's minimum. It stops by itself, and `model` only ever improves."""

    saved: tuple[str, ...] = (
        "model", "done", "converged", "round", "trial", "value", "gradient",
        "answered", "losses", "steps", "changes", "decreases", "rejections",
    )  # fmt: skip
    sizes: Vector | None = None  # under a stratified loss, which clients report as a share of these

    def __init__(
        self,
        engine: Engine,
        objective: Objective,
        moments: SecondMoments,
        *,
        model: Vector | None = None,
        part: Part = "train",
        members: Indexes | None = None,
        intercept_l2: float = 0.0,
        tolerance: float = 1e-5,
        most_rounds: int = 500,
        stage: str | None = None,
    ) -> None:
        self.objective, self._part, self._stage = objective, part, stage
        self._tolerance, self._most_rounds = tolerance, most_rounds
        self._roster, self._rows = engine.roster, engine.roster.rows(part)
        self._sums_only = not engine.backend.aggregator.transparent
        clients = np.arange(len(self._rows)) if members is None else members
        self._clients = clients[self._rows[clients] > 0]
        self._precondition = Preconditioner(moments, objective.l2, engine.backend.loss.typical_hessian)
        self.model = self.trial = engine.initial() if model is None else model
        intercepts = len(self.model) // self._precondition.inputs
        self._penalty = np.where(np.arange(len(self.model)) < intercepts, intercept_l2, objective.l2)
        self._pairs = max(5, min(_PAIRS, _PAIR_ENTRIES // len(self.model)))
        self.round = self.rejections = 0
        self.done = self.converged = False
        self.value = np.inf
        self.gradient, self.losses, self.answered = np.empty(0), np.empty(0), np.empty(0, np.int64)
        self.steps: list[Vector] = []
        self.changes: list[Vector] = []
        self.decreases: list[float] = []
        if engine.backend.loss.stratified:
            self.sizes, self.saved = self._rows.astype(np.float64), (*self.saved, "sizes")

    def requests(self) -> list[Request]:
        q, uniform = self.objective.q, self.objective.weighting == "uniform"
        request = Gradient(self.trial, self._clients, q, uniform, self._part)
        if self._sums_only:
            last = (self.answered, self.losses) if len(self.losses) else (self._clients, np.ones(1))
            listed = {"losses": last[1]} | ({} if self.sizes is None else {"sizes": self.sizes[last[0]]})
            request.log_scale = float(request.log_weights(last[0], listed, self._roster).max())
        return [request]

    def receive(self, replies: list[Any], log: Log) -> None:
        gradients: Gradients = replies[0]
        self.round += 1
        if self.sizes is not None:
            self.sizes[gradients.clients] = gradients.sizes
        if len(gradients.clients):
            self._consider(gradients)
        if self._stage and np.isfinite(self.value):
            log.record(self._stage, train_loss=float(self.value))
        self.done = self.converged or self.round >= self._most_rounds
        if self.done:  # a finished learner is kept for its model alone
            self.steps, self.changes, self.losses, self.answered = [], [], np.empty(0), np.empty(0, np.int64)

    def _consider(self, gradients: Gradients) -> None:
        value, factor = self._root(self.trial, gradients.clients, gradients.losses)
        gradient = factor * gradients.gradient + self._penalty * self.trial
        finite = bool(np.isfinite(value) and np.isfinite(gradient).all())
        if np.array_equal(self.trial, self.model):
            if not finite:
                raise TrainingError(
                    "The loss is not finite at the start, so some values are too large to train on. "
                    "Leave standardisation on, or scale the data."
                )
            return self._accept(gradients, value, gradient)
        if not np.array_equal(gradients.clients, self.answered):
            return self._consider_other_clients(gradients, value, gradient, finite)
        step = self.trial - self.model
        slope = float(self.gradient @ step)
        if finite and value <= self.value + _SUFFICIENT_DECREASE * slope:
            self._remember(step, gradient - self.gradient)
            self.decreases = [*self.decreases[1 - _PATIENCE :], self.value - value]
            return self._accept(gradients, value, gradient)
        self.rejections += 1
        # Rounding hides any gain that is left, or the hinge's corner is here.
        self.converged = self.rejections >= _MOST_REJECTIONS or -slope < 1e-3 * self._tolerance * self.value
        parabola = -slope / (2 * (value - self.value - slope)) if finite else 0.0
        self.trial = self.model + min(max(parabola, 0.05), 0.5) * step
        return None

    def _consider_other_clients(
        self, gradients: Gradients, value: float, gradient: Vector, finite: bool
    ) -> None:
        """Sites came or went: compare on those in both rounds, and learn no curvature from the change."""
        both, here, there = np.intersect1d(gradients.clients, self.answered, return_indices=True)
        self.decreases = []
        if finite and len(both):
            now, _ = self._root(self.trial, both, gradients.losses[here])
            before, _ = self._root(self.model, both, self.losses[there])
            if now < before:
                return self._accept(gradients, value, gradient)
        self.trial = self.model
        return None

    def _root(self, model: Vector, clients: Indexes, losses: Vector) -> tuple[float, float]:
        """The objective, and the factor that turns the clients' mean gradient into that of its root."""
        q, top = self.objective.q, losses.max()
        tilted = self._weights(clients) * (losses / top) ** q
        root = (tilted @ losses / top) ** (1 / (q + 1))
        # Back to the loss of a row, which the penalty is set against.
        unit = 1.0 if self.sizes is None else self.sizes[clients].sum() / self._rows[clients].sum()
        return unit * top * root + 0.5 * (self._penalty * model) @ model, unit * tilted.sum() / root**q

    def _weights(self, clients: Indexes) -> Vector:
        """The p of each loss that these clients reported."""
        return client_weights(
            (self._rows if self.sizes is None else self.sizes)[clients], self.objective.weighting
        )

    def _remember(self, step: Vector, change: Vector) -> None:
        if step @ change > 1e-12 * self.value:
            self.steps = [*self.steps[1 - self._pairs :], step]
            self.changes = [*self.changes[1 - self._pairs :], change]

    def _accept(self, gradients: Gradients, value: float, gradient: Vector) -> None:
        self.model, self.value, self.gradient = self.trial, value, gradient
        self.answered, self.losses, self.rejections = gradients.clients, gradients.losses, 0
        step = self._direction()
        promised, enough = float(gradient @ step) / 2, self._tolerance * max(value, 1e-3)
        settled = len(self.decreases) == _PATIENCE and sum(self.decreases) < enough and promised < enough
        self.converged = bool(settled or promised < 1e-2 * enough)
        # No step can gain more than the whole objective, which tames the first ones.
        self.trial = self.model - step * (min(1.0, value / promised) if promised > 0 else 0.0)

    def _direction(self) -> Vector:
        """The two-loop recursion."""
        direction, pairs, shares = self.gradient.copy(), list(zip(self.steps, self.changes, strict=True)), []
        for step, change in reversed(pairs):
            shares.append(step @ direction / (step @ change))
            direction -= shares[-1] * change
        direction = self._precondition(direction)
        if pairs:
            step, change = pairs[-1]
            direction *= step @ change / (change @ self._precondition(change))
        for (step, change), share in zip(pairs, reversed(shares), strict=True):
            direction += (share - change @ direction / (step @ change)) * step
        return direction

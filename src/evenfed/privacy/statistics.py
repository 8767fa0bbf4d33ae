"""What one row adds to a release. A statistic only scales its vector: it is clipped where it is summed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from evenfed.exchange import Indexes, Vector
from evenfed.exchange.request import Setup
from evenfed.packing import message

COUNT_SHARE = 0.2  # of the squared length of `Means`


class Block(NamedTuple):
    """Some rows, as a schema's encoder gives them."""

    numbers: Vector  # from −1 to 1, and 0 where missing
    indicators: Vector  # 0 or 1: that each number is missing, and then each category's levels
    target: np.ndarray  # as the loss takes it
    answers: Vector  # a column for each class, or the target from −1 to 1
    given: Vector  # what the server says of each row's client


class Statistic(ABC):
    """A frozen dataclass. It raises no error that depends on what a row holds."""

    @abstractmethod
    def of(self, rows: Block, setup: Setup) -> Vector:
        """A vector for each row."""


@message
@dataclass(frozen=True)
class RowCounts(Statistic):
    """The row itself, and its answer."""

    def of(self, rows: Block, setup: Setup) -> Vector:
        return np.column_stack([np.ones(len(rows.target)), rows.answers]) / math.sqrt(2)


@message
@dataclass(frozen=True)
class Means(Statistic):
    """The row itself, and its cells, whose length is at most `bound`."""

    bound: float

    def of(self, rows: Block, setup: Setup) -> Vector:
        cells = np.hstack([rows.numbers, rows.indicators, rows.answers]) * math.sqrt(1 - COUNT_SHARE)
        return np.column_stack([np.full(len(cells), math.sqrt(COUNT_SHARE)), cells / self.bound])


@message
@dataclass(frozen=True, eq=False)
class Scaling:
    """Inputs that are centred and of like size, on which few steps go far. The intercept comes first."""

    centre: Vector  # of the numbers, and then of the indicators
    gain: Vector
    target_centre: float = 0.0
    target_spread: float = 1.0

    def inputs(self, rows: Block) -> Vector:
        inputs = np.hstack([rows.numbers, rows.indicators]) - self.centre
        count = rows.numbers.shape[1]
        inputs[:, :count] *= 1 - rows.indicators[:, :count]  # a missing number counts as the mean
        return np.column_stack([np.ones(len(inputs)), inputs * self.gain])

    def target(self, rows: Block, setup: Setup) -> np.ndarray:
        return rows.target if setup.classes else (rows.target - self.target_centre) / self.target_spread

    def unscaled(self, weights: Vector, numbers: int) -> Vector:
        """The weight matrix that gives the same predictions on the encoder's own inputs."""
        slopes = weights[1:] * self.gain[:, None]
        intercept = weights[0] - self.centre @ slopes
        slopes[numbers : 2 * numbers] += self.centre[:numbers, None] * slopes[:numbers]
        return np.vstack([intercept * self.target_spread + self.target_centre, slopes * self.target_spread])


@message
@dataclass(frozen=True, eq=False)
class Deviations(Statistic):
    """How far the numbers, and a target that is one, are from their means."""

    centred: Scaling
    bound: float

    def of(self, rows: Block, setup: Setup) -> Vector:
        numbers = self.centred.inputs(rows)[:, 1 : 1 + rows.numbers.shape[1]]
        cells = numbers if setup.classes else np.column_stack([numbers, self.centred.target(rows, setup)])
        return np.abs(cells) / self.bound


@dataclass(frozen=True, eq=False)
class OfModel(Statistic):
    scaling: Scaling
    weights: Vector  # (inputs, the loss's width)

    def outputs(self, inputs: Vector, setup: Setup) -> Vector:
        model: Any = setup.model
        return inputs @ self.weights.reshape(model.inputs, model.width)


@message
@dataclass(frozen=True, eq=False)
class RowGradients(OfModel):
    clip: float

    def of(self, rows: Block, setup: Setup) -> Vector:
        inputs = self.scaling.inputs(rows)
        slopes = setup.loss.gradient(self.outputs(inputs, setup), self.scaling.target(rows, setup))
        return (inputs[:, :, None] * (slopes / self.clip)[:, None]).reshape(len(inputs), -1)


@message
@dataclass(frozen=True, eq=False)
class Losses(OfModel):
    """Less the client's loss so far, so that the noise in its count of rows matters little."""

    cap: float

    def of(self, rows: Block, setup: Setup) -> Vector:
        outputs = self.outputs(self.scaling.inputs(rows), setup)
        losses = row_losses(outputs, self.scaling.target(rows, setup), setup)
        return (np.minimum(losses, self.cap)[:, None] - rows.given) / self.cap


@message
@dataclass(frozen=True, eq=False)
class Scores(OfModel):
    """A row's score v and that of its client's guess g, from 0 to 1: vg, v(1−g), (1−v)g and (1−v)(1−g)."""

    cap: float

    def of(self, rows: Block, setup: Setup) -> Vector:
        target = self.scaling.target(rows, setup)
        ours, guessed = (
            self._scores(outputs, target, setup)
            for outputs in (self.outputs(self.scaling.inputs(rows), setup), rows.given)
        )
        return np.column_stack([one * other for one in (ours, 1 - ours) for other in (guessed, 1 - guessed)])

    def _scores(self, outputs: Vector, target: np.ndarray, setup: Setup) -> Vector:
        if setup.metric == "accuracy":
            return (_by_class(outputs, setup).argmax(axis=1) == target).astype(np.float64)
        if setup.metric == "loss":
            return np.minimum(row_losses(outputs, target, setup) / self.cap, 1)
        errors = np.minimum(np.abs(outputs[:, 0] - target) / self.cap, 1)
        return errors**2 if setup.metric == "rmse" else errors


@message
@dataclass(frozen=True, eq=False)
class Recalls(OfModel):
    """For each class: whether the row is of it and was predicted so, or is of it and was not."""

    def of(self, rows: Block, setup: Setup) -> Vector:
        outputs = _by_class(self.outputs(self.scaling.inputs(rows), setup), setup)
        return _by_answer(rows, (outputs.argmax(axis=1) != rows.target).astype(np.int64), 2)


@message
@dataclass(frozen=True, eq=False)
class Ranks(OfModel):
    """For each of two classes, the bin of the row's log odds."""

    edges: Vector

    def of(self, rows: Block, setup: Setup) -> Vector:
        outputs = _by_class(self.outputs(self.scaling.inputs(rows), setup), setup)
        bins = ((outputs[:, 1] - outputs[:, 0])[:, None] > self.edges).sum(axis=1)
        return _by_answer(rows, bins, len(self.edges) + 1)


def is_plain(record: Any) -> bool:
    """Whether no field could be lined up with the rows, whose number an error would then give away."""

    def fits(value: Any, kind: Any, name: str) -> bool:
        if kind is Scaling:
            return isinstance(value, Scaling) and is_plain(value)
        if kind is float:
            return isinstance(value, float)
        return isinstance(value, np.ndarray) and value.ndim == 1 + (name == "weights")

    return all(fits(getattr(record, one.name), one.type, one.name) for one in fields(record))


def row_losses(outputs: Vector, target: np.ndarray, setup: Setup) -> Vector:
    return setup.loss.value(_by_class(outputs, setup), target)


def loss_cap(outputs: int) -> float:
    """Above most rows' loss: for two classes, that of a 7% chance."""
    return 2 + math.log(max(outputs, 2))


def _by_class(outputs: Vector, setup: Setup) -> Vector:
    """A column for each of the task's outputs, so that every class has its place."""
    outputs = np.hstack([-outputs, outputs]) if outputs.shape[1] < setup.task.outputs else outputs
    return outputs.reshape(len(outputs), setup.task.outputs)


def _by_answer(rows: Block, cells: Indexes, count: int) -> Vector:
    return (rows.answers[:, :, None] * (cells[:, None] == np.arange(count))[:, None]).reshape(len(cells), -1)

"""The one request of a run that protects clients: a sum of one clipped vector from each, with noise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.data.schema import Inputs
from evenfed.exchange import Indexes, Request, Roster, Train, Vector, Work
from evenfed.exchange.request import Setup
from evenfed.metrics.private_results import Unit
from evenfed.metrics.scoring import Rows
from evenfed.privacy.noise import clipped, noised, poisson_sample
from evenfed.privacy.statistics import Statistic
from evenfed.privacy.sums import clipped_sums, width_of

HISTOGRAM_SHARE = 0.8  # of the squared length of a `ScoreHistogram`; the rest is for guessing
_MOST_VALUES = 2**24  # of clients' vectors at a time


class ClientStatistic(ABC):
    """A frozen dataclass. A client's vector follows from its own rows alone."""

    @abstractmethod
    def width(self, backend: LocalBackend) -> int: ...

    @abstractmethod
    def of(self, backend: LocalBackend, clients: Indexes) -> Vector:
        """A row for each of these clients, which have training rows."""


class InOneProcess(Request):
    """It is never sent to sites."""

    __slots__ = ()

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        raise NotImplementedError

    def merge(self, replies: Mapping[int, Any], setup: Setup) -> Any:
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Untrained(InOneProcess):
    """The first model, which no row has a say in. It is asked for, so that a checkpoint keeps it."""

    def answer(self, backend: LocalBackend) -> Vector:
        return backend.model.initial()


@dataclass(slots=True, eq=False)
class ClientRelease(InOneProcess):
    """Each client is in it with chance `rate`. Who was stays secret, or sampling would protect nobody."""

    statistic: ClientStatistic
    noise: float
    rate: float = 1.0
    expected: int = 0  # clients, for the run's count of work

    def answer(self, backend: LocalBackend) -> Vector:
        rows, width = backend.roster.rows("train"), self.statistic.width(backend)
        clients = poisson_sample(len(rows), self.rate)
        clients, total = clients[rows[clients] > 0], np.zeros(width)
        step = max(_MOST_VALUES // width, 1)
        for start in range(0, len(clients), step):
            total += clipped(self.statistic.of(backend, clients[start : start + step])).sum(axis=0)
        return noised(total, self.noise)

    def client_updates(self, reply: Any, roster: Roster) -> int:
        return self.expected


@dataclass(frozen=True)
class Presence(ClientStatistic):
    def width(self, backend: LocalBackend) -> int:
        return 1

    def of(self, backend: LocalBackend, clients: Indexes) -> Vector:
        return np.ones((len(clients), 1))


@dataclass(frozen=True, eq=False)
class MeanOfRows(ClientStatistic):
    statistic: Statistic

    def width(self, backend: LocalBackend) -> int:
        return width_of(self.statistic, backend.data.encoder, backend, np.zeros((1, 0)))

    def of(self, backend: LocalBackend, clients: Indexes) -> Vector:
        sums = clipped_sums(
            self.statistic, backend.data, backend, clients, "train", np.zeros((len(clients), 0))
        )
        return sums / backend.roster.rows("train")[clients, None]


@dataclass(frozen=True, eq=False)
class Updates(ClientStatistic):
    """a · clip(update), then a, and whether the update is above the clip and the loss above `reference`.

    Here a = min(1, (loss / reference)^q). Clipping comes first, or it would erase that weight.
    """

    model: Vector
    work: Work
    round: int
    clip: float
    q: float
    reference: float

    @property
    def scales(self) -> Vector:
        """Of the four parts, whose squares add up to 1."""
        return np.sqrt([0.9, 0.04, 0.03, 0.03] if self.q else [0.97, 0, 0.03, 0])

    def width(self, backend: LocalBackend) -> int:
        return backend.model.trainable + 3

    def of(self, backend: LocalBackend, clients: Indexes) -> Vector:
        (reports,) = backend.answer([Train(self.model, clients, self.work, self.round)])
        updates, losses = reports.updates / self.clip, reports.losses.clip(0)
        weights = np.minimum(losses / self.reference, 1) ** self.q
        above = np.column_stack([np.vecdot(updates, updates) > 1, losses > self.reference])
        rest = np.column_stack([weights, 2.0 * above - 1]) * self.scales[1:]
        return np.hstack([clipped(updates) * (weights * self.scales[0])[:, None], rest])


@dataclass(frozen=True, eq=False)
class ScoreHistogram(ClientStatistic):
    """A client's score on its test rows, shared between the two nearest knots, and that of its own guess."""

    model: Vector
    unit: Unit
    knots: Vector  # evenly from 0 to 1

    def width(self, backend: LocalBackend) -> int:
        return len(self.knots) + 1

    def of(self, backend: LocalBackend, clients: Indexes) -> Vector:
        rows, data = backend.roster.rows("train"), backend.data
        own = np.zeros((len(rows), backend.task.outputs), np.float32)
        own[rows > 0] = backend.task.guesses(
            data.target[data.index("train")], Rows(np.append(0, rows[rows > 0].cumsum()))
        )
        tested, inputs = backend.roster.rows("test"), data.inputs
        outputs = np.zeros((tested.sum(), backend.task.outputs), np.float32)
        with backend.running():
            # One client at a time, since a module may mix a batch's rows.
            for client, end in zip(clients, tested.cumsum()[clients], strict=True):
                index = np.arange(*data.bounds[client, 2:])
                if len(index):
                    own_rows = Inputs(inputs.values[index], inputs.codes[index])
                    outputs[end - len(index) : end] = backend.model.outputs(self.model, own_rows)
            ours, guessed = (
                (backend.score(one, "test").scores[clients] / self.unit.largest).clip(0, 1)
                for one in (outputs, own.repeat(tested, axis=0))
            )
        shares = np.maximum(1 - np.abs(ours[:, None] - self.knots) * (len(self.knots) - 1), 0)
        guessed = (2 * guessed - 1) * math.sqrt(1 - HISTOGRAM_SHARE)
        return np.column_stack([shares * math.sqrt(HISTOGRAM_SHARE), guessed])

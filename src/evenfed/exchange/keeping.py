"""The request that has clients keep a model's outputs for their test rows. None of them leaves a site."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.exchange.aggregator import Encoding
from evenfed.exchange.alone import TrainAlone
from evenfed.exchange.request import Acknowledged, Request, Setup
from evenfed.exchange.roster import Indexes, Vector
from evenfed.packing import message
from evenfed.tasks.hazards import Baselines

PREDICTIONS, SAVED_MODEL = -1, -2  # in place of a fold's number
SHARED, PERSONAL, BASELINE, ALONE, GUESS = "shared", "personal", "baseline", "alone", "guess"


@dataclass(frozen=True, eq=False)
class Kept:
    """Some test rows, and what each model says of them. It is no message, so no server could read one."""

    clients: tuple[str, ...]
    counts: Indexes  # each client's rows, which are contiguous
    rows: Indexes  # their places in the source
    truth: np.ndarray
    unknown: tuple[str, ...]  # the target of each row whose class the model lacks
    task: dict[str, Any]  # that the outputs and the truth are of
    outputs: dict[str, np.ndarray]
    offsets: np.ndarray | None = None
    baselines: Baselines | None = None


@message
@dataclass(slots=True, eq=False)
class Keep(Acknowledged):
    """In one process the reply is what is `Kept`. A site stores that, and only says that it has."""

    number: int  # of the fold, PREDICTIONS or SAVED_MODEL
    model: Vector
    personal: bool
    guess: Vector
    against: Vector | None = None  # the baseline
    alone: TrainAlone | None = None

    def answer(self, backend: Any) -> Kept:
        return backend.keep(self)

    def encode(self, reply: Kept, setup: Setup, encoding: Encoding) -> bool:
        return True

    def merge(self, replies: Mapping[int, Any], setup: Setup) -> None:
        return None

    def suits(self, setup: Setup) -> bool:
        sound = isinstance(self.number, int) and self.guess.shape == (setup.task.outputs,)
        return sound and Request.suits(self, setup) and (self.alone is None or self.alone.suits(setup))

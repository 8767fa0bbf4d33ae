"""What the back ends that hold rows have in common: answering requests, and scoring."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from evenfed.backends.protocol import Model, Personal
from evenfed.data.keys import client_keys
from evenfed.data.prepared import Prepared
from evenfed.exchange import (
    Curvature,
    Evaluate,
    Gradient,
    Gradients,
    Moments,
    Part,
    Personalize,
    Reports,
    Request,
    Roster,
    ScoreModels,
    Train,
    Vector,
)
from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import Tally, tally

Outputs = NDArray[np.float32]


class LocalBackend(ABC):
    """Clients whose rows are in this process. A subclass supplies the arithmetic."""

    def __init__(self, data: Prepared, model: Model, metric: str, seed: int, threads: int | None) -> None:
        self.data = data
        self.model = model
        self.metric = metric
        self.task = data.encoder.task
        self.loss = self.task.loss(model.spec["name"])
        self.classes = len(self.task.classes or ())
        self.roster = Roster(data.clients, np.diff(data.bounds, axis=1))
        self.personal: Personal | None = None
        self.keys = client_keys(data.clients, seed)
        self.spans = {part: data.spans(part) for part in get_args(Part)}

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def take_faults(self) -> list[tuple[int, str]]:
        return []

    def close(self) -> None:  # noqa: B027 (most have nothing to stop)
        """Stop whatever the back end started."""

    @abstractmethod
    def train(self, request: Train) -> Reports: ...

    @abstractmethod
    def personalize(self, request: Personalize) -> list[Tally]: ...

    @abstractmethod
    def part_outputs(self, model: Vector, part: Part, personal: Personal | None) -> Outputs:
        """The outputs for the rows `data.index(part)`, in that order."""

    def row_losses(self, outputs: Outputs, target: np.ndarray) -> Vector:
        return self.loss.value(outputs.astype(np.float64), target)

    def gradient(self, request: Gradient) -> Gradients:
        raise NotImplementedError("only convex models report a gradient")

    def curvature(self, request: Curvature) -> Moments:
        raise NotImplementedError("only convex models report curvature")

    def evaluate(self, request: Evaluate) -> Tally:
        outputs = self.part_outputs(request.model, request.part, self.personal if request.personal else None)
        against = None if request.against is None else self.part_outputs(request.against, request.part, None)
        return self.score(outputs, request.part, against=against, detail=request.detail)

    def score_models(self, request: ScoreModels) -> Vector:
        tallies = (self.evaluate(Evaluate(model)) for model in request.models)
        return np.array([found.losses if request.by_loss else found.scores for found in tallies])

    def score(
        self, outputs: Outputs, part: Part, *, against: Outputs | None = None, detail: bool = False
    ) -> Tally:
        """Each client's figures from the outputs for the rows of `part`."""
        index = self.data.index(part)
        target = self.data.target[index]
        return tally(
            self.metric,
            self.data.truth[index],
            self._predictions(outputs, target),
            np.concatenate([[0], np.cumsum(self.roster.rows(part))]),
            classes=self.classes,
            against=None if against is None else self._predictions(against, target),
            detail=detail,
        )

    def _predictions(self, outputs: Outputs, target: np.ndarray) -> Predictions:
        return self.task.predictions(outputs, self.row_losses(outputs, target), self.metric)

    def _answer(self, request: Request) -> Any:
        match request:
            case Train():
                return self.train(request)
            case Gradient():
                return self.gradient(request)
            case Evaluate():
                return self.evaluate(request)
            case ScoreModels():
                return self.score_models(request)
            case Personalize():
                return self.personalize(request)
            case Curvature():
                return self.curvature(request)

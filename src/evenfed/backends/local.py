"""What the back ends that hold rows have in common: answering requests, and scoring."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.backends.protocol import Model, Personal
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
from evenfed.metrics.tallies import Predictions, Tally, tally

Outputs = NDArray[np.float32]


class LocalBackend(ABC):
    """Clients whose rows are in this process. A subclass supplies the arithmetic."""

    def __init__(self, data: Prepared, model: Model, metric: str, seed: int) -> None:
        self.data = data
        self.model = model
        self.metric = metric
        self.classes = len(data.encoder.classes or ())
        self.roster = Roster(data.clients, np.diff(data.bounds, axis=1))
        self.personal: Personal | None = None
        self.keys = data.client_keys(seed)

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

    @abstractmethod
    def row_losses(self, outputs: Outputs, target: np.ndarray) -> Vector:
        """Each row's loss. A target of -1 is a class that the model does not know."""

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
        losses = self.row_losses(outputs, target)
        if not self.classes:
            return Predictions(self.data.encoder.unscale(outputs[:, 0]), losses=losses)
        ranks = softmax(outputs) if self.metric == "auc" else None
        return Predictions(outputs.argmax(axis=1), probabilities=ranks, losses=losses)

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


def softmax(outputs: Outputs) -> Vector:
    """Probabilities from each row's class scores."""
    shares = np.exp(outputs.astype(np.float64) - outputs.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)

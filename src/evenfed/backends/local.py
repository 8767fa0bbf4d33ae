"""What the back ends that hold rows have in common: answering requests, and scoring."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, get_args
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from evenfed.backends.client_state import ClientState, nothing_kept
from evenfed.data.keys import client_keys
from evenfed.data.prepared import Prepared
from evenfed.data.schema import Inputs
from evenfed.exchange import ALL_ROWS, Appraise, Evaluate, Indexes, Part, Request, Roster, ScoreModels, Vector
from evenfed.exchange.backend import Backend, Round
from evenfed.exchange.keeping import ALONE, BASELINE, GUESS, PERSONAL, SHARED, Keep, Kept
from evenfed.exchange.model import Model, Personal
from evenfed.exchange.request import CohortRequest
from evenfed.exchange.training import Reset
from evenfed.metrics.counts import spreads
from evenfed.metrics.diagnostics import Appraisal
from evenfed.metrics.risk import risks, said_of
from evenfed.metrics.scoring import Predictions, Rows
from evenfed.metrics.tallies import Tally, tally
from evenfed.registry import CUSTOM
from evenfed.tasks.hazards import Baselines
from evenfed.tasks.losses import relative, softmax
from evenfed.tasks.task import with_offsets

Outputs = NDArray[np.float32]
_AS_IS = nullcontext()


class LocalBackend(Backend):
    """Clients whose rows are in this process. A subclass has the arithmetic of its family's requests."""

    def __init__(self, data: Prepared, model: Model, metric: str, seed: int, threads: int | None) -> None:
        super().__init__(Roster(data.clients, np.diff(data.bounds, axis=1)), model, data.encoder.task, metric)
        self.data, self.seed = data, seed
        self.personal = None
        self.keys = client_keys(data.clients, seed)
        self._edges = np.append(data.bounds[:, 0], len(data.target))
        self.spans = {part: data.spans(part) for part in get_args(Part)}

    @property
    def personal(self) -> Personal | None:
        return self.kept.all()

    @personal.setter
    def personal(self, models: Personal | None) -> None:
        self.kept = ClientState(models)

    def reset(self, request: Reset) -> None:
        self.personal = nothing_kept() if request.models else self.kept.without_controls()

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        with self.running():
            if self.aggregator.transparent:
                return [request.answer(self) for request in requests]
            return [self._summed_apart(request) for request in requests]

    def answer(self, requests: Sequence[Request]) -> list[Any]:
        """One client's replies, before they are encoded."""
        with self.running():
            return [request.answer(self) for request in requests]

    def carry(self, round_: Round) -> dict[int, list[Any]]:
        answers = {}
        for client in round_.clients:
            ((request, encoding),) = round_.orders(client, client)
            if client not in self._replies:  # a sum that is taken again must not train a personal model twice
                self._replies[client] = request.answer(self)
            answers[client] = [request.encode(self._replies[client], self, encoding)]
        faults = round_.screen(answers)
        self.faults += tuple(faults.items())
        return {client: own for client, own in answers.items() if client not in faults}

    def fingerprint(self) -> Any:
        encoder = replace(self.data.encoder, bounds=())  # which older checkpoints lack
        return super().fingerprint(), encoder.to_json(), crc32(self.data.origin.data)

    def running(self) -> AbstractContextManager[Any]:
        """Around any work on the rows."""
        return _AS_IS

    def part_outputs(self, model: Vector, part: Part, personal: Personal | None) -> Outputs:
        """The outputs for the rows `data.index(part)`, in that order."""
        index, inputs = self.data.index(part), self.data.inputs
        owners = None if personal is None else np.repeat(self.owners(personal), self.roster.rows(part))
        return self.model.outputs(model, Inputs(inputs.values[index], inputs.codes[index]), personal, owners)

    def owners(self, personal: Personal | None) -> Indexes:
        """Each client's index into the personal models, or -1."""
        places = np.full(len(self.keys), -1)
        if personal is not None:
            places[personal.clients] = np.arange(len(personal.clients))
        return places

    def row_losses(self, outputs: Outputs, target: np.ndarray) -> Vector:
        return self.loss.value(outputs.astype(np.float64), target)

    def row_scores(self, outputs: Outputs, truth: np.ndarray, losses: Vector) -> Vector:
        return self.model.row_scores(outputs, truth, losses)

    def evaluate(self, request: Evaluate) -> Tally:
        outputs = self.part_outputs(request.model, request.part, self.personal if request.personal else None)
        against = None if request.against is None else self.part_outputs(request.against, request.part, None)
        return self.score(outputs, request.part, against=against, detail=request.detail)

    def appraise(self, request: Appraise) -> Appraisal:
        outputs = self.part_outputs(request.model, "test", self.personal if request.personal else None)
        guesses = [
            self.score(one, "test", against=outputs, detail=True)
            for one in self.guesses(request.guess, request.model)
        ]
        rows, found = self._rows_of("test"), None
        if request.positive is not None:
            chances = softmax(outputs)[:, request.positive]
            happened = self.data.truth[self.data.index("test")] == request.positive
            found = risks(said_of(happened, chances, request.threshold, self.loss.gives_probabilities), rows)
        spread = None
        if self.task.has_exposure:
            index = self.data.index("test")
            spread = spreads(self.data.truth[index], self.predictions(outputs, index).values, rows)
        part = request.correlate_on
        if part != "test" or request.personal or not np.array_equal(request.against, request.model):
            outputs = self.part_outputs(request.against, part, None)
        trends = self.task.trends(outputs, self.data.target[self.data.index(part)], self._rows_of(part))
        return Appraisal(guesses, found, trends, self.roster.rows(part), spread)

    def guesses(self, overall: Vector, model: Vector) -> tuple[Outputs, Outputs]:
        """For the test rows: each client's guess from its own other rows, and the one guess for all."""
        owners, learned = self._rows_of("test").owners, self.roster.rows(ALL_ROWS)
        own = np.tile(overall.astype(np.float32), (len(learned), 1))
        if learned.any():
            filled = Rows(np.append(0, learned[learned > 0].cumsum()))
            own[learned > 0] = self.task.guesses(self.data.target[self.data.index(ALL_ROWS)], filled)
        return own[owners], np.tile(overall.astype(np.float32), (len(owners), 1))

    def keep(self, request: Keep) -> Kept:
        data, index = self.data, self.data.index("test")
        outputs = {
            SHARED: self.part_outputs(request.model, "test", None),
            GUESS: self.guesses(request.guess, request.model)[0],
        }
        if request.personal:
            outputs[PERSONAL] = self.part_outputs(request.model, "test", self.personal)
        if request.against is not None:
            outputs[BASELINE] = self.part_outputs(request.against, "test", None)
        if request.alone is not None:
            outputs[ALONE] = request.alone.outputs(self)
        rows, counts = data.source_rows()[index], self.roster.rows("test")
        about = data.truth[index], data.unknown, self.task.to_json()
        own = self.task.offsets(data.target[index]), self.baselines(request.model, request.personal)
        return Kept(data.clients, counts, rows, *about, outputs, *own)

    def kept_in_sight(self, request: Keep, folds: Sequence[Kept | None]) -> tuple[list[Kept], list[Kept]]:
        return [self.keep(request)], list(filter(None, folds))

    def baselines(self, model: Vector, personal: bool) -> Baselines | None:
        """Each client's baseline hazard, if the task has any. They hold event times, so no reply has them."""
        if not self.task.has_events:
            return None
        models = (None, self.personal) if personal and self.personal else (None,)
        outputs = np.hstack([self.part_outputs(model, ALL_ROWS, one) for one in models])
        return Baselines.of(self.data.truth[self.data.index(ALL_ROWS)], outputs, self._rows_of(ALL_ROWS))

    def score_models(self, request: ScoreModels) -> Vector:
        tallies = (self.evaluate(Evaluate(model)) for model in request.models)
        return np.array([found.losses if request.by_loss else found.scores for found in tallies])

    def score(
        self, outputs: Outputs, part: Part, *, against: Outputs | None = None, detail: bool = False
    ) -> Tally:
        """Each client's score and loss from the outputs for the rows of `part`."""
        index = self.data.index(part)
        return tally(
            self.metric,
            self.data.truth[index],
            self.predictions(outputs, index),
            self._rows_of(part).bounds,
            classes=self.classes,
            against=None if against is None else self.predictions(against, index),
            detail=detail,
        )

    def predictions(self, outputs: Outputs, index: Indexes) -> Predictions:
        """What the metric scores, from the outputs for the rows `index`."""
        target = self.data.target[index]
        losses = self.row_losses(outputs, target)
        if self.loss.stratified:
            losses = relative(losses, self.loss.null(target), Rows(index.searchsorted(self._edges)))
        outputs = with_offsets(outputs, self.task.offsets(target))
        said = self.task.predictions(outputs, losses, self.metric)
        if self.metric != CUSTOM:
            return said
        return replace(said, scores=self.row_scores(outputs, self.data.truth[index], losses))

    def _rows_of(self, part: Part) -> Rows:
        return Rows(np.append(0, self.roster.rows(part).cumsum()))

    def _summed_apart(self, request: Request) -> Any:
        """The way of real sites, for an aggregator that must see each client's term."""
        if not isinstance(request, CohortRequest):
            return request.answer(self)
        self._replies: dict[int, Any] = {}
        (merged,) = self.gather([request])
        self._replies = {}
        return merged

"""Requests, turned into calls of the kernels."""

from contextlib import closing
from dataclasses import replace
from typing import Self

import numpy as np

from evenfed.backends.compiled.alone import SecondModel, lone_outputs
from evenfed.backends.compiled.gradients import Weighting, smoothness_bound, sum_gradients
from evenfed.backends.compiled.model import LinearModel
from evenfed.backends.compiled.moments import second_moments
from evenfed.backends.compiled.personal_solver import HISTORY, VECTORS, Problem, solve_clients
from evenfed.backends.compiled.scoring import fill_mean_losses, fill_row_losses, score_spans
from evenfed.backends.compiled.sgd import Cohort, steps_of, train_clients
from evenfed.backends.compiled.simd import LANES
from evenfed.backends.compiled.subgroups import SubgroupBackend
from evenfed.backends.compiled.workspace import KINDS, PIECE_OF_WORK, WorkerPool, Workspace, cut, kernel_rows
from evenfed.backends.local import Outputs
from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import ALL_ROWS, LOSS_FLOOR, Indexes, Part, Personalize, ScoreModels, TrainAlone, Vector
from evenfed.exchange.model import Personal
from evenfed.exchange.training import (
    LEAST_SIZE,
    Curvature,
    Gradient,
    Gradients,
    Reports,
    SecondMoments,
    Train,
    Work,
)
from evenfed.metrics.tallies import Tally

_NO_STARTS = np.empty((0, 0), np.float32)
# With more levels than this, category weights stay shared: a copy for each client would fill the memory.
_MOST_PERSONAL_LEVELS = 200


class CompiledBackend(SubgroupBackend):
    """Linear models on rows in this process."""

    model: LinearModel
    _work: Work | None = None

    def __init__(
        self, data: Prepared, model: LinearModel, metric: str, seed: int, threads: int | None
    ) -> None:
        super().__init__(data, model, metric, seed, threads)
        numbers, codes, loss = data.inputs.values, data.inputs.codes, self.loss
        self._kind = KINDS.get(type(loss))
        rows = kernel_rows(loss, numbers, codes, data.target)
        self._longest = longest = int(self.roster.rows(ALL_ROWS).max())
        vectors = -(-model.width // LANES)
        self._row_cost = (model.numbers + 2 * codes.shape[1] + 25) * vectors
        self._matrix_cost = model.inputs * vectors
        self._known_sizes: dict[Part, Vector] = {}
        shape = model.inputs, model.width
        self._workers = WorkerPool(threads, lambda: Workspace(loss, rows, data.target, shape, longest))

    def close(self) -> None:
        self._workers.close()

    def train(self, request: Train) -> Reports:
        work, clients = request.work, request.clients
        corrections = self.kept.corrections(request, self.model.size) if work.corrected else _NO_STARTS
        reports = self._descend(request.model, clients, work, request.round, _NO_STARTS, corrections)
        if self.loss.stratified:
            shares = (self.roster.rows(work.part) / self._sizes(work.part))[clients]
            reports.losses = (reports.losses - LOSS_FLOOR) * shares + LOSS_FLOOR
        if work.corrected:
            self.kept.keep_controls(request, reports, corrections, self.roster.rows(work.part)[clients])
        if work.report_accuracy:
            reports.accuracies = self._accuracies(request.model, clients, work.part)
        if work.personal_pull is not None:
            self._train_personal(request, replace(work, pull=work.personal_pull))
        return reports

    def gradient(self, request: Gradient) -> Gradients:
        clients, q = request.clients, float(request.q)
        spans, losses = self.spans[request.part][clients], np.empty(len(clients))
        weighting, sizes = Weighting(q, request.uniform), self._sizes(request.part)[clients]

        def job(workspace: Workspace, piece: slice) -> tuple[float, Vector]:
            summed = np.zeros(self.model.size)
            rows = spans[piece], sizes[piece]
            unit = workspace.run(sum_gradients, request.model, *rows, weighting, losses[piece], summed)
            return unit, summed

        counts = spans[:, 1] - spans[:, 0]
        sums = self._workers.map(job, cut(counts * (self._row_cost if self._matrix_cost < 10_000 else 1)))
        listed = {"losses": losses} | ({"sizes": sizes} if self.loss.stratified else {})
        log_weights = request.log_weights(clients, listed, self.roster)
        top = log_weights.max()
        mass = np.exp(log_weights - top).sum()
        parts = (summed * (np.exp(unit - top) / mass) for unit, summed in sums)
        return Gradients(clients, losses, sum(parts, np.zeros(self.model.size)), listed.get("sizes"))

    def curvature(self, request: Curvature) -> SecondMoments:
        numbers, codes = self.data.inputs.values, self.data.inputs.codes
        spans, batch, smoothness = self.spans["train"][request.clients], request.batch_size, 0.0
        if batch is not None:
            room = np.empty((2, numbers.shape[1]))
            smoothness = smoothness_bound(numbers, codes.shape[1], spans, batch, *room)
        bounds = np.full(len(spans), smoothness * self.loss.max_hessian)  # the largest bounds them all
        return SecondMoments(request.clients, bounds, *second_moments(self.data, spans))

    def score_models(self, request: ScoreModels) -> Vector:
        if not request.by_loss or self.loss.stratified:
            return super().score_models(request)
        models, spans = request.models, self.spans["validation"]
        losses = np.empty((len(models), len(spans)))

        def job(workspace: Workspace, piece: slice) -> None:
            workspace.run(fill_mean_losses, models[piece], spans, losses[piece])

        self._workers.map(job, cut(np.full(len(models), np.diff(spans).sum() * self._row_cost)))
        return losses

    def personalize(self, request: Personalize) -> list[Tally]:
        if request.panel is not None:
            with closing(self._of_panel(request.panel)) as panel:
                return panel.personalize(replace(request, panel=None))
        model, work = request.model, request.work
        clients = np.flatnonzero(self.roster.rows(request.part))
        personal, anchor = self._unfitted(model, request.anchor, clients, by_solver=work is None)
        against = None if request.whole else self.part_outputs(model, request.score_on, None)
        tallies, epochs_done = [], 0
        for strength in request.strengths:
            if work is None:
                self._solve(personal, anchor, float(strength), request.part)
            else:
                more = replace(work, epochs=int(strength) - epochs_done, part=request.part)
                updates = self._descend(model, clients, more, epochs_done, personal.values).updates
                personal.values[:], epochs_done = model.astype(np.float32) - updates, int(strength)
            outputs = self.part_outputs(model, request.score_on, personal)
            tallies.append(self.score(outputs, request.score_on, against=against, detail=request.detail))
        if request.keep:
            self.personal = personal
        return tallies

    def outputs_alone(self, request: TrainAlone, second: SecondModel | None = None) -> Outputs:
        """For the test rows."""
        return lone_outputs(self, request, self._workers, self._row_cost, second)

    def part_outputs(self, model: Vector, part: Part, personal: Personal | None) -> Outputs:
        return self._span_outputs(model, self.spans[part], self.owners(personal), personal)

    def row_losses(self, outputs: Outputs, target: np.ndarray) -> Vector:
        if self._kind is None:
            return super().row_losses(outputs, target)
        losses = np.empty(len(outputs))
        fill_row_losses(self._kind, outputs.astype(np.float32, copy=False), target.astype(np.float32), losses)
        return losses

    def _sizes(self, part: Part) -> Vector:
        """What each client's summed loss is divided by: its rows, or its null loss if that is stratified."""
        if part not in self._known_sizes:
            rows = self._rows_of(part)
            sizes = np.maximum(rows.counts, 1.0)
            if self.loss.stratified:
                sizes = np.maximum(
                    rows.sums(self.loss.null(self.data.target[self.data.index(part)])), LEAST_SIZE
                )
            self._known_sizes[part] = sizes
        return self._known_sizes[part]

    def _unfitted(
        self, model: Vector, share: float, clients: Indexes, by_solver: bool
    ) -> tuple[Personal, Vector]:
        """Personal models that start at their anchor, and that anchor."""
        brief = by_solver and self.data.encoder.levels > _MOST_PERSONAL_LEVELS
        entries = np.arange((1 + self.model.numbers) * self.model.width if brief else self.model.size)
        anchor = model.copy()
        anchor[entries] *= share
        return Personal(
            entries, clients, np.tile(anchor[entries].astype(np.float32), (len(clients), 1))
        ), anchor

    def _of_panel(self, clients: Indexes) -> Self:
        """Some clients, on the same rows."""
        names = tuple(self.roster.names[client] for client in clients)
        data = replace(self.data, clients=names, bounds=self.data.bounds[clients])
        return type(self)(data, self.model, self.metric, self.seed, self._workers.threads)

    def _descend(
        self,
        model: Vector,
        clients: Indexes,
        work: Work,
        round_: int,
        starts: np.ndarray,
        corrections: np.ndarray = _NO_STARTS,
    ) -> Reports:
        losses, updates = np.empty(len(clients)), np.empty((len(clients), self.model.size))
        spans, row_cost = self.spans[work.part], self._row_cost * work.epochs
        if work is not self._work:  # a run repeats one, and a light round feels a microsecond
            self._work, self._steps = work, steps_of(work)

        def job(workspace: Workspace, piece: slice) -> None:
            cohort = Cohort(clients[piece], spans, self.keys, round_, starts[piece], corrections[piece])
            workspace.run(train_clients, self._steps, cohort, model, losses[piece], updates[piece])

        if len(clients) * (self._longest * row_cost + self._matrix_cost) < 2 * PIECE_OF_WORK:
            cohort = Cohort(clients, spans, self.keys, round_, starts, corrections)
            self._workers.workspaces[0].run(train_clients, self._steps, cohort, model, losses, updates)
        else:
            counts = spans[clients, 1] - spans[clients, 0]
            self._workers.map(job, cut(counts * row_cost + self._matrix_cost))
        return Reports(clients, losses, updates)

    def _train_personal(self, request: Train, work: Work) -> None:
        shared, clients = request.model.astype(np.float32), request.clients
        starts = self.kept.models(clients, shared)
        updates = self._descend(request.model, clients, work, request.round, starts).updates
        self.kept.keep_models(clients, shared - updates)

    def _solve(self, personal: Personal, model: Vector, proximal: float, part: Part) -> None:
        spans, entries = self.spans[part][personal.clients], len(personal.entries)
        weights = self.row_weights(self.grouping.linear_weights if self.grouping else None)

        def job(workspace: Workspace, piece: slice) -> None:
            room = np.zeros((VECTORS, entries), np.float32), np.zeros((2, HISTORY))
            problem = Problem(np.arange(entries // self.model.width), proximal, *room, weights)
            workspace.run(solve_clients, problem, model, spans[piece], personal.values[piece])

        self._workers.map(job, cut((spans[:, 1] - spans[:, 0]) * (20 * self._row_cost)))

    def _accuracies(self, model: Vector, clients: Indexes, part: Part) -> Vector:
        spans = self.spans[part][clients]
        counts = spans[:, 1] - spans[:, 0]
        rows = rows_in(spans)
        predicted = self._span_outputs(model, spans, np.full(len(clients), -1), None).argmax(axis=1)
        places = np.repeat(np.arange(len(clients)), counts)
        return np.bincount(places, predicted == self.data.target[rows], len(clients)) / np.maximum(counts, 1)

    def _span_outputs(
        self, model: Vector, spans: Indexes, owners: Indexes, personal: Personal | None
    ) -> Outputs:
        inputs, counts = self.data.inputs, spans[:, 1] - spans[:, 0]
        edges = np.concatenate([[0], np.cumsum(counts)])
        out = np.empty((edges[-1], self.model.width), np.float32)

        def job(workspace: Workspace, piece: slice) -> None:
            rows = out[edges[piece.start] : edges[piece.stop]]
            whose = self.model.owners(owners[piece], personal)
            score_spans(inputs.values, inputs.codes, workspace.buffers, model, spans[piece], whose, rows)

        self._workers.map(job, cut(counts * (self._row_cost // 3)))
        return self.model.by_class(out)

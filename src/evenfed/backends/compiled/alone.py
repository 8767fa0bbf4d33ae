"""Clients that train alone: each has its own classes, linear model and mix of models."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from evenfed.backends.alone.choice import can_choose, choose_rung
from evenfed.backends.alone.rows import Array, LoneRows, runs
from evenfed.backends.alone.scaling import own_numbers
from evenfed.backends.compiled.personal_solver import HISTORY, VECTORS, Problem, solve_clients
from evenfed.backends.compiled.scoring import Owners, score_spans
from evenfed.backends.compiled.workspace import WorkerPool, Workspace, cut, kernel_rows
from evenfed.backends.local import LocalBackend
from evenfed.data.parts import TEST, VALIDATION
from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import ALL_ROWS, Indexes, TrainAlone, Vector

_SHARES = np.linspace(0, 1, 5, dtype=np.float32)  # of a second model in a blend
_NONE, _HALF = 0, 2  # places among them
_PENALTY_WIDTH, _SHARE_WIDTH = 1.0, 3.0  # of the priors, in rungs
_FEWEST_ROWS_FOR_TWO = 20  # linear models

# A tuned model: its outputs for the validation rows, and a refit that gives marked clients' for test rows.
Tuned = tuple[Array, Callable[[Array], Array]]
SecondModel = Callable[["LoneClients"], Tuned | None]


def lone_outputs(
    backend: LocalBackend, request: TrainAlone, pool: WorkerPool, row_cost: int, second: SecondModel | None
) -> Array:
    """For the test rows. A client with nothing to learn from keeps the untrained model."""
    rows, counts = backend.roster.rows(ALL_ROWS), backend.roster.rows("test")
    spans = np.column_stack([np.cumsum(counts) - counts, np.cumsum(counts)])
    outputs = np.zeros((counts.sum(), backend.task.outputs), np.float32 if backend.classes else np.float64)
    # A piece takes many steps in Python, so it must be far heavier than one call of a kernel.
    pieces = [
        (clients[piece], None if classes is None else classes[piece])
        for clients, classes in _by_own_classes(backend.data, np.flatnonzero(rows))
        for piece in cut(rows[clients] * row_cost)
    ]

    def job(_: object, place: slice) -> None:
        for clients, classes in pieces[place]:
            outputs[rows_in(spans[clients])] = LoneClients(
                backend, request, clients, classes
            ).outputs_of_test(second)

    pool.map(job, [slice(place, place + 1) for place in range(len(pieces))])
    return outputs


def _by_own_classes(data: Prepared, clients: Indexes) -> Iterator[tuple[Indexes, Array | None]]:
    """Groups of clients that can learn equally many classes, with each one's list of them."""
    if (classes := data.encoder.task.classes) is None:
        yield clients, None
        return
    spans = data.spans(ALL_ROWS)[clients]
    held = np.zeros((len(clients), len(classes)), bool)
    held[np.repeat(np.arange(len(clients)), spans[:, 1] - spans[:, 0]), data.target[rows_in(spans)]] = True
    counts = held.sum(axis=1)
    for count in np.unique(counts):
        yield clients[counts == count], np.nonzero(held[counts == count])[1].reshape(-1, count)


class LoneClients:
    """Clients with equally many outputs, each of which tunes and fits by itself. One thread works on them."""

    def __init__(
        self, backend: LocalBackend, request: TrainAlone, clients: Indexes, classes: Array | None
    ) -> None:
        self.backend, self.request, self._classes = backend, request, classes
        self.rows = rows = LoneRows(backend.data, clients)
        self.outputs = backend.task.outputs if classes is None else classes.shape[1]
        self.target = rows.target
        if classes is not None:
            places = np.zeros((len(clients), backend.classes), rows.target.dtype)
            np.put_along_axis(places, classes, np.arange(self.outputs), axis=1)
            self.target = places[rows.owners, rows.target]
        self.fitted = VALIDATION if request.part == "train" else TEST  # the bound of the final fit's rows
        self.choosing = can_choose(rows.counts, classes is not None)
        self._validation_target = self.target[rows.parts == VALIDATION]
        (self.numbers, self._spreads), self.codes = own_numbers(rows), rows.codes()

    def outputs_of_test(self, second: SecondModel | None) -> Array:
        """Of each client's choice, as the task's outputs."""
        rows = self.rows
        if self._classes is not None and self.outputs == 1:
            return self._among_all_classes(np.zeros((rows.counts[:, TEST].sum(), 1), np.float32))
        tuned, has_rows = (
            self._linear(self.numbers),
            rows.counts[:, :TEST].sum(axis=1) >= _FEWEST_ROWS_FOR_TWO,
        )
        if self._spreads.shape[1] > 1 and has_rows.any():
            tuned = self._blend(tuned, self._linear(self._in_one_unit()), _HALF, has_rows)
        if second and (grown := second(self)):
            tuned = self._blend(tuned, grown, _NONE, np.isfinite(self._losses(grown[0])))
        outputs = tuned[1](np.ones(len(rows.counts), bool))
        return rows.in_shared_units(outputs) if self._classes is None else self._among_all_classes(outputs)

    def _losses(self, outputs: Array) -> Vector:
        """Each client's mean over its validation rows, if it has enough."""
        losses = self.backend.row_losses(outputs, self._validation_target)
        return np.where(self.choosing, runs(self.rows.counts[:, VALIDATION]).means(losses), np.nan)

    def _in_one_unit(self) -> Array:
        """Where columns share a unit, as pixels do, standardising each would magnify those that are noise."""
        squares, numbers = self._spreads**2, self.numbers.copy()
        usual = squares.sum(axis=1, keepdims=True) / np.maximum((squares > 0).sum(axis=1, keepdims=True), 1)
        factors = np.sqrt(squares / np.where(usual > 0, usual, 1)).astype(np.float32)
        numbers[:, : squares.shape[1]] *= factors[self.rows.owners]
        return numbers

    def _linear(self, numbers: Array) -> Tuned:
        rows, request, loss = self.rows, self.request, self.backend.loss
        width, clients = loss.width(self.outputs), np.arange(len(rows.counts))
        inputs = 1 + numbers.shape[1] + int(self.codes.max(initial=-1)) + 1
        arrays = kernel_rows(loss, numbers, self.codes, self.target)
        workspace = Workspace(loss, arrays, self.target, (inputs, width), int(rows.counts.sum(axis=1).max()))
        origin, models = np.zeros(inputs * width), np.zeros((len(clients), inputs * width), np.float32)
        room: Any = np.zeros((VECTORS, len(origin)), np.float32), np.zeros((2, HISTORY))

        def solve(which: Array, penalty: float, bound: int) -> None:
            spans = np.ascontiguousarray(rows.bounds[:, [0, bound]] * which[:, None])  # others' are empty
            workspace.run(
                solve_clients,
                Problem(np.arange(inputs), penalty * loss.typical_hessian * loss.usual_penalty, *room),
                origin,
                spans,
                models,
            )

        def score(part: int) -> Array:
            out = np.empty((rows.counts[:, part].sum(), width), np.float32)
            spans, owners = rows.bounds[:, part : part + 2].copy(), Owners(clients, np.arange(inputs), models)
            score_spans(numbers, self.codes, workspace.buffers, origin, spans, owners, out)
            return out if width == self.outputs else np.hstack([-out, out])

        def refit(which: Array) -> Array:
            models[:] = 0
            for rung, penalty in enumerate(request.strengths):
                solve(which & (rungs == rung), penalty, self.fitted)
            return score(TEST)

        tried = []
        for penalty in request.strengths:
            solve(self.choosing, penalty, VALIDATION)
            tried.append(score(VALIDATION))
        losses = [self._losses(one) for one in tried]
        rungs = choose_rung(losses, rows.counts, request.usual, _PENALTY_WIDTH)
        by_row = np.repeat(rungs, rows.counts[:, VALIDATION])
        return np.array(tried)[by_row, np.arange(len(by_row))], refit

    def _blend(self, first: Tuned, second: Tuned, usual: int, open_to: Array) -> Tuned:
        counts = self.rows.counts

        def mixed(shares: Array, part: int, one: Array, other: Array) -> Array:
            by_row = np.repeat(shares, counts[:, part])[:, None]
            return np.where(by_row > 0, (1 - by_row) * one + by_row * other, one)

        losses = [self._losses((1 - share) * first[0] + share * second[0]) for share in _SHARES]
        shares = _SHARES[choose_rung(losses, counts, usual, _SHARE_WIDTH) * open_to]

        def refit(which: Array) -> Array:
            return mixed(shares, TEST, first[1](which & (shares < 1)), second[1](which & (shares > 0)))

        return mixed(shares, VALIDATION, first[0], second[0]), refit

    def _among_all_classes(self, outputs: Array) -> Array:
        """Together, the classes that a client never saw are as many times less likely as it has rows."""
        assert self._classes is not None
        counts = self.rows.counts
        owners = np.repeat(np.arange(len(counts)), counts[:, TEST])
        odds = (1 + counts[:, :TEST].sum(axis=1)) * max(self.backend.classes - self.outputs, 1)
        unseen = outputs.min(axis=1) - np.log(odds, dtype=np.float32)[owners]
        widened = np.repeat(unseen[:, None], self.backend.classes, axis=1)
        np.put_along_axis(widened, self._classes[owners], outputs, axis=1)
        return widened

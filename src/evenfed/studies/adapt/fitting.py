"""Nested cross-validation of each client's personal model, and then a fit on all of its rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from evenfed.backends.local import LocalBackend, Outputs
from evenfed.data.prepared import Prepared
from evenfed.exchange import Indexes, Vector
from evenfed.exchange.model import Personal
from evenfed.families.family import family_of
from evenfed.metrics.scoring import Rows
from evenfed.progress import Progress
from evenfed.runs.run import Run
from evenfed.studies.adapt.candidates import Candidate, candidates_for
from evenfed.studies.adapt.choice import SHARED, choose
from evenfed.studies.adapt.folds import FOLDS, Split, as_clients, batches, deal, splits
from evenfed.studies.adapt.merging import join_personal


@dataclass(frozen=True)
class HeldOut:
    """For each row, what came of its client's other folds. Those made the choice as well as the fit."""

    outputs: Outputs
    shared: Outputs
    guesses: Outputs
    under_choice: Outputs  # of the settings that all rows chose, which may only tell how noisy a gain is


class Adaptation:
    """All rows of `data` are test rows. Those with equal `groups` stay in one fold."""

    def __init__(
        self, run: Run, data: Prepared, groups: Indexes, seed: int, threads: int | None, progress: Progress
    ) -> None:
        self.run, self.data, self.groups = run, data, groups
        self.candidates, self.usual = candidates_for(run)
        self.rows = [np.arange(*span) for span in data.spans("test")]
        self._folds = np.concatenate([deal(groups[rows], seed) for rows in self.rows])
        self._seed, self._threads, self._progress = seed, threads, progress
        self._backend_class = family_of(run._stored.spec).backend_class(progress)

    def cross_validate(self) -> tuple[list[int], HeldOut]:
        """Each client's choice by all of its rows, and how choosing so does on rows that had no say."""
        count, task, folds = len(self.data.target), self.data.encoder.task, self._folds
        # A row's loss without its own fold, and without each other fold too.
        losses = np.empty((len(self.candidates), FOLDS, count))
        outputs = np.empty((len(self.candidates), count, task.outputs), np.float32)
        guesses = np.empty_like(outputs[SHARED])
        self._progress.begin("Cross-validating", len(self.rows) * FOLDS * (FOLDS + 1) // 2)
        for batch in batches(one for rows in self.rows for one in splits(rows, folds[rows])):
            held = np.concatenate([one.held_out for one in batch])
            sizes = [len(one.held_out) for one in batch]
            other = np.repeat([one.left_out[0] + one.left_out[-1] for one in batch], sizes) - folds[held]
            is_outer = other == folds[held]
            with self._backend(batch) as backend:
                for place, candidate in enumerate(self.candidates):
                    personal = _fit(backend, candidate)
                    found = backend.part_outputs(self.run._vector, "validation", personal)
                    losses[place, other, held] = backend.row_losses(found, self.data.target[held])
                    outputs[place, held[is_outer]] = found[is_outer]
            for one in (one for one in batch if len(one.left_out) == 1):
                guesses[one.held_out] = self._guess(one.fitted)
            self._progress.advance(len(batch))

        every, picked = np.arange(count), np.empty(count, np.int64)
        for rows in self.rows:
            for fold in range(FOLDS):
                rest = rows[folds[rows] != fold]
                picked[rows[folds[rows] == fold]] = self._choose(losses[:, fold, rest], rest)
        own = losses[:, folds, every]
        chosen = [self._choose(own[:, rows], rows) for rows in self.rows]
        if not any(chosen):  # then what is handed over is the shared model, which has seen no row
            picked[:] = SHARED
        final = np.repeat(chosen, list(map(len, self.rows)))
        return chosen, HeldOut(outputs[picked, every], outputs[SHARED], guesses, outputs[final, every])

    def fit(self, chosen: Sequence[int]) -> Personal | None:
        self._progress.begin("Fitting at each client")
        parts = []
        for place in sorted(set(chosen) - {SHARED}):
            clients = np.flatnonzero(np.equal(chosen, place))
            with self._backend([Split((), self.rows[one], self.rows[one][:1]) for one in clients]) as backend:
                personal = _fit(backend, self.candidates[place])
            assert personal is not None
            parts.append(replace(personal, clients=clients))
        return join_personal(parts, self.run._layout, self.run._vector)

    def has_one_class(self, rows: Indexes) -> bool:
        return bool(self.data.encoder.task.classes) and not np.ptp(self.data.target[rows])

    def _choose(self, losses: Vector, rows: Indexes) -> int:
        """On rows of one class, a model that always answers that class would win."""
        return SHARED if self.has_one_class(rows) else choose(losses, self.groups[rows], self.usual)

    def _guess(self, rows: Indexes) -> np.ndarray:
        return self.data.encoder.task.guesses(self.data.target[rows], Rows(np.array([0, len(rows)])))

    @contextmanager
    def _backend(self, batch: Sequence[Split]) -> Iterator[LocalBackend]:
        data, metric = as_clients(self.data, batch), self.run.summary["metric"]
        with closing(self._backend_class(data, self.run._layout, metric, self._seed, self._threads)) as one:
            yield one


def _fit(backend: LocalBackend, candidate: Candidate) -> Personal | None:
    if candidate.request is None:
        return None
    backend.answer([candidate.request])
    return backend.personal

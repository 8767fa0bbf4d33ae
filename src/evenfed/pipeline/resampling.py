"""The same clients under other splits than the run's own: a fold's, or with every row a test row."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.backends.out_of_fold import OutOfFold
from evenfed.data.checks.cells import new_cell_warnings
from evenfed.data.checks.unseen import unseen_warnings
from evenfed.data.federation import Federation
from evenfed.data.holdout import held_out, without_clients
from evenfed.data.lazy import fixed_torch_seed
from evenfed.data.parts import ALL_TESTED, TEST, Fold, fold_of
from evenfed.data.prepare import arrange
from evenfed.data.split import assign_folds
from evenfed.errors import InputError
from evenfed.exchange.keeping import Kept
from evenfed.families.family import family_of
from evenfed.options import DataOptions, TrainOptions
from evenfed.options.fields import flag
from evenfed.options.validation import BY_CLIENT
from evenfed.pipeline.clients import Clients, local_clients, mask_sums
from evenfed.progress import QUIET, Progress
from evenfed.training.fit import needs_validation

AMONG_UNSEEN = "Among the clients that never trained: "
Opened = AbstractContextManager[Clients]


class Resampler(ABC):
    """In this process, or at sites. `unseen` are the clients that never train."""

    unseen: tuple[str, ...] = ()

    @abstractmethod
    def fold(self, number: int | None, without: Collection[str] = ()) -> Opened:
        """Clients that test one fold of their rows, or none, with an encoder from the other rows."""

    @abstractmethod
    def tested(self, trained: Clients, names: Sequence[str]) -> Opened:
        """These clients with only test rows, under the encoder of `trained`."""

    @abstractmethod
    def out_of_fold(self, tested: Clients, kept: Sequence[Kept | None], unseen: bool) -> Clients:
        """Those, answering from what they have kept."""

    def predictions(self, kept: Sequence[Kept | None]) -> list[Kept]:
        """What clients have kept for predictions.csv, as far as this process may see it."""
        return list(filter(None, kept))


def check_validation(reading: DataOptions, options: TrainOptions) -> None:
    for name, remedy in (("split", "Leave one out"), ("split_column", "Give that column to --drop instead")):
        if options.folds and name in reading.given():
            raise InputError(f"--folds tests every row, so it takes the place of {flag(name)}. {remedy}.")
    if options.folds == BY_CLIENT and options.secure:
        raise InputError(
            "--folds clients would undo --secure: sums with and without a site differ by that site's own. "
            "Use --holdout-clients or --folds 5."
        )


class LocalResampler(Resampler):
    """`rows` are those that the saved model is fitted on."""

    def __init__(self, federation: Federation, options: TrainOptions) -> None:
        if options.save_predictions and federation.learning_task.needs_own_loss:
            raise InputError("--save-predictions writes one value for each row. Use run.predict for these.")
        self.everyone, self.options = federation, options
        self._clients_of = partial(local_clients, options=options, need_validation=needs_validation(options))
        seed = federation._split_seed(options.seed)
        self.unseen = held_out(options.holdout_clients, federation.clients, seed)
        self.rows = without_clients(federation, self.unseen)
        if fold := fold_of(options.folds):
            warnings = self.rows.warnings
            if federation.parts is not None or federation.split:
                warnings += (f"--folds replaces the split that {federation.source} came with.",)
            self.rows = replace(self.rows, warnings=warnings)._in(fold)
            _check_folds(self.rows, fold, options.seed)

    def open(self, usual: str | None, progress: Progress, scale_target: bool = False) -> Opened:
        """The clients of the saved model. The arguments are `local_clients`'s, and hold for the folds too."""
        self._clients_of = partial(self._clients_of, usual=usual, scale_target=scale_target)
        return self._opened(self.rows, progress, checked=True)

    def fold(self, number: int | None, without: Collection[str] = ()) -> Opened:
        rows = replace(without_clients(self.rows, without), fold=fold_of(self.options.folds, number))
        return self._opened(rows, _SILENT, checked=False)

    @contextmanager
    def tested(self, trained: Clients, names: Sequence[str]) -> Iterator[Clients]:
        rows = self.rows if tuple(names) == self.rows.clients else self.everyone.subset(names)
        rows, backend = replace(rows, warnings=())._in(ALL_TESTED), trained.backend
        with fixed_torch_seed():
            data = arrange(rows, np.full(len(rows.owners), TEST, np.int8), trained.encoder)
        warnings = list(data.warnings)
        if tuple(names) == self.unseen:
            odd = [
                *unseen_warnings(rows, data.encoder),
                *new_cell_warnings(rows.features, data.encoder, rows._place),
            ]
            warnings = [AMONG_UNSEEN + text for text in (*warnings, *odd)]
        kind = family_of(backend.model.spec).backend_class(QUIET)
        with closing(
            kind(data, backend.model, backend.metric, self.options.seed, self.options.threads)
        ) as own:
            yield replace(trained, backend=own, warnings=tuple(warnings))

    def out_of_fold(self, tested: Clients, kept: Sequence[Kept | None], unseen: bool) -> Clients:
        assert isinstance(tested.backend, LocalBackend)
        return replace(tested, backend=OutOfFold(tested.backend, list(filter(None, kept)), unseen))

    @contextmanager
    def _opened(self, rows: Federation, progress: Progress, checked: bool) -> Iterator[Clients]:
        clients = self._clients_of(rows, progress=progress, checked=checked)
        with closing(clients.backend):
            if self.options.secure:
                mask_sums(clients, progress)
            yield clients


class _Silent(Progress):
    def warn(self, text: str) -> None:
        """The saved model's clients have given it."""


_SILENT = _Silent()


def _check_folds(rows: Federation, fold: Fold, seed: int) -> None:
    if fold.count == 1:
        return
    if rows.starts is not None:
        raise InputError(
            f"The text windows of {rows.source} overlap, so folds of rows would share text. "
            "Use --folds clients."
        )
    if (filled := len(np.unique(assign_folds(rows, seed)))) == 1 or fold.count > len(rows.owners):
        what = "rows" if rows.groups is None else "groups of rows"
        raise InputError(
            f"{rows.source} has too few {what} for --folds {fold.count}: they fill {filled:,}. "
            + ("Use fewer folds." if filled > 1 else "Check --group, or use --folds clients.")
        )

"""Clients' rows as they were read: typed, but not yet split or scaled."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.data.arrays import ArrayTarget, read_inputs
from evenfed.data.copies import find_copies
from evenfed.data.datasets import read_datasets
from evenfed.data.keywords import outline
from evenfed.data.lazy import fixed_torch_seed, take
from evenfed.data.parts import TEST, TRAIN, VALIDATION, Fold, read_split
from evenfed.data.schema import Features, Schema
from evenfed.data.subgroups import Subgroups
from evenfed.errors import InputError, counted, did_you_mean, some_names
from evenfed.labels import distinct, read_clients
from evenfed.tasks.task import Task, read_target

_MOST_COLUMNS = 5000  # of an array that is checked column by column


@dataclass(frozen=True, eq=False, repr=False)
class Federation:
    """Every client's rows. Make one with `evenfed.read` or `Federation.from_arrays`."""

    clients: tuple[str, ...]  # sorted
    owners: NDArray[np.int32]  # each row's index into `clients`; rows keep the order of their source
    features: Features
    target: np.ndarray
    learning_task: Task  # which read the target
    schema: Schema
    source: str = "arrays"  # how messages name the data
    parts: NDArray[np.int8] | None = None  # TRAIN, VALIDATION or TEST where the source fixes the split
    groups: NDArray[np.int64] | None = None  # a client's rows with equal values stay on one side
    split: str | None = None  # shares such as "60/20/20"
    seed: int | None = None  # fixes the split, whatever the run's seed
    warnings: tuple[str, ...] = ()
    classes_stated: bool = False  # the classes were given, not read from the rows
    starts: NDArray[np.int64] | None = None  # for overlapping windows: where each begins in its client's text
    # Of a table, for messages: each row's line, and its index into `files`, which read like "a.csv, line".
    lines: NDArray[np.int32] | None = None
    files: tuple[str, ...] = ()
    file_of_row: NDArray[np.int32] | None = None
    read_from: tuple[Any, Any] | None = None  # a table's source and options, to read it again
    keys: NDArray[np.uint64] | None = None  # with --id: a hash of each row's id, or of its group's
    fold: Fold | None = None
    subgroups: Subgroups | None = None
    positions: NDArray[np.int64] | None = None  # each row's place in the source, where some were left out

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"read_from": None}

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        clients: Any,
        *,
        split: Any = None,
        task: str | None = None,
        classes: Any = None,
        groups: Any = None,
        seed: int | None = None,
    ) -> "Federation":
        """A federation from inputs `X` of shape (n, ...), and a target and a client for each row.

        `split` is shares such as "80/10/10", or "train", "validation" or "test" for each row. `task` is
        "classification", "regression" or "structured" (any shape, for your own loss), by default read from
        `y`. Under "survival" a row of `y` is a time and an event, 0 or 1; under "count" it is a count, with
        or without an exposure. `classes` lists every label, also those that no row has. A client's rows with
        equal `groups` stay on one side of the split, and `seed` fixes the split whatever the run's seed. `X`
        is not changed. It may be a dict of such inputs, which a module of your own gets by keyword.
        """
        schema, features = read_inputs(X)
        rows = len(features.codes)
        if seed is not None and (not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63):
            raise InputError(f"seed must be a whole number from 0, not {seed!r}.")
        if groups is not None:
            groups = distinct(groups, "groups", rows)[1].astype(np.int64)
        names, owners = read_clients(clients, rows)
        shares, parts = read_split(split, rows)
        learning_task, target = read_target(ArrayTarget(y, rows, task, classes, parts), task)
        return cls(
            names,
            owners,
            features,
            target,
            learning_task,
            schema,
            parts=parts,
            groups=groups,
            split=shares,
            seed=None if seed is None else int(seed),
            classes_stated=classes is not None,
        )

    @classmethod
    def from_datasets(
        cls,
        datasets: Mapping[Any, Any],
        *,
        validation: Mapping[Any, Any] | None = None,
        test: Mapping[Any, Any] | None = None,
        split: str | None = None,
        task: str | None = None,
        classes: Any = None,
        seed: int | None = None,
    ) -> "Federation":
        """A federation from each client's torch-style `Dataset` of (x, y), whose inputs are read lazily.

        With `validation` or `test`, which are mappings of the same kind, `datasets` holds the training rows.
        The other arguments are those of `from_arrays`.
        """
        by_part = {TRAIN: datasets, VALIDATION: validation or {}, TEST: test or {}}
        with fixed_torch_seed():
            X, y, clients, parts, empty = read_datasets(by_part, split)
        return replace(
            cls.from_arrays(X, y, clients, split=split, task=task, classes=classes, seed=seed),
            source="data sets",
            parts=parts,
            warnings=(f"Left out for having no rows: {some_names(empty)}.",) if empty else (),
        )

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The sorted labels; None for regression."""
        return self.learning_task.classes

    @property
    def task(self) -> str:
        """One of "classification", "regression", "survival", "count" and "structured"."""
        return self.learning_task.name

    @property
    def _first_target(self) -> np.ndarray:
        """Without any events or exposures."""
        return self.learning_task.first(self.target)

    @property
    def _has_columns(self) -> bool:
        """Whether rows are in memory, and hold separate quantities, unlike text and images."""
        values = self.features.values
        if self.schema.kind != "array":
            return self.schema.kind == "table"
        is_flat = isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] <= _MOST_COLUMNS
        return is_flat and values.dtype.kind in "if"

    @cached_property
    def _copies(self) -> NDArray[np.int64] | None:
        """For each row, the first of its client that it is a copy of, or else itself. None without copies."""
        # Under folds every row is a test row once, so no target may decide where it goes.
        target = self._first_target if self.fold is None else np.zeros(len(self.owners), np.int8)
        return find_copies(self.features, target, self.owners) if self._has_columns else None

    def _split_seed(self, of_run: int) -> int:
        return of_run if self.seed is None else self.seed

    def _in(self, fold: Fold) -> "Federation":
        return replace(self, fold=fold, parts=None, split=None)

    def _place(self, row: int) -> str:
        """Where a row is, for a message."""
        if self.lines is None:
            return f"{self.source}, row {row}"
        return f"{self.files[0 if self.file_of_row is None else self.file_of_row[row]]} {self.lines[row]}"

    def subset(self, client_names: Iterable[Any]) -> "Federation":
        """Only these clients' rows, with the same classes. Each client's split stays as it was."""
        wanted = {client_names} if isinstance(client_names, str) else set(map(str, client_names))
        if unknown := sorted(wanted.difference(self.clients)):
            hint = did_you_mean(unknown[0], self.clients[:1000])
            raise InputError(f'{self.source} has no client "{unknown[0]}".{hint}')
        if not wanted:
            raise InputError(f"A subset of {self.source} needs at least one client.")
        kept = np.array([name in wanted for name in self.clients])
        own = self._only(np.flatnonzero(kept[self.owners]))
        owners = (np.cumsum(kept, dtype=np.int32) - 1)[own.owners]
        return replace(own, clients=tuple(sorted(wanted)), owners=owners)

    def _only(self, rows: NDArray[np.int64]) -> "Federation":
        """These rows, and every client."""
        features = self.features
        return replace(
            self,
            read_from=None,
            owners=self.owners[rows],
            features=replace(features, values=take(features.values, rows), codes=features.codes[rows]),
            target=self.target[rows],
            parts=None if self.parts is None else self.parts[rows],
            groups=None if self.groups is None else self.groups[rows],
            starts=None if self.starts is None else self.starts[rows],
            keys=None if self.keys is None else self.keys[rows],
            subgroups=self.subgroups and self.subgroups.only(rows),
            positions=rows if self.positions is None else self.positions[rows],
            lines=None if self.lines is None else self.lines[rows],
            file_of_row=None if self.file_of_row is None else self.file_of_row[rows],
        )

    def __repr__(self) -> str:
        numbers, categories = self.features.values.shape[1:], self.features.codes.shape[1]
        if self.schema.kind == "table":
            inputs = f"{numbers[0]:,} number and {categories:,} category columns"
        elif self.schema.kind == "array":
            inputs = f"inputs of shape {numbers}"
        elif self.schema.kind == "keywords":
            inputs = f"inputs {{{outline(self.features.values.dtype)}}}"
        else:
            inputs = f"{'up to ' * (self.schema.kind == 'words')}{numbers[0]} {self.schema.kind} a row"
        target = f"{len(self.classes):,} classes" if self.classes else self.task
        if self.target.ndim > 1 and self.learning_task.needs_own_loss:
            target = f"targets of shape {self.target.shape[1:]}"
        size = f"{counted(len(self.clients), 'client')}, {len(self.owners):,} rows"
        return f"<Federation from {self.source}: {size}, {inputs}, {target}>"

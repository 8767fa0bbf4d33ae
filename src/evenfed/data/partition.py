"""One data set dealt to simulated clients, in the ways that papers use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.errors import InputError, counted
from evenfed.labels import as_array, distinct, one_type, sorted_codes
from evenfed.options.fields import Options, option

Indexes = NDArray[np.int64]
_FEWEST_ROWS = 10  # so that a client has rows in every part of its split


@dataclass(frozen=True, kw_only=True)
class _Settings(Options):
    clients: int = option(None, "How many.", minimum=1)
    dirichlet: float | None = option(None, "The concentration α.", above=0, maximum=10**12)
    shards: int | None = option(None, "For each client.", minimum=1)
    seed: int = option(0, "Decides every draw.", minimum=0)

    def label(self, name: str) -> str:
        return name


def partition(
    y: Any, clients: int, *, dirichlet: float | None = None, shards: int | None = None, seed: int = 0
) -> Indexes:
    """A client from 0 to `clients` − 1 for each row of `y`, as `Federation.from_arrays` takes them.

    By default rows are dealt evenly at random. With `dirichlet=α`, each class is shared among the clients in
    proportions drawn from Dir(α), so a small α gives a client few classes. A client left with under 10 rows,
    or under half of an even share if that is less, is topped up from the others. With `shards=k`, rows are
    sorted by label and cut into equal shards, and each client gets k of them.

    Proportions and shards follow from the seed, so a second call cuts a test set of the same classes alike.
    """
    if np.ndim(as_array(clients, "clients")) or clients is None:
        raise InputError("clients must be the number of clients, such as 10.")
    given = _Settings(clients=clients, dirichlet=dirichlet, shards=shards, seed=0 if seed is None else seed)
    if given.dirichlet and given.shards:
        raise InputError("dirichlet and shards are two ways to deal the rows. Give one of them.")
    targets, shards_each = as_array(y, "y"), given.shards or 1
    if not targets.ndim:
        raise InputError(f"y must hold a label for each row, not a single {type(y).__name__}.")
    rows, pieces = len(targets), given.clients * shards_each
    if rows < pieces:
        wanted = counted(given.clients, "client") + (f" of {shards_each:,} shards" * (shards_each > 1))
        raise InputError(f"y has {counted(rows, 'row')}, too few for {wanted}. Ask for fewer.")
    of_clients, of_rows = np.random.default_rng(given.seed).spawn(2)
    order, owners = of_rows.permutation(rows), np.empty(rows, np.int64)
    if given.dirichlet or given.shards:
        labels = _label_ranks(y, needs_classes=bool(given.dirichlet))
        order = order[np.argsort(labels[order], kind="stable")]
    if given.dirichlet:
        dealt = _by_dirichlet(np.bincount(labels), given.clients, given.dirichlet, of_clients)
        owners[order] = _topped_up(dealt, given.clients, of_rows)
    else:
        owners[order] = (of_clients.permutation(pieces) // shards_each)[np.arange(rows) * pieces // rows]
    return owners


def _label_ranks(y: Any, needs_classes: bool) -> NDArray[np.int32]:
    """Each row's place among the sorted labels."""
    values, index = distinct(y, "y")
    if needs_classes and any(isinstance(value, float) and not value.is_integer() for value in values):
        raise InputError("dirichlet shares out classes, and y holds fractions. Bin it first, or use shards.")
    return sorted_codes(one_type(values), index)[1]


def _by_dirichlet(class_rows: Indexes, clients: int, alpha: float, random: np.random.Generator) -> Indexes:
    """The clients of rows that are sorted by class."""
    dealt = []
    for rows in class_rows:
        ends = np.cumsum(random.dirichlet(np.full(clients, alpha)))
        # The random start spreads the rounding, which would else favour the same clients in every class.
        dealt.append(np.searchsorted(ends[:-1], (np.arange(rows) + random.random()) / rows, side="right"))
    return np.concatenate(dealt)


def _topped_up(owners: Indexes, clients: int, random: np.random.Generator) -> Indexes:
    """Rows are sorted by class. Short clients take spare ones in runs, so they too get few classes."""
    fewest = min(_FEWEST_ROWS, max(len(owners) // clients // 2, 1))
    held = np.bincount(owners, minlength=clients)
    shuffled = random.permutation(len(owners))
    by_client = shuffled[np.argsort(owners[shuffled], kind="stable")]
    spare = by_client[np.arange(len(owners)) - np.repeat(np.cumsum(held) - held, held) >= fewest]
    turns = random.permutation(clients)
    takers = np.repeat(turns, np.maximum(fewest - held, 0)[turns])
    topped = owners.copy()
    topped[np.sort(random.choice(spare, len(takers), replace=False))] = takers
    return topped

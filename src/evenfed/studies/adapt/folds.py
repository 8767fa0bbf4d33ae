"""Cross-validation within each client. Every set of rows that is fitted poses as a client of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from evenfed.data.lazy import take
from evenfed.data.prepared import Prepared
from evenfed.data.schema import Inputs
from evenfed.exchange import Indexes

FOLDS = 5
_ROWS_AT_ONCE = 20_000


class Split(NamedTuple):
    """A client's rows, without some of its folds."""

    left_out: tuple[int, ...]
    fitted: Indexes
    held_out: Indexes


def deal(groups: np.ndarray, seed: int) -> Indexes:
    """The fold of each of a client's rows. It follows from the seed and the order of the groups alone.

    Folds are not stratified: equal base rates in all of them would flatter a personal intercept.
    """
    _, first, unit = np.unique(groups, return_index=True, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(first)) % FOLDS)[first.argsort().argsort()][unit]


def splits(rows: Indexes, folds: Indexes) -> Iterator[Split]:
    """Without each fold, and without each pair of folds."""
    for count in (1, 2):
        for left_out in combinations(range(FOLDS), count):
            is_held = np.isin(folds, left_out)
            yield Split(left_out, rows[~is_held], rows[is_held])


def batches(every: Iterator[Split]) -> Iterator[list[Split]]:
    """As many at a time as bound the memory."""
    batch, rows = list[Split](), 0
    for split in every:
        batch.append(split)
        if (rows := rows + len(split.fitted)) >= _ROWS_AT_ONCE:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch


def as_clients(data: Prepared, batch: Sequence[Split]) -> Prepared:
    """A client for each split, which trains on its fitted rows and validates on the others."""
    parts = [part for split in batch for part in (split.fitted, split.held_out)]
    rows, edges = np.concatenate(parts), np.cumsum([0, *map(len, parts)])
    return replace(
        data,
        clients=tuple(str(split.left_out) for split in batch),  # which seed the order of batches
        bounds=np.column_stack([edges[:-1:2], edges[1::2], edges[2::2], edges[2::2]]),
        inputs=Inputs(take(data.inputs.values, rows), data.inputs.codes[rows]),
        target=data.target[rows],
        truth=data.truth[rows],
        origin=data.origin[rows],
        raw=None,
    )

"""Rows that are copies of one another, as opposed to different people who happen to be alike.

Each client is judged on its own rows, so a site finds what one process does.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from evenfed.data.keys import Keys, mix, scramble
from evenfed.data.lazy import blocks
from evenfed.data.schema import Features

_MOST_COLUMNS = 64  # that are weighed as evidence; all are compared
_FIRST_LOOK = 4  # columns, which tell most tables' rows apart


def find_copies(features: Features, target: np.ndarray, owners: np.ndarray) -> NDArray[np.int64] | None:
    """For each row, the first row of its client that it is a copy of, or else itself. None without copies."""
    if target.ndim != 1:
        return None
    tables = (features.values, features.codes, target[:, None])
    if not _any_repeat(_hashes([table[:, :_FIRST_LOOK] for table in tables], owners)):
        return None
    hashes = _hashes(tables, owners)
    _, first, kind, sizes = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    clients, holder = int(owners.max()) + 1, owners[first]
    repeated = np.bincount(holder, sizes > 1, clients)
    # One common pattern, such as a row of zeros, is no copy.
    usable = (sizes <= 5) | (repeated[holder] >= 5)
    equal = np.bincount(holder, usable * sizes * (sizes - 1) / 2, clients)
    rows = np.flatnonzero(usable[kind] & (equal > 0)[owners])
    found = _beyond_chance(tables, hashes, owners, rows, equal) | _all_multiplied(sizes, holder, clients)
    extra = np.bincount(holder, usable * (sizes - 1), clients)
    found &= (extra > 1) & (100 * extra >= np.bincount(holder, sizes, clients))  # fewer move no score
    copied = found[owners] & (usable & (sizes > 1))[kind]
    return np.where(copied, first[kind], np.arange(len(owners))) if copied.any() else None


def _cell_hashes(cells: np.ndarray, columns: np.ndarray | int) -> Keys:
    plain = np.where(np.isnan(cells), np.nan, cells.astype(np.float64) + 0.0)  # one NaN, and one zero
    return mix(plain.view(np.uint64), columns)


def _hashes(tables: Sequence[np.ndarray], owners: np.ndarray) -> Keys:
    """A row's hash is the sum of its cells', so that one column can be taken out of it again."""
    hashes, start = np.empty(len(owners), np.uint64), np.cumsum([0, *(table.shape[1] for table in tables)])
    for block in blocks(len(owners), (4 * start[-1],)):
        hashes[block] = scramble(owners[block].astype(np.uint64))
        for table, first in zip(tables, start, strict=False):
            hashes[block] += _cell_hashes(table[block], first + np.arange(table.shape[1])).sum(axis=1)
    return hashes


def _any_repeat(hashes: Keys) -> bool:
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _equal_pairs(hashes: Keys, owners: np.ndarray, clients: int) -> np.ndarray:
    """How many pairs of each client's rows have one hash."""
    bits = np.uint64(clients.bit_length())
    keys = np.sort(hashes << bits | owners.astype(np.uint64))
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    sizes = np.diff(starts, append=len(keys))
    holder = (keys[starts] & ((np.uint64(1) << bits) - np.uint64(1))).astype(np.intp)
    return np.bincount(holder, sizes * (sizes - 1) / 2, clients)


def _columns(tables: Sequence[np.ndarray]) -> list[tuple[int, np.ndarray]]:
    """Each column with its number, from the target backwards. Of a wide table, an even choice."""
    columns = list(enumerate(chain.from_iterable(table.T for table in tables)))
    return columns[:: -(len(columns) // _MOST_COLUMNS + 1)]


def _beyond_chance(
    tables: Sequence[np.ndarray], hashes: Keys, owners: np.ndarray, rows: np.ndarray, equal: np.ndarray
) -> NDArray[np.bool_]:
    """The clients that have far more `equal` pairs of rows than chance explains.

    Chance is worked out twice: as if columns were independent, and from the pairs that differ in one cell,
    which abound where correlated columns make rows equal.
    """
    clients, possible = len(equal), equal > 0
    sizes = np.bincount(owners[rows], minlength=clients)
    pairs = np.maximum(sizes * (sizes - 1) / 2, 1)
    by_chance, varied, of_target = pairs.copy(), np.zeros(clients), None
    for number, column in _columns(tables):
        if not len(rows):
            break
        cells, own = _cell_hashes(column[rows], number), owners[rows]
        ties = _equal_pairs(cells, own, clients) / pairs
        near = _equal_pairs(hashes[rows] - cells, own, clients) - equal
        possible &= 10 * near * ties / np.maximum(1 - ties, ties).clip(0.5) <= equal
        by_chance *= ties
        varied += ties - equal / pairs < 0.05
        of_target = ties if of_target is None else of_target
        rows = rows[possible[own]]
    if of_target is None:
        return possible
    # Columns may repeat one another, so it also takes targets that agree too often, or several measurements.
    convincing = (of_target**equal < 1e-4) & (equal >= 5) | (varied >= 3) & (1e4 * by_chance <= equal)
    return possible & (50 * by_chance <= equal) & convincing


def _all_multiplied(sizes: np.ndarray, holder: np.ndarray, clients: int) -> NDArray[np.bool_]:
    """The clients whose whole table is there twice or more, which shows even with a single column."""
    times = np.zeros(clients, np.int64)
    np.gcd.at(times, holder, sizes)
    kinds = np.bincount(holder, minlength=clients)
    return (times > 1) & (kinds >= 15) & (np.bincount(holder, sizes, clients) < 1.25 * times * kinds)

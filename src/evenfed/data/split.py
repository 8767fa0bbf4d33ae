"""Each client's rows dealt into training, validation and test parts.

A client's parts follow from the seed, its name and its own rows, so a site draws what a simulation does.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from evenfed.data.federation import Federation
from evenfed.data.keys import GOLDEN, client_keys, mix, scramble, uniform
from evenfed.data.parts import LEFT_OUT, TEST, TRAIN, VALIDATION, Shares, read_shares

_HOLD_OUT_A_QUARTER = (0.75, 0.25, 0.0)
_BATCH_ROWS = 1 << 15


def assign_parts(federation: Federation, seed: int, *, need_validation: bool = False) -> NDArray[np.int8]:
    """TRAIN, VALIDATION or TEST for each row; LEFT_OUT for a text window that would straddle two parts.

    With `need_validation`, a split that has no validation rows takes a quarter of the training rows.
    """
    seed = federation._split_seed(seed)
    parts = np.zeros(len(federation.owners), np.int8)
    if fold := federation.fold:
        if fold.tested is not None:
            parts[assign_folds(federation, seed) == fold.tested] = TEST
    elif federation.parts is None:
        _deal(federation, parts, read_shares(federation.split), seed)
    else:
        parts = federation.parts.copy()
    if need_validation and not (parts == VALIDATION).any():
        _deal(federation, parts, _HOLD_OUT_A_QUARTER, seed, again=True)
    return parts


def assign_folds(federation: Federation, seed: int) -> NDArray[np.int8]:
    """Each row's fold. A client's rows or groups are shuffled and dealt in turn, whatever their targets."""
    assert federation.fold is not None
    count, seed = federation.fold.count, federation._split_seed(seed)
    folds = np.zeros(len(federation.owners), np.int8)
    if count == 1:
        return folds
    if federation.keys is not None:
        return (uniform(mix(federation.keys, seed)) * count).astype(np.int8)
    keys = client_keys(federation.clients, seed)
    for rows, firsts, unit in _units(federation, folds == 0):
        owners = federation.owners[firsts]
        place, order = _shuffled(owners, np.zeros_like(owners), keys[owners])
        start = (uniform(~keys[owners]) * count).astype(np.int64)
        folds[rows] = ((place + start) % count)[np.argsort(order)][unit]
    return folds


def has_validation_share(federation: Federation) -> bool:
    """Whether the split itself provides validation rows, so that none are taken from training rows."""
    if federation.fold:
        return False
    if federation.parts is None:
        return read_shares(federation.split)[1] > 0
    return bool((federation.parts == VALIDATION).any())


def stable_order(keys: np.ndarray) -> NDArray[np.int64]:
    """A stable argsort of keys in [0, 2**31), several times quicker than NumPy's on millions of rows."""
    packed = keys.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def _deal(
    federation: Federation, parts: NDArray[np.int8], shares: Shares, seed: int, again: bool = False
) -> None:
    """Deal the rows that `parts` marks as training rows, in place. Rows that are dealt `again` draw anew."""
    wanted = parts == TRAIN
    by_id = federation.keys is not None
    keys = client_keys(federation.clients, seed) if federation.keys is None else mix(federation.keys, seed)
    keys = scramble(keys) if again else keys
    if by_id:
        parts[wanted] = np.digitize(uniform(keys[wanted]), np.cumsum(shares[:2]) / sum(shares))
    elif federation.starts is not None:
        width = federation.features.values.shape[1]
        for rows in _whole_clients(federation.owners, wanted):
            parts[rows] = _cut(federation.owners[rows], federation.starts[rows], width, shares)
    else:
        strata = federation.learning_task.strata(federation.target, federation.schema.kind)
        for rows, firsts, unit in _units(federation, wanted):
            owners = federation.owners[firsts]
            parts[rows] = _draw(owners, strata[firsts], keys[owners], shares)[unit]


def _units(federation: Federation, wanted: NDArray[np.bool_]) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of the wanted rows, the first of each set that stays together, and each row's set."""
    groups = federation._copies if federation.groups is None else federation.groups
    for rows in _whole_clients(federation.owners, wanted):
        if groups is None:
            yield rows, rows, np.arange(len(rows))
        else:
            first, unit = _groups(federation.owners[rows], groups[rows])
            yield rows, rows[first], unit


def _whole_clients(owners: NDArray[np.int32], wanted: NDArray[np.bool_]) -> Iterator[NDArray[np.int64]]:
    """The wanted rows by client, in batches that never divide a client."""
    rows = stable_order(owners)
    if not wanted.all():
        rows = rows[wanted[rows]]
    cuts = np.unique(np.searchsorted(owners[rows], owners[rows[_BATCH_ROWS::_BATCH_ROWS]]))
    return (batch for batch in np.split(rows, cuts) if len(batch))


def _groups(owners: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each client's groups, in order of appearance, and each row's index into those."""
    pairs = owners.astype(np.int64) << 32 | np.unique(groups, return_inverse=True)[1]
    _, first, unit = np.unique(pairs, return_index=True, return_inverse=True)
    return np.unique(first[unit], return_inverse=True)


def _shuffled(owners: np.ndarray, strata: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For sorted owners: each place within its client, and an order that is random within their strata."""
    place, _ = _places(owners)
    order = np.argsort(scramble(keys + place.astype(np.uint64) * GOLDEN))
    return place, order[np.argsort((owners.astype(np.int64) << 32 | strata)[order], kind="stable")]


def _draw(owners: np.ndarray, strata: np.ndarray, keys: np.ndarray, shares: Shares) -> NDArray[np.int8]:
    """Systematic sampling along each client's rows, shuffled within classes.

    From a random start, each row has exactly its share's chance of a part, and the count of test rows of
    every class and client is its expected value rounded up or down.
    """
    train, validation, test = shares
    place, order = _shuffled(owners, strata, keys)
    dealt = np.where(_picked(place, test, ~keys), TEST, TRAIN).astype(np.int8)
    rest = np.flatnonzero(dealt == TRAIN)
    picked = _picked(_places(owners[rest])[0], validation / (train + validation), scramble(~keys[rest]))
    dealt[rest[picked]] = VALIDATION

    # A client left without a training row takes back a validation row if it has one, and else a test row.
    firsts = np.flatnonzero(place == 0)
    lowest = np.minimum.reduceat(dealt.astype(np.int64) << 32 | np.arange(len(dealt)), firsts)
    dealt[lowest & 0xFFFFFFFF] = TRAIN
    parts = np.empty_like(dealt)
    parts[order] = dealt
    return parts


def _cut(owners: np.ndarray, starts: np.ndarray, width: int, shares: Shares) -> NDArray[np.int8]:
    """Each client's windows cut into consecutive parts, with gaps wide enough that parts share no text."""
    spots = owners.astype(np.int64) << 40 | starts
    order = np.argsort(spots, kind="stable")
    spots = spots[order]
    place, size = _places(owners)
    overlapped = np.searchsorted(spots, spots + width, side="right") - np.arange(len(spots)) - 1
    firsts = np.flatnonzero(place == 0)
    gap = np.repeat(np.maximum.reduceat(overlapped, firsts), size[firsts])
    usable = np.maximum(size - gap * np.count_nonzero(shares[1:]), 0)
    dealt = np.zeros(len(spots), np.int8)
    end, spare = size, np.maximum(usable - 1, 0)
    for part in (TEST, VALIDATION):
        count = np.minimum(np.round(usable * shares[part]).astype(np.int64), spare)
        begin = end - np.where(count > 0, count + gap, 0)
        dealt[(place >= begin) & (place < end)] = LEFT_OUT
        dealt[(place >= end - count) & (place < end)] = part
        end, spare = begin, spare - count
    parts = np.empty_like(dealt)
    parts[order] = dealt
    return parts


def _places(owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For sorted owners: each row's position within its client, and that client's size."""
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    sizes = np.diff(firsts, append=len(owners))
    return np.arange(len(owners)) - np.repeat(firsts, sizes), np.repeat(sizes, sizes)


def _picked(place: np.ndarray, share: float, keys: np.ndarray) -> NDArray[np.bool_]:
    start = uniform(keys)
    return np.floor((place + 1) * share + start) > np.floor(place * share + start)

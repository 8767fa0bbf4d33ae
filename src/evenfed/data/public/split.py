"""A split that one row or client cannot change for any other. There are no validation rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfed.data.federation import Federation
from evenfed.data.keys import Keys, client_keys, mix
from evenfed.data.parts import TEST, TRAIN, VALIDATION, read_shares
from evenfed.data.public.cells import NO_GROUP
from evenfed.data.split import assign_parts
from evenfed.labels import folded


def parts_by_row(rows: Federation, seed: int) -> NDArray[np.int8]:
    """A row's side follows from the seed, its client, and its group or else its own cells.

    The usual split balances classes and counts, so one more row would move many others.
    """
    if rows.parts is not None:
        return _without_validation(rows.parts)
    clients = client_keys(tuple(map(folded, rows.clients)), rows._split_seed(seed))[rows.owners]
    keys = _row_keys(rows, clients)
    if rows.groups is not None:
        keys = np.where(rows.groups == NO_GROUP, keys, mix(clients, rows.groups))
    is_test = (keys >> np.uint64(11)) * 2.0**-53 < read_shares(rows.split)[TEST]
    return np.where(is_test, TEST, TRAIN).astype(np.int8)


def parts_by_client(rows: Federation, seed: int) -> NDArray[np.int8]:
    """The usual split, but for its search for copies, in which other clients' rows have a say."""
    if rows.schema.kind == "characters" and rows.parts is None:  # windows overlap, so the last are tested
        sizes, order = np.bincount(rows.owners), np.argsort(rows.owners, kind="stable")
        later = np.empty(len(order))
        later[order] = sizes.cumsum().repeat(sizes) - np.arange(len(order))
        is_test = later <= read_shares(rows.split)[TEST] * sizes[rows.owners]
        return np.where(is_test, TEST, TRAIN).astype(np.int8)
    alone = -2 - np.arange(len(rows.owners))
    groups = alone if rows.groups is None else np.where(rows.groups == NO_GROUP, alone, rows.groups)
    return _without_validation(assign_parts(replace(rows, groups=groups), seed))


def _without_validation(parts: NDArray[np.int8]) -> NDArray[np.int8]:
    return np.where(parts == VALIDATION, TRAIN, parts).astype(np.int8)


def _row_keys(rows: Federation, keys: Keys) -> Keys:
    """Equal rows are numbered, so that they fall on both sides, and one more moves none of them."""
    values = np.asarray(rows.features.values[np.arange(len(keys))])
    values = values.reshape(len(keys), int(np.prod(values.shape[1:])))
    cells = np.column_stack([rows.owners, rows.target, rows.features.codes, values]).astype(np.float64)
    bits = np.ascontiguousarray(np.where(np.isnan(cells), np.inf, cells + 0.0)).view(np.uint64)
    for column in bits.T[1:]:
        keys = mix(keys, column)
    if rows.groups is not None:  # only rows without a group are numbered among themselves
        bits = np.column_stack([bits, rows.groups.view(np.uint64)])
    kinds = np.unique(bits.view(f"V{8 * bits.shape[1]}")[:, 0], return_inverse=True)[1]
    order = np.argsort(kinds, kind="stable")
    copies = np.empty(len(kinds), np.int64)
    copies[order] = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    return mix(keys, copies)

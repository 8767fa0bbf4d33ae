"""Clients' rows as each would have encoded them by itself."""

import numpy as np

from evenfed.data.parts import TEST, TRAIN
from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import Indexes
from evenfed.metrics.scoring import Rows

Array = np.ndarray
MOST_LEVELS = 200  # of all a client's category columns, so that its model stays small


class LoneRows:
    """Some clients' rows, contiguous by client and then by part. The target of test rows is left out."""

    def __init__(self, data: Prepared, clients: Indexes) -> None:
        self.data, self.counts = data, np.diff(data.bounds[clients])
        self.index = rows_in(data.bounds[clients][:, ::3])
        self.bounds = bounds_of(self.counts)
        self.owners = np.repeat(np.arange(len(clients)), self.counts.sum(axis=1))
        self.parts = np.repeat(np.tile(np.arange(3, dtype=np.int8), len(clients)), self.counts.ravel())
        self.target, self._to_shared = data.encoder.task.in_own_units(
            data.truth[self.index], data.target[self.index], self.parts != TEST, runs(self.counts.sum(axis=1))
        )
        self.target[self.parts == TEST] = 0

    def in_shared_units(self, outputs: Array) -> Array:
        """The test rows' outputs as the task decodes them, in float64 so that it loses no digits."""
        if self._to_shared is None:
            return outputs
        centres, scales = np.repeat(self._to_shared, self.counts[:, TEST], axis=1)[:, :, None]
        return centres + scales * outputs

    def codes(self) -> Array:
        """Each client numbers its commonest training levels from 0, in their old order. Any other is -1."""
        codes, levels = self.data.inputs.codes[self.index], self.data.encoder.levels
        keys = self.owners[:, None] * levels + codes
        known, rows = np.unique(keys[(self.parts == TRAIN)[:, None] & (codes >= 0)], return_counts=True)
        if not len(known):
            return np.full_like(codes, -1)
        if levels > MOST_LEVELS:
            by_rows = np.lexsort((-rows, known // levels))
            known = np.sort(known[by_rows[_places(known // levels) < MOST_LEVELS]])
        at = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        return np.where((known[at] == keys) & (codes >= 0), _places(known // levels)[at], -1).astype(np.int32)


def runs(counts: Indexes) -> Rows:
    return Rows(np.concatenate([[0], np.cumsum(counts)]))


def bounds_of(counts: Indexes) -> Indexes:
    """As `Prepared.bounds`, from each client's count of each part."""
    edges = np.concatenate([[0], np.cumsum(counts)])
    return np.column_stack([edges[:-1].reshape(-1, 3), edges[3::3]])


def _places(owners: Indexes) -> Indexes:
    """For sorted owners: each entry's place among its owner's."""
    counts = np.bincount(owners)
    return np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]

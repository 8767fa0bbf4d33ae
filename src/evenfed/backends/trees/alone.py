"""The trees of clients that train alone, on each one's own bins."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from evenfed.backends.alone.rows import MOST_LEVELS, Array, bounds_of, runs
from evenfed.backends.alone.scaling import marks_of
from evenfed.backends.compiled.alone import LoneClients, Tuned
from evenfed.backends.trees.gradients import tree_width
from evenfed.backends.trees.personal import OwnRows
from evenfed.data.parts import TEST, TRAIN, VALIDATION
from evenfed.data.prepared import rows_in
from evenfed.exchange import Indexes

_STAGES = (5, 10, 20, 40, 70, 100)  # trees; a client stops at the first that gains nothing
_MOST_BINS, _ROWS_A_BIN = 32, 3
_FEWEST_ROWS = 30  # for training; with fewer, trees seldom beat a line


def lone_trees(clients: LoneClients) -> Tuned | None:
    """Boost at each client that has the rows for it. The others' outputs are NaN."""
    rows = clients.rows
    able = np.flatnonzero(clients.choosing & (rows.counts[:, TRAIN] >= _FEWEST_ROWS))
    if not len(able):
        return None
    bounds, numbers = bounds_of(rows.counts[able]), len(rows.data.encoder.mean)
    binned = _own_bins(clients, able)
    low, high = (one.reduceat(binned, bounds[:, :2].ravel())[::2] for one in (np.minimum, np.maximum))
    # Trees draw columns by their places, so a client's must not move with a column that only others can use.
    varies = low < high
    shapes = np.column_stack([varies[:, :numbers].sum(axis=1), varies.sum(axis=1)])
    groups = []
    for shape in np.unique(shapes[shapes[:, 1] > 0], axis=0):
        alike = np.flatnonzero((shapes == shape).all(axis=1))
        cells = binned[rows_in(bounds[alike, ::3])]
        cells = cells[np.repeat(varies[alike], bounds[alike, 3] - bounds[alike, 0], axis=0)]
        groups.append(_Group(clients, able[alike], cells.reshape(-1, shape[1]).T.copy(), int(shape[0])))

    def gathered(part: int, outputs: Callable[[_Group], Array]) -> Array:
        found, counts = (
            np.full((rows.counts[:, part].sum(), clients.outputs), np.nan, np.float32),
            rows.counts[:, part],
        )
        for group in groups:
            found[np.repeat(np.isin(np.arange(len(counts)), group.places), counts)] = outputs(group)
        return found

    return gathered(VALIDATION, _Group.tune), lambda which: gathered(TEST, lambda group: group.refit(which))


class _Group:
    """Clients with equally many number columns and category columns, which grow their trees side by side."""

    def __init__(self, clients: LoneClients, places: Indexes, binned: Array, numbers: int) -> None:
        self.places, self._clients, self._binned, self._numbers = places, clients, binned, numbers
        index, self._counts = rows_in(clients.rows.bounds[places, ::3]), clients.rows.counts[places]
        self._target, self._parts = clients.target[index], clients.rows.parts[index]
        self._bounds, self._sizes = bounds_of(self._counts), binned.max(axis=1).astype(np.int64) + 1
        self._margins = np.zeros((len(index), tree_width(clients.backend.loss, clients.outputs)), np.float32)
        self._trees = np.zeros(len(places), np.int64)

    def tune(self) -> Array:
        """Choose each client's number of trees, and give its validation rows' outputs."""
        counts, target = self._counts[:, VALIDATION], self._target[self._parts == VALIDATION]
        growing, least = np.ones(len(counts), bool), np.full(len(counts), np.inf)
        best = self._outputs(VALIDATION)
        for done, stage in pairwise((0, *_STAGES)):
            self._boost(growing, range(done, stage), VALIDATION, VALIDATION)
            found = self._outputs(VALIDATION)
            losses = runs(counts).means(self._clients.backend.row_losses(found, target))
            growing &= losses < least
            least[growing], self._trees[growing] = losses[growing], stage
            np.copyto(best, found, where=np.repeat(growing, counts)[:, None])
        return best

    def refit(self, which: Array) -> Array:
        for done, stage in pairwise((0, *_STAGES)):
            self._boost(
                which[self.places] & (self._trees >= stage), range(done, stage), self._clients.fitted, TEST
            )
        return self._outputs(TEST)

    def _boost(self, which: Array, trees: range, bound: int, last: int) -> None:
        """Learn from the parts before `bound`, and give outputs to those up to the `last`."""
        if not which.any():
            return
        backend, bounds, width = self._clients.backend, self._bounds[which], self._margins.shape[1]
        index, counts = rows_in(bounds[:, [0, last + 1]]), bounds[:, last + 1] - bounds[:, 0]
        binned, held_out = self._binned.take(index, axis=1), bounds[:, last + 1] - bounds[:, bound]
        target = self._target[index]
        target[self._parts[index] >= bound] = 0  # so that no held-out row is in a risk set
        own = OwnRows(binned, 0, target, counts, backend.loss, width, held_out)
        if trees.start:
            own.margins[:] = self._margins[index]
        else:
            own.start_alone()
        own.boost(self._sizes, self._numbers, trees, backend.seed)
        self._margins[index] = own.margins

    def _outputs(self, part: int) -> Array:
        margins = self._margins[self._parts == part]
        return margins if margins.shape[1] == self._clients.outputs else np.hstack([-margins, margins]) / 2


def _own_bins(clients: LoneClients, which: Indexes) -> Array:
    """Some clients' rows as bytes, with 0 for a missing cell. A number goes by its rank in training rows."""
    rows, marks = clients.rows, marks_of(clients.rows.data.encoder)
    index, counts = rows_in(rows.bounds[which, ::3]), rows.counts[which]
    owners, trains = np.repeat(np.arange(len(which)), counts.sum(axis=1)), rows.parts[index] == TRAIN
    sizes, firsts = counts[owners, TRAIN], (np.cumsum(counts[:, TRAIN]) - counts[:, TRAIN])[owners]
    bins = np.minimum(sizes // _ROWS_A_BIN, _MOST_BINS)
    binned = np.empty((len(index), len(marks) + clients.codes.shape[1]), np.uint8)
    for column, mark in enumerate(marks):
        keys = (owners << 36) + (clients.numbers[index, column] * 2**20).astype(np.int64)  # by client first
        ranks = np.searchsorted(np.sort(keys[trains]), keys) - firsts
        binned[:, column] = 1 - (-ranks * bins // sizes)
        if mark >= 0:
            binned[clients.numbers[index, mark] != 0, column] = 0
    codes = clients.codes[index]
    lowest = np.minimum.reduceat(np.where(codes < 0, MOST_LEVELS, codes), bounds_of(counts)[:, 0])
    binned[:, len(marks) :] = np.where(codes < 0, 0, codes - lowest[owners] + 1)
    return binned

"""What a client makes of shared trees on its own rows: an intercept, leaves, and trees of its own.

It goes through the shared trees in order, with its own outputs so far. Where a shared leaf has the value v,
and the client's rows in it have the sums G and H, its own leaf is (λ v − step · G) / (λ + H): the shared
value where it has few rows, and its own Newton step where it has many.
"""

from typing import NamedTuple

import numpy as np

from evenfed.backends.cells import add_terms, clear
from evenfed.backends.compiled.workspace import WorkerPool, cut
from evenfed.backends.splitting import Splitter, split_leaves, splitter
from evenfed.backends.trees import histograms
from evenfed.backends.trees.gradients import fill_terms, weigh_terms
from evenfed.backends.trees.routing import add_values, descend
from evenfed.data.prepared import rows_in
from evenfed.exchange import Indexes
from evenfed.exchange.boosting import LocalFit
from evenfed.exchange.forest import (
    CHILD,
    NODE_SIZE,
    OWN_DEPTH,
    OWN_NODES,
    Bins,
    Forest,
    draws,
    lanes_for,
    leaves_of,
)
from evenfed.jit import kernel
from evenfed.tasks.losses import Loss

Array = np.ndarray
Tables = dict[str, Array]
OWN_STEP, OWN_L2, OWN_FEWEST_ROWS = 0.15, 1.0, 3
_MOST_OWN_COLUMNS = 14  # a tree's: a small client's time goes on empty cells, and not on rows
_NEWTON_STEPS = 8
_ALIKE = np.empty(0)


class OwnRows:
    """Some clients' binned rows, contiguous by client, and their outputs so far. One thread works on them.

    A client's last `held_out` rows get outputs from its own trees, but have no say in them. Rows count alike,
    unless each has one of `weights`.
    """

    def __init__(
        self,
        binned: Array,
        first: int,
        target: Array,
        counts: Indexes,
        loss: Loss,
        width: int,
        held_out: Indexes | int = 0,
        weights: Array = _ALIKE,
    ) -> None:
        self._binned, self._first, self._target, self._loss = binned, first, target, loss
        self._weights, self._own = weights, np.arange(len(weights), dtype=np.int32)
        self._bounds = np.concatenate([[0], np.cumsum(counts)])
        self._spans = np.column_stack([self._bounds[:-1], self._bounds[1:] - held_out, self._bounds[1:]])
        self._clients, self._width, self._counts = len(counts), width, counts
        self.margins = np.zeros((len(target), width), np.float32)
        self._terms = np.zeros((len(target), lanes_for(width)), np.float32)
        self._losses, self._at = np.empty(len(target), np.float32), np.zeros(len(target), np.uint16)

    def start_alone(self) -> Tables:
        intercepts = np.zeros((self._clients, self._width), np.float32)
        held_out = rows_in(self._spans[:, 1:])
        for _ in range(_NEWTON_STEPS):
            self._fill_terms(np.zeros(self._width, np.float32))
            self._terms[held_out] = 0
            sums = np.add.reduceat(self._terms, self._bounds[:-1], dtype=np.float64)[:, 1:]
            intercepts -= np.clip(
                sums[:, : self._width] / (sums[:, self._width : 2 * self._width] + OWN_L2), -1, 1
            )
            self.margins[:] = np.repeat(intercepts, self._counts, axis=0)
        return {"intercepts": intercepts, "alone": np.ones(self._clients, bool)}

    def follow(self, forest: Forest, intercept_l2: float | None, leaf_l2: float | None) -> Tables:
        """Go through the shared trees. A λ of None leaves that part shared."""
        intercepts, leaves = np.tile(forest.intercept, (self._clients, 1)), []
        shrinkage = [np.inf if l2 is None else float(l2) for l2 in (intercept_l2, leaf_l2)]
        self.margins[:] = forest.intercept
        for tree in range(len(forest)):
            nodes, values = forest.tree(tree)
            self._at[:] = 0
            descend(self._binned, self._first, nodes, forest.depth, self._at)
            if intercept_l2 is None and leaf_l2 is None:
                add_values(values, self._at, self.margins)
                continue
            self._fill_terms(np.zeros(self._width, np.float32))
            own = np.empty((0 if leaf_l2 is None else self._clients, *values.shape), np.float32)
            room = np.zeros((len(nodes) + 1, self._terms.shape[1]))
            rows = self._bounds, self._at, self._terms, self.margins
            _own_leaves(*rows, values, forest.rates[tree], *shrinkage, room, intercepts, own)
            leaves.append(own[:, leaves_of(nodes)])
        return {"intercepts": intercepts} | (
            {} if leaf_l2 is None else {"leaves": np.concatenate(leaves, axis=1)}
        )

    def boost(self, sizes: Indexes, numbers: int, trees: range, seed: int) -> Tables:
        """Grow trees at each client, from its outputs so far."""
        nodes = np.zeros((len(trees), self._clients, OWN_NODES, NODE_SIZE), np.uint16)
        nodes[..., CHILD] = np.arange(OWN_NODES)
        values, lanes = np.zeros((*nodes.shape[:3], self._width), np.float32), self._terms.shape[1]
        how = splitter(sizes, numbers, self._width, OWN_FEWEST_ROWS, OWN_L2)
        cells = histograms.aligned_cells(int(sizes.sum()) << (OWN_DEPTH - 1), lanes)
        room = _Room(histograms.room(), cells, np.zeros((OWN_NODES, lanes)), np.zeros(OWN_NODES))
        for place, tree in enumerate(trees):
            self._fill_terms(np.zeros(self._width, np.float32))
            rows = self._binned, self._first, self._spans, self._at, self._terms, self.margins
            columns, salt = draws(len(sizes), seed, tree, _MOST_OWN_COLUMNS)
            _own_tree(*rows, how, salt, columns, OWN_STEP, room, nodes[place], values[place])
        return {"nodes": nodes.swapaxes(0, 1), "leaf_values": values.swapaxes(0, 1)}

    def _fill_terms(self, intercept: Array) -> None:
        fill_terms(self._loss, intercept, self.margins, self._target, self._terms, self._losses)
        if len(self._weights):
            weigh_terms(self._weights, self._own, self._terms)


class _Room(NamedTuple):
    rows: histograms.Room
    cells: Array
    totals: Array
    gains: Array


@kernel
def _own_leaves(
    bounds: Array,
    at: Array,
    terms: Array,
    margins: Array,
    shared: Array,
    step: float,
    intercept_l2: float,
    leaf_l2: float,
    room: Array,
    intercepts: Array,
    own: Array,
) -> None:
    """Each client's steps for one tree: on its intercept, and then on the leaves, unless `own` is empty."""
    width, whole = shared.shape[1], len(shared)
    for client in range(len(bounds) - 1):
        first, stop = bounds[client], bounds[client + 1]
        clear(room[0 if len(own) else whole :])
        for row in range(first, stop):
            add_terms(room, np.int64(at[row]) if len(own) else whole, terms, row)
        for node in range(whole if len(own) else 0):
            add_terms(room, whole, room, node)
        for output in range(width):
            shift = -step * room[whole, 1 + output] / (room[whole, 1 + width + output] + intercept_l2)
            intercepts[client, output] += shift
            for node in range(whole if len(own) else 0):
                hessian = room[node, 1 + width + output]
                pull = step * (room[node, 1 + output] + hessian * shift)
                own[client, node, output] = (leaf_l2 * shared[node, output] - pull) / (leaf_l2 + hessian)
            for row in range(first, stop):
                margins[np.uint64(row), output] += shift
        add_values(own[client] if len(own) else shared, at[first:stop], margins[first:stop])


@kernel
def _own_tree(
    binned: Array,
    offset: int,
    spans: Array,
    at: Array,
    terms: Array,
    margins: Array,
    how: Splitter,
    salt: int,
    columns: Array,
    step: float,
    room: _Room,
    nodes: Array,
    values: Array,
) -> None:
    """Grow a tree at each client, and add it to that client's outputs."""
    cells, totals, width = room.cells, room.totals, how.width
    for client in range(len(spans)):
        first, stop, tree, count = spans[client, 0], spans[client, 2], nodes[client], np.int64(1)
        reached, learned, own = at[first:stop], at[first : spans[client, 1]], terms[first:stop]
        for row in range(len(reached)):
            reached[row] = 0
        for level in range(OWN_DEPTH):
            sizes, none = how.sizes, np.int64(-1)
            histograms.add_rows(
                binned, offset + first, own, learned, tree[:count], none, columns, sizes, room.rows, cells
            )
            count = split_leaves(how, salt + level, cells, columns, tree, count, totals, room.gains)
            descend(binned, offset + first, tree, np.int64(1), reached)
        for node in range(count):
            for output in range(width if tree[node, CHILD] == node else 0):
                values[client, node, output] = (
                    -step * totals[node, 1 + output] / (totals[node, 1 + width + output] + how.l2)
                )
        add_values(values[client], reached, margins[first:stop])


def fit_tables(
    pool: WorkerPool,
    binned: Array,
    target: Array,
    counts: Indexes,
    loss: Loss,
    bins: Bins,
    forest: Forest,
    fit: LocalFit,
    seed: int,
    weights: Array,
) -> Tables:
    """The fit at clients that each have rows, which are contiguous by client."""
    edges = np.concatenate([[0], np.cumsum(counts)])

    def job(_: object, piece: slice) -> Tables:
        span = slice(int(edges[piece.start]), int(edges[piece.stop]))
        width = len(forest.intercept)
        rows = OwnRows(binned, span.start, target[span], counts[piece], loss, width, weights=weights[span])
        tables = rows.start_alone() if fit.alone else rows.follow(forest, fit.intercept_l2, fit.leaf_l2)
        return tables | (
            rows.boost(bins.sizes, len(bins.edges), range(fit.own_trees), seed) if fit.own_trees else {}
        )

    # Each piece goes through every tree in Python, so it must be far heavier than one call of a kernel.
    parts = pool.map(job, cut(counts * 50 + bool(fit.own_trees) * 10 * bins.sizes.sum()))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

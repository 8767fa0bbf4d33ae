"""Clients' part in growing trees, and what they remember from one request to the next."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from evenfed.backends.compiled.subgroups import sums_by_group
from evenfed.backends.compiled.workspace import WorkerPool
from evenfed.backends.row_weights import bounded
from evenfed.backends.trees import histograms, routing
from evenfed.backends.trees.gradients import fill_terms, weigh_terms
from evenfed.exchange import LOSS_FLOOR, Indexes, Part, Vector
from evenfed.exchange.boosting import Grow, Histograms
from evenfed.exchange.by_group import GroupGrow, GroupHistograms
from evenfed.exchange.forest import MOST_DEPTH, Nodes, lanes_for
from evenfed.metrics.scoring import Rows, ratio
from evenfed.tasks.losses import Loss, against_null

Array = np.ndarray
_PIECE = 16_384  # rows that repay waking a thread


@dataclass(eq=False)
class _Progress:
    """Where rows stand under one booster. It only saves work: any request can be answered without it."""

    margins: Array  # the finished trees' sum
    trees: int
    cells: Vector  # room for its histograms, since fresh memory costs more than filling it does
    # By a growing tree's number: each row's leaf, and how many nodes the tree had.
    at: dict[int, tuple[Array, int]] = field(default_factory=dict)


class Boosters:
    """The binned training rows of some clients, and then their validation rows."""

    def __init__(
        self, binned: Array, target: Array, counts: Indexes, loss: Loss, width: int, pool: WorkerPool
    ) -> None:
        self._binned, self._target, self._loss, self._pool = binned, target, loss, pool
        self._parts = Rows(np.concatenate([[0], np.cumsum(counts.T)]))
        self._counts, self._held_out = counts, Rows(np.concatenate([[0], np.cumsum(counts[:, 1])]))
        self._owners = self._parts.repeat(np.tile(np.arange(len(counts), dtype=np.int32), 2))
        self._terms = np.zeros((len(target), lanes_for(width)), np.float32)
        self._no_cells = np.zeros((0, lanes_for(width)))
        self._losses = np.empty(len(target), np.float32)
        self._known: dict[str, _Progress] = {}
        self._null: dict[Part, tuple[Vector, Vector]] = {}
        self._builder = histograms.Builder(binned, pool)

    def keep_only(self, keys: set[str]) -> bool:
        """Forget other boosters, and say whether any is left."""
        self._known = {key: progress for key, progress in self._known.items() if key in keys}
        return bool(self._known)

    def grow(self, request: Grow, weighing: tuple[Vector, Array] | None = None) -> Histograms:
        """The reply's cells are overwritten by the same booster's next round.

        `weighing` is some weights and each row's place among them. By default a row has its client's.
        """
        progress, (training, held_out) = self._advance(request), self._counts.T
        sums, with_validation = self._parts.sums(self._losses).reshape(2, -1), request.part != "train"
        rows = training + with_validation * held_out
        losses, count = (sums[0] + with_validation * sums[1]) / np.maximum(rows, 1), int(rows.sum())
        squares = self._held_out.sums(np.square(self._losses[training.sum() :], dtype=np.float64))
        if request.q or request.usual_rows:
            weighing = _weights(request, losses, rows), self._owners
        if weighing:
            weights, places = weighing
            self._in_pieces(count, lambda span: weigh_terms(weights, places[span], self._terms[span]))
        validation = np.column_stack([sums[1], squares]) / np.maximum(held_out, 1)[:, None]
        return Histograms(request.clients, losses, validation, self._histograms(request, progress, count))

    def grow_by_group(self, request: GroupGrow, codes: Array) -> GroupHistograms:
        found, training = self.grow(request, (request.weights, codes)), self._counts[:, 0].sum()
        sums = [
            sums_by_group(codes[part], len(request.groups), self._losses[part])
            for part in (slice(training), slice(training, None))
        ]
        return GroupHistograms(found.clients, found.losses, found.validation, found.cells, np.array(sums))

    def _advance(self, request: Grow) -> _Progress:
        """Bring rows to the request's trees, and work out their terms and losses."""
        (before, key), forest, binned = request.keys, request.forest, self._binned
        repeated = key in self._known
        progress = self._known.pop(key if repeated else before, None)
        if progress is None:
            fresh, depth = np.zeros((len(self._target), len(forest.intercept)), np.float32), forest.depth
            progress = _Progress(fresh, len(forest), self._no_cells)

            def start_over(span: slice) -> None:
                room = np.empty(routing.BLOCK, np.uint16)
                trees = forest.nodes, forest.starts, depth, forest.values
                routing.add_trees(binned, span.start, *trees, room, fresh[span])

            self._in_pieces(len(fresh), start_over)
        elif repeated:  # the first reply may still be in use
            progress.cells = self._no_cells
        moves: list[tuple[Nodes, int, Array, Array | None]] = []
        for tree in range(progress.trees, len(forest) + len(request.growing)):
            nodes, values = (
                forest.tree(tree) if tree < len(forest) else (request.growing[tree - len(forest)], None)
            )
            at, size = progress.at.pop(tree, (None, 0))
            if at is None or size > len(nodes):  # kernels trust that a row is at a node of the tree
                at, levels = np.zeros(len(self._target), np.uint16), MOST_DEPTH * (len(nodes) > 1)
            else:
                levels = int(len(nodes) > size)
            moves.append((nodes, levels, at, values))
            if values is None:
                progress.at[tree] = at, len(nodes)

        def move(span: slice) -> None:
            for nodes, levels, at, values in moves:
                routing.descend(binned, span.start, nodes, levels, at[span])
                if values is not None:
                    routing.add_values(values, at[span], progress.margins[span])
            if not self._loss.stratified:
                fill(span)

        def fill(span: slice) -> None:
            rows = progress.margins[span], self._target[span], self._terms[span], self._losses[span]
            fill_terms(self._loss, forest.intercept, *rows)

        self._in_pieces(len(self._target), move)
        if self._loss.stratified:
            self._pool.map(lambda _, span: fill(span), self._compared(request.part))
            self._make_relative(request.part)
        progress.trees, self._known[key] = len(forest), progress
        return progress

    def _compared(self, part: Part) -> list[slice]:
        """The rows that a stratified loss takes together. Held-out rows join no training risk set."""
        training = int(self._counts[:, 0].sum())
        return [slice(training), slice(training, None)] if part == "train" else [slice(None)]

    def _make_relative(self, part: Part) -> None:
        """The rows' losses, so that a client's mean is a share of its null loss."""
        if part not in self._null:
            null = np.concatenate([self._loss.null(self._target[span]) for span in self._compared(part)])
            sums, rows = self._parts.sums(null).reshape(2, -1), self._counts.T
            factors = ratio(rows, sums) if part == "train" else np.tile(ratio(rows.sum(0), sums.sum(0)), 2)
            self._null[part] = null, self._parts.repeat(factors.ravel())
        self._losses[:] = against_null(self._losses, *self._null[part])

    def _histograms(self, request: Grow, progress: _Progress, count: int) -> Vector:
        spans, lanes = request.spans(), self._terms.shape[1]
        if len(progress.cells) < spans[-1]:
            progress.cells = histograms.aligned_cells(spans[-1] * 5 // 4, lanes)
        cells = progress.cells[: spans[-1]]
        trees = [
            histograms.Tree(
                progress.at[progress.trees + place][0][:count],
                nodes,
                columns,
                cells[slice(*spans[place : place + 2])],
            )
            for place, (nodes, columns) in enumerate(zip(request.growing, request.columns, strict=True))
        ]
        self._builder.fill(trees, request.bins.sizes, self._terms[:count])
        return cells

    def _in_pieces(self, count: int, job: Callable[[slice], None]) -> None:
        self._pool.map(lambda _, span: job(span), pieces(count))


def pieces(count: int) -> list[slice]:
    edges = np.linspace(0, count, min(max(count // _PIECE, 1), 32) + 1).astype(int).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


def _weights(request: Grow, losses: Vector, rows: Indexes) -> Vector:
    weights = ((losses + LOSS_FLOOR) / request.usual_loss) ** request.q
    weights *= request.usual_rows / np.maximum(rows, 1) if request.usual_rows else 1
    return bounded(weights)

"""Adding rows' terms into the cells of their leaf, column and bin.

Gradients change in every round, so a parent's histogram is stale by the time its children's are built, and
cannot be subtracted from. Rows are never reordered: each keeps its leaf in every growing tree.
"""

from typing import NamedTuple

import numpy as np

from evenfed.backends.cells import LANES, add_lanes, clear
from evenfed.backends.compiled.workspace import PIECE_OF_WORK, WorkerPool
from evenfed.exchange.forest import CHILD, MOST_DEPTH, leaves_of
from evenfed.jit import inlined, kernel

Array = np.ndarray
# Each pair of columns takes a block of rows in turn. Its cells must repay being fetched, and the rows' terms
# should stay in the cache.
_ROWS_A_LEAF, _SMALLEST_BLOCK, _LARGEST_BLOCK = 2048, 16_384, 262_144
_UPDATES_A_CELL = 20  # from which subtraction, a pass over the cells, saves more than it costs
_SAMPLE = 1000  # rows that tell which leaf is the largest
_ROWS_A_SHARE = 250_000  # that repay a thread its own copy of the cells
_NOWHERE = 2**32 - 1
_ROOT = np.zeros((1, 2), np.uint16)


class Room(NamedTuple):
    """One thread's: each leaf's first cell, and a block's rows with those of their leaves."""

    firsts: Array
    picks: Array
    bases: Array


def room() -> Room:
    return Room(np.zeros(2 << MOST_DEPTH, np.uint32), *np.empty((2, _LARGEST_BLOCK), np.uint32))


class Tree(NamedTuple):
    """A growing tree: each row's leaf, and its histogram by leaf, column and bin."""

    at: Array
    nodes: Array
    columns: Array
    cells: Array


class Builder:
    """Fills trees' histograms, on as many threads as that repays."""

    def __init__(self, binned: Array, pool: WorkerPool) -> None:
        self._binned, self._pool = binned, pool
        self._rooms = [room() for _ in range(pool.threads)]

    def fill(self, trees: list[Tree], sizes: Array, terms: Array) -> None:
        """With many rows, a tree's largest leaf is found by subtraction: all rows less its other leaves."""
        updates = len(terms) * sum(len(tree.columns) for tree in trees)
        if len(trees) < 3 or updates < _UPDATES_A_CELL * sum(len(tree.cells) for tree in trees):
            return self._add(trees, [-1] * len(trees), sizes, terms)
        used = np.unique(np.concatenate([tree.columns for tree in trees]))
        root = Tree(
            np.zeros(len(terms), np.uint16), _ROOT, used, aligned_cells(sizes[used].sum(), terms.shape[1])
        )
        largest = [int(np.bincount(tree.at[:: len(terms) // _SAMPLE + 1]).argmax()) for tree in trees]
        self._add([root, *trees], [-1, *largest], sizes, terms)
        column_of = np.repeat(used, sizes[used])
        for tree, leaf in zip(trees, largest, strict=True):
            leaves, wanted = leaves_of(tree.nodes), np.bincount(tree.columns, minlength=len(sizes)) > 0
            by_leaf = tree.cells.reshape(len(leaves), -1, terms.shape[1])
            by_leaf[np.searchsorted(leaves, leaf)] = root.cells[wanted[column_of]] - by_leaf.sum(axis=0)
        return None

    def _add(self, trees: list[Tree], skipped: list[int], sizes: Array, terms: Array) -> None:
        """A thread takes a tree at a time, or a share of its rows where threads are to spare."""
        count, threads = len(terms), self._pool.threads
        shares = max(min(-(-2 * threads // max(len(trees), 1)), count // _ROWS_A_SHARE), 1)
        tasks = [(*each, share) for each in zip(trees, skipped, strict=True) for share in range(shares)]

        def add(_: object, piece: slice) -> list[tuple[Array, Array]]:
            work, apart = self._rooms.pop(), []
            for (at, nodes, columns, cells), leaf, share in tasks[piece]:
                first, stop = count * share // shares, count * (share + 1) // shares
                into = aligned_cells(*cells.shape) if share else cells
                add_rows(
                    self._binned,
                    first,
                    terms[first:stop],
                    at[first:stop],
                    nodes,
                    leaf,
                    columns,
                    sizes,
                    work,
                    into,
                )
                apart += [(cells, into)] * bool(share)
            self._rooms.append(work)
            return apart

        work = sum(count * len(tree.columns) + len(tree.cells) for tree in trees) * terms.shape[1] // LANES
        each = [slice(task, task + 1) for task in range(len(tasks))]
        for apart in self._pool.map(add, each if work > PIECE_OF_WORK else [slice(None)]):
            for cells, into in apart:
                cells += into


def aligned_cells(count: int, lanes: int) -> Array:
    """So that no cell straddles more cache lines than it must."""
    spare = np.empty(count * lanes + 8)
    skip = -spare.ctypes.data // spare.itemsize % 8
    return spare[skip : skip + count * lanes].reshape(count, lanes)


@kernel
def add_rows(
    binned: Array,
    first: int,
    terms: Array,
    at: Array,
    nodes: Array,
    skipped: int,
    columns: Array,
    sizes: Array,
    work: Room,
    cells: Array,
) -> None:
    """Sum the rows from `first` on, which are `at` the leaves of `nodes`, but for the `skipped` leaf's."""
    firsts, picks, bases = work
    stride = leaves = 0
    for column in columns:
        stride += sizes[column]
    for node in range(len(nodes)):
        is_leaf = nodes[node, CHILD] == node
        firsts[node] = leaves * stride if is_leaf and node != skipped else _NOWHERE
        leaves += is_leaf
    clear(cells[: leaves * stride])
    block = min(max(_ROWS_A_LEAF * leaves, _SMALLEST_BLOCK), _LARGEST_BLOCK)
    for start in range(0, len(at), block):
        count = 0
        for row in range(start, min(start + block, len(at))):
            base = firsts[at[np.uint64(row)]]
            picks[np.uint64(count)], bases[np.uint64(count)] = row, base
            count += base != _NOWHERE
        if cells.shape[1] == LANES:  # the usual case, with a constant for the compiler
            _add_block(binned, first, terms, picks[:count], bases, columns, sizes, cells, LANES)
        else:
            _add_block(binned, first, terms, picks[:count], bases, columns, sizes, cells, cells.shape[1])


@inlined
def _add_block(
    binned: Array,
    first: int,
    terms: Array,
    picks: Array,
    bases: Array,
    columns: Array,
    sizes: Array,
    cells: Array,
    lanes: int,
) -> None:
    offset = 0
    for pair in range(0, len(columns) - 1, 2):
        one, other = binned[columns[pair], first:], binned[columns[pair + 1], first:]
        beside = offset + sizes[columns[pair]]
        for place in range(len(picks)):
            row, base = picks[place], np.int64(bases[place])
            both = base + offset + one[row], base + beside + other[row]
            for lane in range(0, lanes, LANES):
                add_lanes(cells, both, terms, row, lane)
        offset = beside + sizes[columns[pair + 1]]
    if len(columns) % 2:
        last = binned[columns[-1], first:]
        for place in range(len(picks)):
            for lane in range(0, lanes, LANES):
                add_lanes(cells, (offset + bases[place] + last[picks[place]],), terms, picks[place], lane)

"""Boosted trees as plain arrays, and the bins that they split on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange.roster import Indexes, Vector
from evenfed.packing import message

MOST_BINS, MOST_DEPTH = 256, 10
OWN_DEPTH = 3  # of a tree that one client grows
OWN_NODES = 2 ** (OWN_DEPTH + 1) - 1
COLUMN_SHARE = 0.7  # that one tree may split on
NO_EDGE = np.finfo(np.float32).max
# A node is a row of uint16: its column, its left child, and a bit for each bin that goes to the right child,
# which follows the left. A leaf is its own child and has no bit set, so a row that reaches it stays there.
COLUMN, CHILD, BITS = 0, 1, 2
NODE_SIZE = BITS + MOST_BINS // 16

Nodes = NDArray[np.uint16]


@message
@dataclass(frozen=True, eq=False)
class Bins:
    """Each column's cells as one byte. Numbers come before categories, and bin 0 is for missing cells."""

    edges: NDArray[np.float32]  # (numbers, edges), rising, padded with NO_EDGE; x ≤ the first is bin 1
    levels: NDArray[np.uint8]  # the bin of each category level; the rarest share bin 0
    sizes: Indexes  # how many bins each column has

    def fit(self, numbers: int, levels: Indexes) -> bool:
        """Whether they are sound, for so many number columns and category columns of so many levels."""
        if not (
            _is(self.edges, np.float32, numbers, None)
            and _is(self.levels, np.uint8, levels.sum())
            and _is(self.sizes, np.int64, numbers + len(levels))
        ):
            return False
        return bool(
            np.isfinite(self.edges).all()
            and (self.edges[:, 1:] >= self.edges[:, :-1]).all()
            and np.array_equal(self.sizes[:numbers], 2 + (self.edges < NO_EDGE).sum(axis=1))
            and (self.levels < np.repeat(self.sizes[numbers:], levels)).all()
            and ((self.sizes >= 1) & (self.sizes <= MOST_BINS)).all()
        )


@message
@dataclass(frozen=True, eq=False)
class Forest:
    """A row's outputs are the intercept plus the value of its leaf in each tree."""

    intercept: NDArray[np.float32]
    nodes: Nodes  # tree after tree; children are counted from their tree's root
    values: NDArray[np.float32]  # (nodes, outputs)
    starts: Indexes  # each tree's root, and the end
    rates: Vector  # the learning rate that each tree's values include

    @classmethod
    def empty(cls, width: int) -> "Forest":
        nodes, values = np.zeros((0, NODE_SIZE), np.uint16), np.zeros((0, width), np.float32)
        return cls(np.zeros(width, np.float32), nodes, values, np.zeros(1, np.int64), np.zeros(0))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def tree(self, index: int) -> tuple[Nodes, NDArray[np.float32]]:
        span = slice(*self.starts[index : index + 2])
        return self.nodes[span], self.values[span]

    def first(self, trees: int) -> "Forest":
        end = self.starts[trees]
        return Forest(
            self.intercept, self.nodes[:end], self.values[:end], self.starts[: trees + 1], self.rates[:trees]
        )

    def plus(self, nodes: Nodes, values: NDArray[np.float32], rate: float = 1.0) -> "Forest":
        nodes, values = np.concatenate([self.nodes, nodes]), np.concatenate([self.values, values])
        return Forest(
            self.intercept, nodes, values, np.append(self.starts, len(nodes)), np.append(self.rates, rate)
        )

    @cached_property
    def leaves(self) -> Indexes:
        return np.flatnonzero(self._children() == np.arange(len(self.nodes)))

    @cached_property
    def depth(self) -> int:
        """Of the deepest tree, counted no further than one past `MOST_DEPTH`."""
        return int(self._levels().max(initial=0))

    def _children(self) -> Indexes:
        return np.repeat(self.starts[:-1], np.diff(self.starts)) + self.nodes[:, CHILD]

    def _levels(self) -> Indexes:
        children = self._children()
        levels, forks = np.zeros(len(children), np.int64), children != np.arange(len(children))
        for level in range(MOST_DEPTH + 1):
            below = children[forks & (levels == level)]
            levels[below] = levels[below + 1] = level + 1
        return levels

    def damage(self, columns: int, width: int) -> str | None:
        """What keeps it from being a forest on so many columns. Kernels trust one that has none."""
        if not (
            _is(self.intercept, np.float32, width)
            and _is(self.nodes, np.uint16, None, NODE_SIZE)
            and _is(self.values, np.float32, len(self.nodes), width)
            and _is(self.starts, np.int64, None)
            and _is(self.rates, np.float64, len(self.starts) - 1)
            and self.starts[:1].tolist() + self.starts[-1:].tolist() == [0, len(self.nodes)]
            and (self.starts[1:] > self.starts[:-1]).all()
        ):
            return "the trees' arrays do not match one another"
        if not is_usable(self.intercept).all():
            return "the trees' intercept is too large, or not a number"
        places, children = np.arange(len(self.nodes)), self._children()
        ends = np.repeat(self.starts[1:], np.diff(self.starts))
        leaves = children == places
        stray = np.where(
            leaves, self.nodes[:, BITS:].any(axis=1), (children < places) | (children + 1 >= ends)
        )
        for marked, problem in (
            (places[stray], "has a branch that leads nowhere"),
            (
                places[:0] if stray.any() else places[self._levels() > MOST_DEPTH],
                f"is deeper than {MOST_DEPTH} levels",
            ),
            (places[self.nodes[:, COLUMN] >= max(columns, 1)], "splits on a column that the model lacks"),
            (places[~is_usable(self.values).all(axis=1)], "has a value that is too large, or not a number"),
        ):
            if len(marked):
                return f"tree {np.searchsorted(self.starts, marked[0], side='right')} {problem}"
        return None


@dataclass(frozen=True, eq=False)
class Trees:
    """The trees of a model, and their share of its outputs. A linear model has the rest."""

    share: float
    bins: Bins
    forest: Forest


def draws(columns: int, seed: int, tree: int, most: int | None = None) -> tuple[Indexes, int]:
    """The columns that a tree may split on, and the salt of its splits' random draws."""
    count, random = max(round(COLUMN_SHARE * columns), min(columns, 3)), np.random.default_rng([seed, tree])
    return np.sort(random.permutation(columns)[:count][:most]), int(random.integers(2**30))


def leaves_of(nodes: Nodes) -> Indexes:
    return np.flatnonzero(nodes[:, CHILD] == np.arange(len(nodes)))


def lanes_for(width: int) -> int:
    """The length of a histogram's cell: rows, gradients and second derivatives, padded to whole vectors."""
    return (2 * width + 4) // 4 * 4


def is_usable(values: np.ndarray) -> NDArray[np.bool_]:
    """Whether each is so small that a forest's worth of them adds up to a finite float32."""
    return np.abs(values) < 1e30


def _is(array: Any, dtype: type, *shape: int | None) -> bool:
    return (
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(size in (None, found) for size, found in zip(shape, array.shape, strict=True))
    )

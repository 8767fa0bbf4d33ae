"""Taking rows down trees. A step has no branch, so the rows of a loop do not wait for one another."""

from typing import Any

import numpy as np

from evenfed.exchange.forest import BITS, CHILD, COLUMN
from evenfed.jit import inlined, kernel

Array = np.ndarray
BLOCK = 2048  # rows that go through a whole forest together


@inlined
def next_node(binned: Array, row: int, nodes: Array, node: Any) -> int:
    node = np.uint64(node)
    place = binned[nodes[node, COLUMN], np.uint64(row)]
    return nodes[node, CHILD] + ((nodes[node, np.uint64(BITS + (place >> 4))] >> (place & 15)) & 1)


@kernel
def descend(binned: Array, first: int, nodes: Array, levels: int, at: Array) -> None:
    """Move the rows from `first` on, which are `at` some nodes, so many levels down."""
    for _ in range(levels):
        for place in range(len(at)):
            at[place] = next_node(binned, first + place, nodes, at[place])


@kernel
def add_values(values: Array, at: Array, out: Array) -> None:
    for output in range(out.shape[1]):
        for place in range(len(at)):
            out[place, output] += values[at[place], output]


@kernel
def add_trees(
    binned: Array, first: int, nodes: Array, starts: Array, depth: int, values: Array, at: Array, out: Array
) -> None:
    """Add each tree's leaf to the outputs of the rows from `first` on. `at` is room for a block of them."""
    for start in range(0, len(out), len(at)):
        block = out[start : start + len(at)]
        reached = at[: len(block)]
        for tree in range(len(starts) - 1):
            for place in range(len(reached)):
                reached[place] = 0
            descend(binned, first + start, nodes[starts[tree] : starts[tree + 1]], depth, reached)
            add_values(values[starts[tree] :], reached, block)

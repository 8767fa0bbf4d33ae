"""The tree kernels again, in plain NumPy and a row at a time."""

import numpy as np

from evenfed.exchange.forest import BITS, CHILD, COLUMN, NODE_SIZE, Forest


def binned(numbers, codes, bins):
    """(rows, columns), from numbers with NaN for a missing cell."""
    of_numbers = [
        np.where(np.isnan(cells), 0, 1 + np.searchsorted(edges, cells, side="left"))
        for cells, edges in zip(numbers.T, bins.edges, strict=True)
    ]
    return np.column_stack([*of_numbers, *np.append(bins.levels, 0)[codes].T]).astype(int)


def goes_right(node):
    return [bool(int(word) >> bit & 1) for word in node[BITS:] for bit in range(16)]


def leaves(nodes, cells):
    """Each row's leaf."""
    sides, found = list(map(goes_right, nodes)), []
    for row in cells:
        at = 0
        while nodes[at, CHILD] != at:
            at = int(nodes[at, CHILD]) + sides[at][row[nodes[at, COLUMN]]]
        found.append(at)
    return np.array(found, int)


def margins(forest, cells):
    trees = map(forest.tree, range(len(forest)))
    start = np.tile(forest.intercept.astype(float), (len(cells), 1))
    return sum((values[leaves(nodes, cells)] for nodes, values in trees), start)


def terms(outputs, target, is_class):
    """Each row's loss, gradients and second derivatives."""
    if not is_class:
        errors = outputs - target[:, None]
        return errors[:, 0] ** 2 / 2, errors, np.ones_like(errors)
    full = np.column_stack([0 * outputs, outputs]) if outputs.shape[1] == 1 else outputs
    chances = np.exp(full) / np.exp(full).sum(axis=1, keepdims=True)
    gradients, kept = chances - np.eye(full.shape[1])[target], slice(-outputs.shape[1], None)
    return (
        -np.log(chances[np.arange(len(target)), target]),
        gradients[:, kept],
        (chances * (1 - chances))[:, kept],
    )


def histogram(nodes, columns, sizes, cells, values):
    """The sums of `values` by leaf, column and bin."""
    at, parts = leaves(nodes, cells), []
    for leaf in np.flatnonzero(nodes[:, CHILD] == np.arange(len(nodes))):
        for column in columns:
            parts.append(np.zeros((sizes[column], values.shape[1])))
            np.add.at(parts[-1], cells[at == leaf, column], values[at == leaf])
    return np.concatenate(parts)


def random_tree(random, sizes, depth):
    """Some of its branches end early."""
    nodes, frontier = [np.zeros(NODE_SIZE, np.uint16)], [0]
    for _ in range(depth):
        forks, frontier = [leaf for leaf in frontier if leaf == frontier[0] or random.random() < 0.7], []
        for fork in forks:
            nodes[fork][:BITS] = random.integers(len(sizes)), len(nodes)
            nodes[fork][BITS:] = random.integers(2**16, size=NODE_SIZE - BITS)
            for _ in range(2):
                frontier.append(len(nodes))
                nodes.append(np.zeros(NODE_SIZE, np.uint16))
                nodes[-1][CHILD] = frontier[-1]
    return np.array(nodes)


def random_forest(random, sizes, width, trees=3):
    empty = Forest.empty(width)
    forest = Forest(
        random.normal(size=width).astype(np.float32), empty.nodes, empty.values, empty.starts, empty.rates
    )
    for _ in range(trees):
        nodes = random_tree(random, sizes, 3)
        forest = forest.plus(
            nodes, random.normal(0, 0.5, (len(nodes), width)).astype(np.float32), random.random()
        )
    return forest

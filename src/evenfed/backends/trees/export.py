"""Trees in the columns' own names and units, for people and their programs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.exchange.forest import BITS, CHILD, COLUMN, Nodes, Trees

Node = dict[str, Any]


def readable_trees(trees: Trees, encoder: Encoder, names: Sequence[str]) -> list[list[Node]]:
    """Each tree as a list of nodes, the root first. The first tree's leaves include the intercept."""
    bins, forest, numbers = trees.bins, trees.forest, len(encoder.mean)
    level_bins = np.split(bins.levels, np.cumsum(list(map(len, encoder.categories)), dtype=int))

    def fork(node: Nodes) -> Node:
        column, left = int(node[COLUMN]), int(node[CHILD])
        goes_right = np.unpackbits(node[BITS:].astype("<u2").view(np.uint8), bitorder="little")[
            : bins.sizes[column]
        ]
        if column < numbers:
            on_left = np.count_nonzero(goes_right[1:] == 0)
            edge = float([-np.inf, *bins.edges[column, : len(goes_right) - 2], np.inf][on_left])
            if encoder.standardize and encoder.gain[column]:
                edge = edge / encoder.gain[column] + encoder.mean[column]
            test: Node = {"threshold": edge}
        else:
            levels, places = encoder.categories[column - numbers], level_bins[column - numbers]
            test = {"categories": [levels[one] for one in np.flatnonzero(goes_right[places] == 0)]}
        missing = left + int(goes_right[0])
        return {"column": names[column], **test, "left": left, "right": left + 1, "missing": missing}

    def tree(index: int) -> list[Node]:
        nodes, values = forest.tree(index)
        values = (values + (index == 0) * forest.intercept).tolist()
        return [
            {"value": values[place]} if node[CHILD] == place else fork(node)
            for place, node in enumerate(nodes)
        ]

    return list(map(tree, range(len(forest))))

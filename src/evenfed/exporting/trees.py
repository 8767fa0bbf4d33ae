"""Trees as one `TreeEnsembleRegressor`, which runtimes have fast code for."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.exchange.forest import BITS, CHILD, COLUMN, Bins, Forest, Nodes
from evenfed.exporting.encoding import Encoded
from evenfed.exporting.graph import ML, Graph


def leaf_sums(graph: Graph, encoder: Encoder, encoded: Encoded, bins: Bins, forests: Sequence[Forest]) -> str:
    """The sum of each row's leaves, without any intercept."""
    ensemble = _Ensemble(bins)
    for forest in forests:
        for index in range(len(forest)):
            ensemble.add_tree(*forest.tree(index))
    columns, width = _columns(graph, encoder, encoded, bins), forests[0].values.shape[1]
    sums = graph.op("TreeEnsembleRegressor", columns, domain=ML, n_targets=width, **ensemble.attributes)
    return graph.cast(sums, float)


def _columns(graph: Graph, encoder: Encoder, encoded: Encoded, bins: Bins) -> str:
    """Numbers in float32, as they were binned, and each category's bin.

    Only a column that had missing cells in training has a branch for them. In another they are the mean.
    """
    op, blocks = graph.op, []
    if encoded.numbers:
        is_flagged = np.isin(np.arange(len(encoder.mean)), encoder.flagged)
        numbers = op("Where", op("And", encoded.missing, is_flagged), np.nan, encoded.numbers)
        blocks.append(graph.cast(numbers, np.float32))
    for codes, levels in zip(encoded.codes, by_column(encoder, bins.levels), strict=True):
        blocks.append(op("Gather", _as_value(levels[:, None]), codes))
    return graph.beside(blocks)


def _as_value(bins: Any) -> np.ndarray:
    """Negative, since onnxruntime 1.21 is very slow to load chains of tests for small positive numbers."""
    return -1 - np.asarray(bins, np.float32)


def by_column(encoder: Encoder, of_levels: np.ndarray) -> list[np.ndarray]:
    """What all levels have, as a table for each category column. Its first row is for none, and is 0."""
    stops = np.cumsum(list(map(len, encoder.categories)), dtype=int)
    return [np.insert(part, 0, 0, axis=0) for part in np.split(of_levels, stops)[:-1]]


class _Ensemble:
    """The operator's lists of nodes and leaves."""

    def __init__(self, bins: Bins) -> None:
        self._bins, self._tree = bins, -1
        self.attributes: dict[str, list[Any]] = defaultdict(list)

    def add_tree(self, nodes: Nodes, values: np.ndarray) -> None:
        """Runtimes need nodes numbered without gaps, and a client's own tree has unused places."""
        self._tree, self._numbers = self._tree + 1, count()
        waiting = [(0, next(self._numbers))]
        for place, number in waiting:
            if (child := int(nodes[place, CHILD])) == place:
                self._leaf(number, values[place])
            else:
                left, right = islice(self._numbers, 2)
                self._fork(number, nodes[place], left, right)
                waiting += [(child, left), (child + 1, right)]

    def _leaf(self, number: int, values: np.ndarray) -> None:
        self._node(number, "LEAF", 0, 0.0, 0, 0)
        for output, value in enumerate(values.tolist()):
            self._append("target", treeids=self._tree, nodeids=number, ids=output, weights=value)

    def _fork(self, number: int, node: Nodes, left: int, right: int) -> None:
        column, edges = int(node[COLUMN]), self._bins.edges
        bits = np.unpackbits(node[BITS:].astype("<u2").view(np.uint8), bitorder="little")
        goes_left = bits[: self._bins.sizes[column]] == 0
        if column < len(edges):
            ends = [-np.inf, *edges[column, : len(goes_left) - 2].tolist(), np.inf]
            threshold = ends[np.count_nonzero(goes_left[1:])]
            self._node(number, "BRANCH_LEQ", column, threshold, left, right, int(goes_left[0]))
            return
        # A set of categories is a chain of tests for one each, along the side that has fewer.
        members, found, otherwise = np.flatnonzero(goes_left), left, right
        if len(members) > len(goes_left) / 2:
            members, found, otherwise = np.flatnonzero(~goes_left), right, left
        tests = _as_value(members).tolist() or [0.0]  # which no bin is
        links = [number, *islice(self._numbers, len(tests) - 1), otherwise]
        for member, link, following in zip(tests, links, links[1:], strict=False):
            self._node(link, "BRANCH_EQ", column, member, found, following)

    def _node(
        self, number: int, mode: str, column: int, value: float, true: int, false: int, missing: int = 0
    ) -> None:
        self._append("nodes", treeids=self._tree, nodeids=number, modes=mode, featureids=column, values=value)
        self._append("nodes", truenodeids=true, falsenodeids=false, missing_value_tracks_true=missing)

    def _append(self, prefix: str, **entries: Any) -> None:
        for name, entry in entries.items():
            self.attributes[f"{prefix}_{name}"].append(entry)

"""Trees as one `TreeEnsembleRegressor`, which runtimes have fast code for."""

from collections import defaultdict
from collections.abc import Sequence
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
        blocks.append(op("Gather", levels[:, None].astype(np.float32), codes))
    return graph.beside(blocks)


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
        """Nodes are listed from the root down, so the places that a client's own tree never used are not."""
        self._tree += 1
        self._spare, waiting = len(nodes), [0]
        for place in waiting:
            if (left := int(nodes[place, CHILD])) == place:
                self._leaf(place, values[place])
            else:
                self._fork(place, nodes[place])
                waiting += [left, left + 1]

    def _leaf(self, place: int, values: np.ndarray) -> None:
        self._node(place, "LEAF", 0, 0.0, 0, 0)
        for output, value in enumerate(values.tolist()):
            self._append("target", treeids=self._tree, nodeids=place, ids=output, weights=value)

    def _fork(self, place: int, node: Nodes) -> None:
        column, left, edges = int(node[COLUMN]), int(node[CHILD]), self._bins.edges
        bits = np.unpackbits(node[BITS:].astype("<u2").view(np.uint8), bitorder="little")
        goes_left = bits[: self._bins.sizes[column]] == 0
        if column < len(edges):
            ends = [-np.inf, *edges[column, : len(goes_left) - 2].tolist(), np.inf]
            threshold = ends[np.count_nonzero(goes_left[1:])]
            self._node(place, "BRANCH_LEQ", column, threshold, left, left + 1, int(goes_left[0]))
            return
        # A set of categories is a chain of tests for one each, along the side that has fewer.
        members, found, otherwise = np.flatnonzero(goes_left), left, left + 1
        if len(members) > len(goes_left) / 2:
            members, found, otherwise = np.flatnonzero(~goes_left), left + 1, left
        links = [place, *range(self._spare, self._spare + len(members) - 1), otherwise]
        self._spare += len(links) - 2
        for member, link, following in zip(members.tolist() or [-1], links, links[1:], strict=False):
            self._node(link, "BRANCH_EQ", column, float(member), found, following)

    def _node(
        self, place: int, mode: str, column: int, value: float, true: int, false: int, missing: int = 0
    ) -> None:
        self._append("nodes", treeids=self._tree, nodeids=place, modes=mode, featureids=column, values=value)
        self._append("nodes", truenodeids=true, falsenodeids=false, missing_value_tracks_true=missing)

    def _append(self, prefix: str, **entries: Any) -> None:
        for name, entry in entries.items():
            self.attributes[f"{prefix}_{name}"].append(entry)

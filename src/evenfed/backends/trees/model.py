"""The layout of a linear model with trees beside it, and its predictions.

A vector of the linear model's size has no trees. A longer one goes on with the trees' share of the outputs,
and the arrays of their `Bins` and `Forest`.
"""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.backends.alone.scaling import marks_of
from evenfed.backends.compiled.model import LinearModel
from evenfed.backends.trees import routing
from evenfed.backends.trees.binning import Cells, cells_of, fill_bins
from evenfed.backends.trees.export import readable_trees
from evenfed.backends.trees.gradients import tree_width
from evenfed.data.encoder import Encoder
from evenfed.data.schema import NUMBER_ROLES, Inputs
from evenfed.errors import InputError
from evenfed.exchange import Indexes, Vector
from evenfed.exchange.forest import NODE_SIZE, OWN_DEPTH, OWN_NODES, Bins, Forest, Trees, is_usable
from evenfed.exchange.model import Model, Personal

Outputs = NDArray[np.float32]
_ARRAYS = {
    "share": np.float64,
    "edges": np.float32,
    "levels": np.uint8,
    "sizes": np.int64,
    "intercept": np.float32,
    "nodes": np.uint16,
    "values": np.float32,
    "starts": np.int64,
    "rates": np.float64,
}
_PREFIX = "trees."


class TreesModel(LinearModel):
    """Its outputs are the trees' and the linear model's, mixed by a share."""

    def __init__(self, name: str, encoder: Encoder) -> None:
        self._linear = LinearModel(next(iter(encoder.task.losses)), encoder)
        vars(self).update(vars(self._linear))
        self.spec = {"name": name, "family": "trees"}
        self._encoder, self._outputs = encoder, encoder.task.outputs
        self.tree_width = tree_width(encoder.task.loss(), self._outputs)
        self.levels = np.array(list(map(len, encoder.categories)), np.int64)
        count, schema = len(encoder.mean), encoder.schema
        named = (*schema.names(*NUMBER_ROLES), *schema.names("category"))
        self.columns = named if schema.kind == "table" else tuple(f"x{place}" for place in range(count))
        self._marks = marks_of(encoder)
        gain = np.array(encoder.gain)
        scales = np.where(gain > 0, gain, np.inf)
        # Of the encoded numbers.
        self.centres: np.ndarray = np.zeros(count) if encoder.standardize else np.array(encoder.mean)
        self.spreads: np.ndarray = 1.0 * (gain > 0) if encoder.standardize else 1 / scales

    def join(self, linear: Vector, trees: Trees) -> Vector:
        arrays = _arrays(trees)
        return np.concatenate([linear, [array.size for array in arrays], *map(np.ravel, arrays)], dtype=float)

    def trees(self, vector: Vector) -> Trees | None:
        if len(vector) == self.size:
            return None
        start = self.size + len(_ARRAYS)
        parts = np.split(vector[start:], np.cumsum(vector[self.size : start], dtype=np.int64)[:-1])
        share, edges, levels, sizes, intercept, nodes, values, starts, rates = map(
            np.asarray, parts, _ARRAYS.values()
        )
        bins = Bins(edges.reshape(len(self._marks), -1 if len(self._marks) else 1), levels, sizes)
        forest = Forest(
            intercept, nodes.reshape(-1, NODE_SIZE), values.reshape(-1, self.tree_width), starts, rates
        )
        return Trees(share.item(), bins, forest)

    def damage(self, bins: Bins, forest: Forest) -> str | None:
        if not bins.fit(len(self._marks), self.levels):
            return "the trees' bins do not match the columns"
        return forest.damage(len(self.columns), self.tree_width)

    def accepts(self, vector: Vector) -> bool:
        try:
            trees = self.trees(vector)
        except ValueError:
            return False
        return vector.ndim == 1 and (trees is None or self.damage(trees.bins, trees.forest) is None)

    def delivered(self, vector: Vector) -> Model:
        if (trees := self.trees(vector)) is None:
            return self._linear
        named = copy(self)
        named.spec = self.spec | {"name": "trees" if trees.share == 1 else "blend"}
        return named

    def to_tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        tensors, trees = super().to_tensors(vector[: self.size]), self.trees(vector)
        arrays = zip(_ARRAYS, _arrays(trees), strict=True) if trees else ()
        return tensors | {_PREFIX + name: array for name, array in arrays}

    def from_tensors(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        for name in _ARRAYS:
            if _PREFIX + name not in tensors:
                raise InputError(f'it has no tensor "{_PREFIX}{name}". Copy it again, or retrain.')
        share, *arrays = (tensors[_PREFIX + name] for name in _ARRAYS)
        bins, forest = Bins(*arrays[:3]), Forest(*arrays[3:])
        is_share = share.shape == (1,) and 0 <= share[0] <= 1
        _refuse(self.damage(bins, forest) if is_share else "the trees' share is not between 0 and 1")
        return self.join(super().from_tensors(tensors), Trees(float(share[0]), bins, forest))

    def export(self, vector: Vector) -> Any:
        trees = self.trees(vector)
        readable = {"trees": readable_trees(trees, self._encoder, self.columns)} if trees else {}
        return super().to_tensors(vector[: self.size]) | readable

    def check_personal(self, vector: Vector, personal: Personal) -> None:
        trees, tables, count = self.trees(vector), personal.tables, len(personal.clients)
        if trees is None or not tables:
            return
        width, own = self.tree_width, tables.get("nodes", np.zeros((0, 0))).shape[1:2]
        expected = {
            "intercepts": (np.float32, (count, width)),
            "alone": (np.bool_, (count,)),
            "leaves": (np.float32, (count, len(trees.forest.leaves), width)),
            "nodes": (np.uint16, (count, *own, OWN_NODES, NODE_SIZE)),
            "leaf_values": (np.float32, (count, *own, OWN_NODES, width)),
        }
        is_whole = "intercepts" in tables and ("nodes" in tables) == ("leaf_values" in tables)
        if not is_whole or any(expected.get(name) != (one.dtype, one.shape) for name, one in tables.items()):
            _refuse("the personal models do not match the trees")
        if not all(is_usable(table).all() for table in tables.values()):
            _refuse("a personal model has a value that is too large, or not a number")
        if "nodes" in tables:
            damage = self._own_forest(tables["nodes"], tables["leaf_values"]).damage(len(self.columns), width)
            _refuse(damage and f"among clients' own trees, {damage}")

    def outputs(
        self, vector: Vector, inputs: Inputs, personal: Personal | None = None, owners: Indexes | None = None
    ) -> Outputs:
        linear = super().outputs(vector[: self.size], inputs, linear_part(personal), owners)
        if (trees := self.trees(vector)) is None:
            return linear
        owners = np.full(len(linear), -1) if personal is None or owners is None else owners
        order, margins = (
            np.argsort(owners, kind="stable"),
            np.empty((len(linear), self.tree_width), np.float32),
        )
        binned = np.empty((len(self.columns), len(order)), np.uint8)
        fill_bins(self.cells(inputs), order, trees.bins.edges, trees.bins.levels, binned, 0)
        present, counts = np.unique(owners, return_counts=True)
        margins[order] = self.margins(trees.forest, binned, 0, present, counts, personal)
        return self.mixed(trees.share, linear, margins)

    def cells(self, inputs: Inputs) -> Cells:
        return cells_of(inputs.values, inputs.codes, self._marks)

    def margins(
        self,
        forest: Forest,
        binned: np.ndarray,
        first: int,
        owners: Indexes,
        counts: Indexes,
        personal: Personal | None,
    ) -> Outputs:
        """The trees' outputs for runs of rows from `first` on. A run's owner indexes `personal`, or is -1."""
        tables = personal.tables if personal else {}
        out, at = np.empty((counts.sum(), self.tree_width), np.float32), np.empty(routing.BLOCK, np.uint16)
        out[:] = forest.intercept
        if tables:
            by_row = np.repeat(owners, counts)
            out[by_row >= 0] = tables["intercepts"][by_row[by_row >= 0]]

        def add(trees: Forest, values: np.ndarray, depth: int, start: int, stop: int) -> None:
            routing.add_trees(
                binned, first + start, trees.nodes, trees.starts, depth, values, at, out[start:stop]
            )

        if not tables.keys() - {"intercepts"}:
            add(forest, forest.values, forest.depth, 0, len(out))
            return out
        values, stops = forest.values.copy(), np.cumsum(counts).tolist()
        for owner, start, stop in zip(owners.tolist(), [0, *stops], stops, strict=False):
            if owner < 0:
                add(forest, forest.values, forest.depth, start, stop)
            elif stop > start:
                if "leaves" in tables:
                    values[forest.leaves] = tables["leaves"][owner]
                if "alone" not in tables:
                    add(forest, values, forest.depth, start, stop)
                if "nodes" in tables:
                    own = self._own_forest(tables["nodes"][owner], tables["leaf_values"][owner])
                    add(own, own.values, OWN_DEPTH, start, stop)
        return out

    def mixed(self, share: float, linear: Outputs, margins: Outputs) -> Outputs:
        if self.tree_width < self._outputs:
            margins = np.hstack([-margins / 2, margins / 2])
        return margins if share == 1 else np.float32(1 - share) * linear + np.float32(share) * margins

    def _own_forest(self, nodes: np.ndarray, values: np.ndarray) -> Forest:
        nodes, values = nodes.reshape(-1, NODE_SIZE), values.reshape(-1, self.tree_width)
        starts = np.arange(0, len(nodes) + 1, OWN_NODES)
        return Forest(np.zeros(self.tree_width, np.float32), nodes, values, starts, np.ones(len(starts) - 1))


def linear_part(personal: Personal | None) -> Personal | None:
    return personal if personal is not None and len(personal.entries) else None


def _arrays(trees: Trees) -> list[np.ndarray]:
    bins, forest = trees.bins, trees.forest
    of_forest = forest.intercept, forest.nodes, forest.values, forest.starts, forest.rates
    return [np.array([trees.share]), bins.edges, bins.levels, bins.sizes, *of_forest]


def _refuse(damage: str | None) -> None:
    if damage:
        raise InputError(f"it is damaged: {damage}. Copy it again, or retrain.")

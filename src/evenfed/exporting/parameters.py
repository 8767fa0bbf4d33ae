"""One model's parameters, taken out of a run that may hold a model for every client."""

from dataclasses import dataclass, replace

import numpy as np

from evenfed.backends.trees.model import TreesModel
from evenfed.exchange import Vector
from evenfed.exchange.forest import Bins, Forest
from evenfed.exchange.model import Model, Personal, linear_weights


@dataclass(frozen=True, eq=False)
class Parameters:
    """A row's outputs are its inputs times `weights`, plus the sum of its leaves times `mixing`."""

    weights: np.ndarray  # a row for the intercept, each number, each mark of a missing cell and each level
    bins: Bins | None = None
    forests: tuple[Forest, ...] = ()  # without empty ones; their intercept is in `weights`
    mixing: np.ndarray | None = None


def parameters_of(
    layout: Model, vector: Vector, outputs: int, personal: Personal | None, slot: int
) -> Parameters:
    """The personal model in row `slot`, or without `personal` the shared one."""
    vector, own = vector.copy(), {}
    if personal is not None:
        vector[personal.entries] = personal.values[slot]
        own = {name: table[slot] for name, table in personal.tables.items()}
    tensors = layout.to_tensors(vector)
    weights = linear_weights(tensors)
    if weights.shape[1] < outputs:  # two classes share one score
        weights = np.hstack([-weights, weights])
    if not isinstance(layout, TreesModel) or (trees := layout.trees(vector)) is None:
        return Parameters(weights)
    shared = trees.forest
    if "leaves" in own:
        shared = replace(shared, values=shared.values.copy())
        shared.values[shared.leaves] = own["leaves"]
    forests = [] if "alone" in own else [shared]
    if "nodes" in own:
        forests.append(layout._own_forest(own["nodes"], own["leaf_values"]))
    is_log_odds = layout.tree_width < outputs  # of the second class, which both outputs share
    mixing = trees.share * (np.array([[-0.5, 0.5]]) if is_log_odds else np.eye(layout.tree_width))
    weights *= 1 - trees.share
    weights[0] += own.get("intercepts", shared.intercept) @ mixing
    return Parameters(weights, trees.bins, tuple(filter(len, forests)), mixing)

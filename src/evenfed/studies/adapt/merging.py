"""Personal models of different kinds, stored as one kind that predicts as each of them does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenfed.exchange import Vector
from evenfed.exchange.forest import CHILD, NODE_SIZE, OWN_NODES, Forest
from evenfed.exchange.model import Personal

Tables = dict[str, np.ndarray]


def join_personal(parts: Sequence[Personal], layout: Any, vector: Vector) -> Personal | None:
    """One `Personal` for the clients of all `parts`. What a client did not change has the shared values."""
    if not parts:
        return None
    entries = max((part.entries for part in parts), key=len)
    shared = vector[entries].astype(np.float32)
    values = [one.values if len(one.entries) else np.tile(shared, (len(one.clients), 1)) for one in parts]
    tables = [part.tables for part in parts]
    if len({tuple((name, one.shape[1:]) for name, one in own.items()) for own in tables}) > 1:
        forest = layout.trees(vector).forest
        most = max(own["nodes"].shape[1] if "nodes" in own else 0 for own in tables)
        has_leaves = any(own.keys() & {"leaves", "alone"} for own in tables)
        tables = [_filled(part, forest, has_leaves, most) for part in parts]
    clients = np.concatenate([part.clients for part in parts])
    order = clients.argsort()
    joined = {name: np.concatenate([own[name] for own in tables])[order] for name in tables[0]}
    return Personal(entries, clients[order], np.concatenate(values)[order], joined)


def _filled(part: Personal, forest: Forest, has_leaves: bool, trees: int) -> Tables:
    """Shared trees that a client does without get leaves of 0, and so do own trees that it lacks."""
    own, count = part.tables, len(part.clients)
    tables = {"intercepts": own.get("intercepts", np.tile(forest.intercept, (count, 1)))}
    if has_leaves:
        leaves = np.tile(forest.values[forest.leaves], (count, 1, 1))
        tables["leaves"] = own.get("leaves", np.zeros_like(leaves) if "alone" in own else leaves)
    if trees:
        tables["nodes"] = np.zeros((count, trees, OWN_NODES, NODE_SIZE), np.uint16)
        tables["nodes"][..., CHILD] = np.arange(OWN_NODES)
        tables["leaf_values"] = np.zeros((count, trees, OWN_NODES, len(forest.intercept)), np.float32)
        for name in own.keys() & {"nodes", "leaf_values"}:
            tables[name][:, : own[name].shape[1]] = own[name]
    return tables

"""Small federations for the data tests."""

import json

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.schema import Column, Features, Schema


def random_arrays(sizes, seed=0, classes=3, **keywords):
    random = np.random.default_rng(seed)
    clients = random.permutation(np.repeat([f"c{k}" for k in range(len(sizes))], sizes))
    X = random.normal(5, 2, (len(clients), 4))
    return Federation.from_arrays(X, random.integers(classes, size=len(clients)), clients, **keywords)


def table(columns, y, clients=None, split=None):
    """A table's federation from lists, where a list that holds text is a category and None is missing."""
    text = [name for name, cells in columns.items() if any(isinstance(cell, str) for cell in cells)]
    levels = tuple(tuple(sorted({cell for cell in columns[name] if cell})) for name in text)
    codes = [
        [known.index(cell) if cell else -1 for cell in columns[name]]
        for name, known in zip(text, levels, strict=True)
    ]
    values = [cells for name, cells in columns.items() if name not in text]
    rows = len(y)
    base = Federation.from_arrays(np.ones(rows), y, clients or ["a"] * rows, split=split or ["train"] * rows)
    features = Features(
        np.array(values, float).reshape(-1, rows).T, np.array(codes, np.int32).reshape(-1, rows).T, levels
    )
    schema = Schema(
        "table", tuple(Column(name, "category" if name in text else "number") for name in columns)
    )
    return Federation(
        base.clients, base.owners, features, base.target, base.learning_task, schema, parts=base.parts
    )


def write_leaf(path, users):
    """`users` maps each name to (x, y)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = {name: {"x": x, "y": y} for name, (x, y) in reversed(users.items())}
    path.write_text(json.dumps({"users": list(users), "num_samples": [999] * len(users), "user_data": rows}))
    return path

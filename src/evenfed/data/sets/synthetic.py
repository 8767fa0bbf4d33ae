"""The Synthetic set of Li, Sanjabi, Beirami and Smith (ICLR 2020), generated from a seed.

Client k has u_k, B_k ~ N(0, 1); W_k, b_k ~ N(u_k, 1); v_k ~ N(B_k, 1); and rows x ~ N(v_k, diag(j^−1.2)) with
y = argmax(W_k x + b_k). Sizes are 50 + lognormal(4, 0.8), our fit to the paper's count of rows.
"""

from dataclasses import replace

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.parts import TEST
from evenfed.data.split import assign_parts

CLIENTS, FEATURES, CLASSES = 100, 60, 10
ALIKE = {"synthetic": 0, "synthetic-hybrid": 0.5, "synthetic-iid": 1}  # the share that has one W, b and v

_Model = tuple[np.ndarray, np.ndarray, np.ndarray]


def synthetic(
    seed: int = 0,
    variant: str = "synthetic",
    *,
    split: str | None = None,
    fresh_test_rows: int = 0,
    count: int = CLIENTS,
) -> Federation:
    """The set, or its iid or hybrid variant, with `count` clients.

    With `fresh_test_rows`, that many new rows replace each client's test rows, which measures its true score
    closely. Its training and validation rows stay those that `split` gives it with this seed.
    """
    random = np.random.default_rng([seed, 0x5E7])
    sizes = 50 + random.lognormal(4, 0.8, count).astype(int)
    W, b, _ = _model(random, 0, 0)
    common = W, b, np.zeros(FEATURES)  # as the authors have it: any other v gives nearly all rows one class
    models = [
        common if client < ALIKE[variant] * count else _model(random, *random.normal(size=2))
        for client in range(count)
    ]
    names = np.array([f"{client:02}" for client in range(count)])
    X, y = _rows(random, models, sizes)
    clients = names.repeat(sizes)
    federation = Federation.from_arrays(X, y, clients, split=split, classes=range(CLASSES))
    if fresh_test_rows:
        parts = assign_parts(federation, seed)
        kept = parts != TEST
        fresh_X, fresh_y = _rows(random, models, np.full(count, fresh_test_rows))
        federation = Federation.from_arrays(
            np.concatenate([X[kept], fresh_X]),
            np.concatenate([y[kept], fresh_y]),
            np.concatenate([clients[kept], names.repeat(fresh_test_rows)]),
            classes=range(CLASSES),
        )
        federation = replace(federation, parts=np.append(parts[kept], np.full(len(fresh_y), TEST, np.int8)))
    return replace(federation, source=variant)


def _model(random: np.random.Generator, u: float, B: float) -> _Model:
    W, b = random.normal(u, 1, (FEATURES, CLASSES)), random.normal(u, 1, CLASSES)
    return W, b, random.normal(B, 1, FEATURES)


def _rows(
    random: np.random.Generator, models: list[_Model], sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    std = np.arange(1, FEATURES + 1) ** -0.6
    inputs, labels = [], []
    for (W, b, v), size in zip(models, sizes, strict=True):
        x = random.normal(v, std, (size, FEATURES))
        inputs.append(x.astype(np.float32))
        labels.append(np.argmax(x @ W + b, axis=1))
    return np.concatenate(inputs), np.concatenate(labels)

"""Small generated federations whose right treatment is known."""

import numpy as np

import evenfed


def rows(seed=0, sizes=(200,) * 6, spread=0.0, classes=2, noise=1.0):
    """Features, targets, clients and a 60/20/20 split. Each client's weights are `spread` from the common."""
    random, width = np.random.default_rng(seed), max(classes, 1)
    clients = np.repeat(np.arange(len(sizes)), sizes)
    x = random.normal(size=(len(clients), 5))
    weights = random.normal(size=(5, width)) + spread * random.normal(size=(len(sizes), 5, width))
    scores = np.einsum("ni,nio->no", x, weights[clients]) + noise * random.gumbel(size=(len(x), width))
    split = np.array(["train", "train", "validation", "train", "test"])[np.arange(len(x)) % 5]
    return x, scores.argmax(axis=1) if classes else scores[:, 0], clients, split


def federation(*arguments, **keywords):
    x, y, clients, split = rows(*arguments, **keywords)
    return evenfed.Federation.from_arrays(x, y, clients, split=split)


def with_outsider(seed=0):
    """A numeric target that four large clients get from one feature, and a small one from another."""
    x, y, clients, split = rows(seed, sizes=(600, 600, 600, 600, 200), classes=0)
    y = 2 * np.where(clients < 4, x[:, 0], x[:, 1]) + np.random.default_rng(seed).normal(size=len(y))
    return evenfed.Federation.from_arrays(x, y, clients, split=split)

"""The compiled back end's arithmetic, stated plainly in float64 NumPy on a dense matrix."""

import numpy as np
import polars as pl
from scipy.special import logsumexp, softmax

import evenfed
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import local_clients

MASK, GOLDEN = 2**64 - 1, 0x9E3779B97F4A7C15


def backend(model="logistic", classes=3, numbers=7, sizes=(1, 9, 45, 230), threads=1, scale=1.0, levels=4):
    """Clients with numbers, a category that is sometimes missing, and training rows only."""
    random, rows = np.random.default_rng(classes + numbers), sum(sizes)
    target = np.arange(rows) % classes if classes else random.normal(size=rows)
    columns = {f"x{place}": scale * random.normal(size=rows) for place in range(numbers)}
    columns["kind"] = [f"k{level}" if level else None for level in random.integers(levels + 1, size=rows)]
    columns |= {"site": np.repeat([f"c{k:03}" for k in range(len(sizes))], sizes), "part": ["train"] * rows}
    data = evenfed.read(
        pl.DataFrame(columns | {"y": random.permutation(target)}),
        client="site",
        target="y",
        split_column="part",
        categorical="kind",
        task="classification" if classes else "regression",
    )
    options = TrainOptions(model=model, threads=threads, standardize=False)
    return local_clients(data, options, need_validation=False).backend


def client_rows(backend, client, part="train"):
    """A client's dense inputs, the intercept first, and its targets."""
    data, rows = backend.data, slice(*backend.data.spans(part)[client])
    levels = (data.inputs.codes[rows, :, None] == np.arange(data.encoder.levels)).any(axis=1)
    return np.hstack([np.ones((len(levels), 1)), data.inputs.values[rows], levels]), data.target[rows]


def loss_and_gradient(name, model, x, y):
    """The mean loss, and its gradient as a flat vector."""
    scores = x @ model.reshape(x.shape[1], -1)
    if name == "linear":
        gradients = scores - y[:, None]
        losses = gradients[:, 0] ** 2 / 2
    elif name == "logistic":
        gradients = softmax(scores, axis=1) - np.eye(scores.shape[1])[y]
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]
    else:
        signs = 2.0 * (y[:, None] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1)) - 1
        gradients = -signs * (signs * scores < 1)
        losses = np.maximum(1 - signs * scores, 0).sum(axis=1)
    return losses.mean(), (x.T @ gradients).ravel() / len(y)


def mix(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & MASK
    return bits ^ bits >> 31


def orders(key, round_, count):
    """The order of a client's rows in each epoch of a round."""
    state, order = mix(int(key) + round_ * GOLDEN & MASK), np.arange(count)
    while True:
        for last in range(count - 1, 0, -1):
            state = state + GOLDEN & MASK
            other = (mix(state) >> 32) * (last + 1) >> 32
            order[[last, other]] = order[[other, last]]
        yield order


def train(backend, model, client, work, round_, start=None):
    """The client's loss and update."""
    name, (x, y) = backend.model.spec["name"], client_rows(backend, client)
    penalised = np.arange(len(model)) >= backend.model.width

    def step(local, rows):
        loss, gradient = loss_and_gradient(name, local, x[rows], y[rows])
        if work.loss_bound is not None:
            gradient /= max(work.loss_bound - loss, work.loss_margin)
        return local - work.lr * (gradient + work.l2 * penalised * local + work.pull * (local - model))

    shuffled = orders(backend.keys[client], round_, len(y))
    if work.adapt:
        order, half = next(shuffled), len(y) // 2
        adapted = step(model, order[: max(half, 1)])
        loss, gradient = loss_and_gradient(name, adapted, x[order[half:]], y[order[half:]])
        return loss, work.lr * gradient
    local, size = model if start is None else start, work.batch_size or len(y)
    for _ in range(work.epochs):
        order = next(shuffled)
        for first in range(0, len(y), size):
            local = step(local, order[first : first + size])
    return loss_and_gradient(name, model, x, y)[0], model - local

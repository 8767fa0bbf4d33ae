"""Small federations and modules that the torch tests share."""

import numpy as np
import torch
from torch import nn

from evenfed.backends.torch import TorchBackend, build_model
from evenfed.data.federation import Federation
from evenfed.data.prepare import prepare
from evenfed.exchange import Train, Work
from evenfed.options.train import LearningOptions

SIZES = (23, 9, 1, 14)


def arrays(sizes=SIZES, shape=(5,), classes=3, held_out=4, seed=0):
    """X, y, clients and split, with `sizes` training rows. `classes=0` makes a regression."""
    random = np.random.default_rng(seed)
    parts = [["train"] * size + ["validation", "test"] * held_out for size in sizes]
    owners = np.repeat(np.arange(len(sizes)), [len(rows) for rows in parts])
    X = random.normal(size=(len(owners), *shape)) + owners.reshape(-1, *[1] * len(shape)) / len(sizes)
    flat = X.reshape(len(X), -1)
    scores = flat @ random.normal(size=(flat.shape[1], max(classes, 1)))
    scores -= scores.mean(axis=0)
    y = scores.argmax(axis=1) if classes else 10 + scores[:, 0]
    return X.astype(np.float32), y, np.array([f"c{owner:03}" for owner in owners]), np.concatenate(parts)


def federation(**keywords):
    X, y, clients, split = arrays(**keywords)
    return Federation.from_arrays(X, y, clients, split=split)


def backend_for(model, data=None, metric="loss", threads=1, **options):
    form = "raw" if not isinstance(model, str) else "shaped" if model in ("cnn", "lstm") else "flat"
    prepared = prepare(data or federation(), 0, form=form)
    built = build_model(model, prepared.encoder, LearningOptions(**options))
    return TorchBackend(prepared, built, metric, 0, threads)


def one_round(backend, clients=None, model=None, round=0, **work):
    clients = np.arange(len(backend.keys)) if clients is None else np.array(clients)
    model = backend.model.initial() if model is None else model
    return backend.exchange([Train(model, clients, Work(**{"lr": 0.1, **work}), round)])[0]


def rows_of(backend, client, part="train"):
    start, stop = backend.data.spans(part)[client]
    target = torch.tensor(backend.data.target[start:stop])
    return torch.tensor(backend.data.inputs.values[start:stop]), target.long() if backend.classes else target


def seeded(make, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return make()


def mlp(*middle, outputs=3, seed=0):
    """5 → 6 → outputs, with `middle` or a ReLU between."""
    return seeded(
        lambda: nn.Sequential(nn.Linear(5, 6), *(middle or [nn.ReLU()]), nn.Linear(6, outputs)), seed
    )


def flat(module):
    return nn.utils.parameters_to_vector(p for p in module.parameters() if p.requires_grad).detach().numpy()


class Wrapped(nn.Module):
    """Two linear layers, used as `forward(self, x)` says."""

    def __init__(self, forward, outputs=3):
        super().__init__()
        self.first, _, self.last = mlp(outputs=outputs)
        self.run = forward

    def forward(self, x):
        return self.run(self, x)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.two, self.out = nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, 3)
        self.two.weight = self.one.weight

    def forward(self, x):
        return self.out(self.two(self.one(x).tanh()).tanh())


class Counting(nn.Module):
    """An identity with an integer counter, which it replaces as it trains."""

    def __init__(self, start):
        super().__init__()
        self.register_buffer("seen", torch.full((2, 1), start, dtype=torch.int32))

    def forward(self, x):
        if self.training:
            self.seen = self.seen + len(x)
        return x


class Reader(nn.Module):
    """Stands in for a text model: a mean of its tokens' vectors under the mask, and a number beside them."""

    def __init__(self, tokens=12, outputs=3):
        super().__init__()
        self.table, self.out = nn.Embedding(tokens, 4), nn.Linear(5, outputs)

    def forward(self, *, input_ids, attention_mask, age):
        words = (self.table(input_ids) * attention_mask.unsqueeze(2)).sum(1) / attention_mask.sum(1, True)
        return {"logits": self.out(torch.cat([words, age.unsqueeze(1)], dim=1))}


def keywords(sizes=(12, 7)):
    """As `arrays`, with a dict of inputs for a `Reader`."""
    X, y, clients, split = arrays(sizes)
    ids, lengths = (np.abs(X) * 4).astype(np.int64) % 12, 1 + np.arange(len(y)) % 5
    inputs = {
        "input_ids": ids,
        "attention_mask": np.arange(5) < lengths[:, None],
        "age": X[:, 0].astype(float),
    }
    return inputs, y, clients, split


def fedavg_step(module, losses, sizes, lr):
    """The parameters after one full-batch step at each client, averaged by size."""
    total = sum(size * loss for size, loss in zip(sizes, losses, strict=True)) / sum(sizes)
    gradients = torch.autograd.grad(total, list(module.parameters()))
    return flat(module) - lr * nn.utils.parameters_to_vector(gradients).numpy()

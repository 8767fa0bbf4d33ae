"""Federated training as a plain PyTorch loop, with `torch.optim` for the local steps."""

from copy import deepcopy

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from evenfed.engine.sampling import Sampler
from tests.backends.torch.cases import backend_for, rows_of


def optimiser_of(module, lr, optimizer="sgd", momentum=None, l2=0.0):
    trained = [one for one in module.parameters() if one.requires_grad]
    groups = [
        {"params": [one for one in trained if (one.ndim > 1) == decays], "weight_decay": l2 * decays}
        for decays in (True, False)
    ]
    if optimizer == "adamw":
        return torch.optim.AdamW(groups, lr, (0.9 if momentum is None else momentum, 0.999))
    return torch.optim.SGD(groups, lr, momentum or 0)


def federated(module, data, rounds, lr, *, local=(), scaffold=False, mu=0.0, **options):
    """The shared module and each client's own. Only who trains, on which batches, comes from evenfed."""
    backend, shared = backend_for(nn.Linear(5, 3), data), deepcopy(module)
    batch, epochs, clip = (
        options.pop(*key) for key in (("batch_size", 0), ("local_epochs", 1), ("clip", None))
    )
    decay, sizes = options.pop("lr_decay", 1), backend.roster.rows("train")
    sampler = Sampler(sizes / sizes.sum(), options.pop("clients_per_round", len(sizes)), 0)
    own = [deepcopy(module) for _ in sizes]
    controls = [{name: 0.0 for name, _ in module.named_parameters()} for _ in sizes]

    def sent(one):
        state = one.state_dict().items()
        return {
            key: value.clone()
            for key, value in state
            if value.is_floating_point() and not key.startswith(local)
        }

    for round_ in range(rounds):
        step, start, cohort = lr * decay**round_, sent(shared), sampler.cohort(round_)
        control = {
            key: sum(n * one[key] for n, one in zip(sizes, controls, strict=True)) / sizes.sum()
            for key in controls[0]
        }
        for client in cohort:
            (x, y), one, steps = rows_of(backend, client), own[client].train(), 0
            one.load_state_dict(start, strict=False)
            optimiser, rows = (
                optimiser_of(one, step, **options),
                backend.rows_of(np.array([client]), "train", round_),
            )
            trained = {name: tensor for name, tensor in one.named_parameters() if name in start}
            for epoch in range(epochs):
                for index in torch.tensor(rows.shuffled(epoch).index - rows.index[0]).split(batch or len(x)):
                    optimiser.zero_grad()
                    F.cross_entropy(one(x[index]), y[index]).backward()
                    if clip:
                        nn.utils.clip_grad_norm_(one.parameters(), clip)
                    for name, tensor in trained.items():
                        tensor.grad += (
                            mu * (tensor.data - start[name]) + control[name] - controls[client][name]
                        )
                    optimiser.step()
                    steps += 1
            for name, tensor in trained.items() if scaffold else ():
                controls[client][name] += (start[name] - tensor.data) / (steps * step) - control[name]
        weights = sizes[cohort] / sampler.chances[cohort]
        shares = list(zip(weights / weights.sum(), (sent(own[client]) for client in cohort), strict=True))
        shared.load_state_dict({key: sum(p * one[key] for p, one in shares) for key in start}, strict=False)
    for one in own:
        one.eval().load_state_dict(sent(shared), strict=False)
    return shared, own

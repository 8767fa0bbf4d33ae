"""Optimisers, clipping, decay, SCAFFOLD and gradient hooks, against a plain loop."""

import pickle

import cloudpickle
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn

import evenfed
from evenfed.backends.torch.devices import without_cudnn
from evenfed.exchange import Personalize, Work
from evenfed.options import TrainOptions
from tests.backends.torch.cases import arrays, backend_for, federation, flat, mlp, one_round, seeded
from tests.backends.torch.reference import federated
from tests.backends.torch.test_backend import both_paths

DATA = federation()
USUAL = {"rounds": 3, "lr": 0.1, "batch_size": 4, "local_epochs": 2}


@both_paths
@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 0.9, "l2": 0.1},
        {"clip": 0.5, "lr_decay": 0.5, "l2": 0.1},
        {"optimizer": "adamw", "lr": 0.01},
        {"optimizer": "adamw", "lr": 0.01, "l2": 0.5, "momentum": 0.5, "clip": 0.5, "mu": 0.3},
        {"momentum": 0.5, "mu": 0.3},
        {"scaffold": True},
        {"scaffold": True, "clients_per_round": 2, "rounds": 6, "lr_decay": 0.8, "l2": 0.1, "clip": 1.0},
    ],
    ids=str,
)
def test_training_equals_a_plain_loop(make, options):
    options, module = USUAL | options, make()
    expected, _ = federated(module, DATA, **options)
    method = {"algorithm": "scaffold" if options.pop("scaffold", False) else "fedavg"}
    if "mu" in options:
        method = {"algorithm": "fedprox", "set": {"mu": options.pop("mu")}}
    run = evenfed.train(DATA, model=module, **method, **options)
    np.testing.assert_allclose(flat(run.model), flat(expected), atol=1e-5)
    assert np.abs(flat(expected) - flat(module)).max() > 0.05


def test_compiled_scaffold_equals_a_plain_loop():
    options, module = (
        {"rounds": 6, "lr": 0.2, "local_epochs": 3, "clients_per_round": 2, "lr_decay": 0.9},
        nn.Linear(5, 3),
    )
    for tensor in module.parameters():
        nn.init.zeros_(tensor)
    expected, _ = federated(module, DATA, scaffold=True, **options)
    run = evenfed.train(DATA, algorithm="scaffold", batch_size=0, standardize=False, **options)
    assert run.summary["backend"] == "compiled"
    for name, tensor in expected.state_dict().items():
        np.testing.assert_allclose(run.model[name], tensor, atol=1e-5)


def test_scaffold_reaches_the_pooled_optimum_that_fedavg_drifts_from():
    X, y, clients, _ = arrays(sizes=(40, 25, 60), classes=0, held_out=0)
    number = np.unique(clients, return_inverse=True)[1]
    X, y = X * (1 + number[:, None]) / 3, y + 3 * (number - 1) * X[:, 0]
    data = evenfed.Federation.from_arrays(X, y, clients, split=["train"] * len(y))
    design = np.column_stack([X, np.ones(len(y))])
    best = design @ np.linalg.lstsq(design, y)[0]
    options = {"rounds": 200, "lr": 0.02, "local_epochs": 20, "batch_size": 0}
    errors = {
        name: np.abs(evenfed.train(data, algorithm=name, **options).predict(X) - best).max()
        for name in ("scaffold", "fedavg")
    }
    assert errors["scaffold"] < 1e-3 and errors["fedavg"] > 0.3


@pytest.mark.parametrize(
    ("options", "curvature"), [({"optimizer": "adamw"}, 0), ({"momentum": 0.75}, 0.25 / 0.1)]
)
def test_qfedavgs_step_allows_for_the_optimiser(options, curvature):
    module = mlp()
    reports = one_round(backend_for(module), epochs=2, **options)
    tilted = np.array([23, 9, 1, 14]) * reports.losses**2
    damping = 2 * curvature * tilted @ ((reports.updates**2).sum(axis=1) / reports.losses)
    one = {"rounds": 1, "lr": 0.1, "batch_size": 0, "local_epochs": 2}
    run = evenfed.train(DATA, model=module, algorithm="qfedavg", q=2, **one, **options)
    expected = flat(module) - tilted @ reports.updates / (tilted.sum() + damping)
    np.testing.assert_allclose(flat(run.model), expected, atol=1e-6)


def test_an_option_that_needs_torch_takes_a_linear_model_there_and_is_recorded():
    run = evenfed.train(DATA, algorithm="fedavg", momentum=0.5, **USUAL)
    assert (run.summary["backend"], run.summary["settings"]) == ("torch", {"momentum": 0.5})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"momentum": 1}, "--momentum must be below 1"),
        ({"lr_decay": 1.5}, "--lr-decay must be at most 1"),
        ({"algorithm": "scaffold", "optimizer": "adamw"}, "needs plain SGD"),
        ({"algorithm": "scaffold", "secure": True}, "reads each client's own update"),
        ({"clip": 1, "backend": "compiled"}, "Leave out --backend"),
        ({"clip": 1, "model": "trees"}, "--clip"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(evenfed.InputError, match=message):
        evenfed.train(DATA, **options)


def hooked():
    module = mlp()
    module[0].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    module[2].weight.register_post_accumulate_grad_hook(lambda tensor: (tensor.grad[0].zero_(), None)[1])
    return module


def test_gradient_hooks_run_as_in_a_plain_loop():
    x, y = (torch.tensor(part[:23]) for part in arrays()[:2])
    expected = hooked()
    nn.functional.cross_entropy(expected(x), y).backward()
    gradient = torch.cat([tensor.grad.flatten() for tensor in expected.parameters()])
    np.testing.assert_allclose(one_round(backend_for(hooked()), [0]).updates[0], 0.1 * gradient, atol=1e-7)


def test_hooks_reach_personal_models_and_other_processes():
    options = pickle.loads(cloudpickle.dumps(TrainOptions(model=hooked())))
    backend = backend_for(options.model)
    backend.exchange([Personalize(backend.model.initial(), (3,), Work(0.1), keep=True)])
    moved = backend.personal.values != flat(hooked())[backend.personal.entries]
    assert not moved[:, :6].any() and moved[:, 6:].any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_keeps_steps_below_its_rounding(dtype):
    work = {"lr": 1e-5, "batch_size": 2, "epochs": 2}
    half = seeded(lambda: nn.Linear(5, 3)).to(dtype)
    found = one_round(backend_for(half), **work).updates
    expected = one_round(backend_for(half.float()), **work).updates
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_training_leaves_the_callers_tiny_numbers_as_they_were():
    one_round(backend_for(mlp()))
    assert torch.tensor(1e-38) / 4 > 0


def test_turning_cudnn_off_leaves_its_other_settings(monkeypatch):
    for name in ("deterministic", "benchmark"):
        monkeypatch.setattr(torch.backends.cudnn, name, True)
    with without_cudnn():
        cudnn = torch.backends.cudnn
        assert (cudnn.enabled, cudnn.deterministic, cudnn.benchmark) == (False, True, True)
    assert cudnn.enabled


def test_numpys_threads_are_put_back_after_a_run():
    data = evenfed.Federation.from_arrays(np.eye(20), np.arange(20) % 2, np.arange(20) // 10)
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        evenfed.train(data, model="mlp", algorithm="fedavg", rounds=1, lr=0.1)
        assert all(one in threadpool_info() for one in before if one["user_api"] == "blas")

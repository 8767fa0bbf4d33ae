"""Training on a GPU, against the same training on the CPU. Skipped where there is none."""

import numpy as np
import pytest
import torch
from torch import nn

import evenfed
from evenfed import Federation
from tests.backends.torch.cases import Reader, arrays, keywords, mlp, seeded

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("error::UserWarning"),
]
GPU = "cuda"
SIZES = (40, 25, 12)
FEDAVG = {"algorithm": "fedavg", "rounds": 3, "lr": 0.1, "batch_size": 8}


class Recurrent(nn.Module):
    def __init__(self, fixed=False):
        super().__init__()
        self.table, self.steps = nn.Embedding(12, 4), nn.LSTM(4, 8, 2, batch_first=True)
        self.out = nn.Linear(8, 3)
        self.steps.train(not fixed)

    def forward(self, x):
        return self.out(self.steps(self.table(x))[0][:, -1])


def convolution():
    layers = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 16, 3))


def case(name):
    """Inputs, their federation, and the options that give a model for them."""
    X, y, clients, split = arrays(
        SIZES, (1, 12, 12) if "conv" in name or name == "cnn" else (5,), held_out=10
    )
    options = {"model": name}
    if "recurrent" in name:
        X = (np.abs(X) * 4).astype(np.int64) % 12
        options = {"model": seeded(lambda: Recurrent(fixed=name != "recurrent"))}
    elif name == "keywords":
        X, y, clients, split = keywords(SIZES)
        options = {"model": seeded(Reader)}
    elif name == "convolution":
        options = {"model": seeded(convolution)}
    elif name == "batch norm":
        options = {"model": mlp(nn.BatchNorm1d(6), nn.ReLU())}
    elif name == "dropout":
        options = {"model": mlp(nn.ReLU(), nn.Dropout(0.3))}
    elif name == "weighted loss":
        options = {"model": mlp(), "loss": nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))}
    elif name == "several numbers":
        y, options = X[:, :3].astype(float), {"model": mlp(), "loss": nn.MSELoss()}
    return X, Federation.from_arrays(X, y, clients, split=split), options


def outputs(run, X):
    return run.predict_proba(X) if run.summary["metric"] == "accuracy" else run.predict(X)


def losses(run):
    return [client["loss"] for client in run.summary["clients"]]


def check_agreement(name, **more):
    X, data, options = case(name)
    host, device = (evenfed.train(data, device=place, **options, **more) for place in ("cpu", GPU))
    # cuDNN rounds the factors of a convolution to 10 bits.
    assert outputs(device, X) == pytest.approx(outputs(host, X), abs=2e-2)
    assert losses(device) == pytest.approx(losses(host), abs=2e-2)


@pytest.mark.parametrize(
    "name",
    [
        *("mlp", "cnn", "convolution", "batch norm", "recurrent", "recurrent in eval mode"),
        *("keywords", "weighted loss", "several numbers"),
    ],
)
def test_a_module_trains_as_on_the_cpu(name):
    check_agreement(name, **FEDAVG)


@pytest.mark.parametrize("name", ["mlp", "batch norm", "recurrent"])
@pytest.mark.parametrize(
    "more",
    [
        *(
            {"algorithm": method}
            for method in ("qfedavg", "fedprox", "ditto", "scaffold", "qmaml", "propfair")
        ),
        {"optimizer": "adamw", "lr": 0.003, "clip": 1.0, "l2": 0.01},
        {"momentum": 0.5, "lr_decay": 0.9},
        {"algorithm": "qmaml", "personalize": True},
        {"secure": True},
    ],
    ids=str,
)
def test_a_method_trains_as_on_the_cpu(name, more):
    check_agreement(name, **FEDAVG | more)


def test_local_layers_train_as_on_the_cpu():
    _, data, options = case("batch norm")
    host, device = (
        evenfed.train(data, device=place, local_layers="batchnorm", **options, **FEDAVG)
        for place in ("cpu", GPU)
    )
    assert losses(device) == pytest.approx(losses(host), abs=1e-3)


@pytest.mark.parametrize("name", ["mlp", "batch norm"])
def test_auto_learns(name):
    _, data, options = case(name)
    summary = evenfed.train(data, device=GPU, rounds=40, **options).summary
    assert summary["test"]["mean"] > summary["no_skill"]["mean"] + 15


@pytest.mark.parametrize("name", ["convolution", "cnn", "recurrent", "dropout"])
def test_a_seed_gives_the_same_bits_and_leaves_the_callers_settings(name):
    X, data, options = case(name)
    before = torch.cuda.get_rng_state()
    first, second = (evenfed.train(data, device=GPU, **options, **FEDAVG) for _ in range(2))
    assert np.array_equal(outputs(first, X), outputs(second, X))
    assert torch.equal(before, torch.cuda.get_rng_state()) and not torch.backends.cudnn.deterministic


@pytest.mark.parametrize("name", ["convolution", "recurrent"])
def test_the_trained_module_runs_and_its_folder_opens_on_the_cpu(name, tmp_path):
    X, data, options = case(name)
    run = evenfed.train(data, device=GPU, out=tmp_path, **options, **FEDAVG)
    direct = run.model(torch.tensor(X, device=GPU)).softmax(dim=1).detach().cpu().numpy()
    assert direct == pytest.approx(run.predict_proba(X), abs=1e-3)
    opened = evenfed.load(tmp_path, model=options["model"])
    assert opened.predict_proba(X) == pytest.approx(direct, abs=1e-2)
    assert next(options["model"].parameters()).device.type == "cpu"

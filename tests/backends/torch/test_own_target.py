"""A loss of the user's own sees the target in its own units."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from torch import nn

import evenfed
from tests.backends.torch.cases import seeded
from tests.sites.fakes import rehearse

X = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
Y = np.random.default_rng(1).poisson(np.exp(2 + X @ [0.4, -0.2])).astype(float)
SPLIT = np.tile(["train"] * 3 + ["validation", "test"], 120)
DATA = evenfed.Federation.from_arrays(X, Y, np.arange(600) % 3, task="regression", split=SPLIT)


def line():
    return seeded(lambda: nn.Linear(2, 1))


@pytest.mark.parametrize("at_sites", [False, True])
def test_a_poisson_loss_finds_the_poisson_regression(at_sites, tmp_path):
    options = {"model": line(), "loss": nn.PoissonNLLLoss(), "algorithm": "fedsgd", "lr": 0.05, "rounds": 60}
    run = rehearse(DATA, tmp_path, **options) if at_sites else evenfed.train(DATA, **options)
    reference = PoissonRegressor(alpha=0, tol=1e-8).fit(X[SPLIT == "train"], Y[SPLIT == "train"])
    np.testing.assert_allclose(np.exp(run.predict(X)), reference.predict(X), rtol=1e-3)


def test_auto_can_weigh_a_poisson_loss_though_torch_lets_it_be_negative():
    run = evenfed.train(DATA, model=line(), loss=nn.PoissonNLLLoss(), metric="loss", rounds=40)
    means = np.exp(run.predict(X[SPLIT == "test"], shared=True))
    assert run.summary["shared"]["pooled"] == pytest.approx(
        mean_poisson_deviance(Y[SPLIT == "test"], means) / 2, rel=1e-4
    )
    assert run.summary["test"]["pooled"] < 0.65  # the true means have about a half
    own, is_test = np.arange(600) % 3 == 0, SPLIT == "test"
    guess = np.full(40, Y[own & ~is_test].mean())
    assert run.summary["clients"][0]["no_skill"] == pytest.approx(
        mean_poisson_deviance(Y[own & is_test], guess) / 2, rel=1e-4
    )


def test_every_stage_of_auto_hands_over_the_target_as_it_was_given():
    seen = []

    def percentage(outputs, target):
        seen.append(float(target.min()))
        return ((outputs - target).abs() / (target + 1)).mean()

    summary = evenfed.train(DATA, model=line(), loss=percentage, rounds=40).summary
    assert summary["alone"] is not None
    assert min(seen) == 0
    assert all(one.is_integer() for one in seen)


def test_a_plain_squared_error_still_trains_on_a_target_of_any_size():
    data = evenfed.Federation.from_arrays(X, 1e6 + 1e4 * X[:, 0].astype(float), np.arange(600) % 3)
    run = evenfed.train(data, model=line(), loss=torch.nn.MSELoss(), algorithm="fedavg", rounds=10)
    assert run.summary["test"]["pooled"] < 100

"""The rules end to end, through `evenfed.train`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import softmax

from evenfed.rules.registry import RULES
from tests.rules.federations import made, one_unlike, three_classes, train, training_losses
from tests.rules.table import TABLE


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def loss_and_gradient(w, X, y):
    chances, wanted = softmax(with_ones(X) @ w, axis=1), np.eye(w.shape[1])[y]
    return -np.log(chances[wanted > 0]).mean(), with_ones(X).T @ (chances - wanted) / len(y)


def papers_model(clients, q, weighting, lr, epochs, rounds):
    """Algorithms 1 and 2 of the paper, with L = 1 / lr. With one epoch, L (w − local) is the gradient."""
    w, lipschitz = np.zeros((4, 3)), 1 / lr
    for _ in range(rounds):
        deltas, hs = 0, 0
        for X, y in clients:
            local, (loss, _) = w, loss_and_gradient(w, X, y)
            for _ in range(epochs):
                local = local - lr * loss_and_gradient(local, X, y)[1]
            change, p = lipschitz * (w - local), len(y) if weighting == "size" else 1
            deltas += p * loss**q * change
            hs += p * (q * loss ** (q - 1) * np.sum(change**2) + lipschitz * loss**q)
        w = w - deltas / hs
    return w


Q_FFL = [
    ("fedavg", 0),
    ("fedsgd", 0),
    *((name, q) for name in ("qfedavg", "qfedsgd") for q in (0, 0.1, 1, 5, 50)),
]


@pytest.mark.parametrize("weighting", ["size", "uniform"])
@pytest.mark.parametrize(("name", "q"), Q_FFL)
def test_the_q_ffl_rules_give_the_probabilities_of_the_papers_formula(name, q, weighting):
    federation, epochs = three_classes(), 3 if name.endswith("avg") else 1
    options = {"lr": 0.3, "rounds": 30, "batch_size": 0, "local_epochs": epochs, "standardize": False}
    run = train(federation, name, q=q, weighting=weighting, clients_per_round=0, **options)
    wanted = softmax(
        with_ones(federation.X) @ papers_model(federation.training, q, weighting, 0.3, epochs, 30), axis=1
    )
    assert np.ptp(wanted) > 0.1
    assert_allclose(run.predict_proba(federation.X), wanted, atol=1e-5)


def test_afl_ends_within_2_percent_of_the_minimax_optimum():
    federation = made([400, 200, 100], [(3, 1, 0), (2, -1, 1), (0.5, 2, -1)])

    def slack(point):
        return [
            point[-1] - loss_and_gradient(point[:-1].reshape(4, 2), *rows)[0] for rows in federation.training
        ]

    best = optimize.minimize(
        lambda point: point[-1],
        np.append(np.zeros(8), 1),
        constraints={"type": "ineq", "fun": slack},
        tol=1e-10,
    )
    assert best.success
    afl, fedavg = (training_losses(federation, train(federation, name)).max() for name in ("afl", "fedavg"))
    assert best.fun - 1e-6 <= afl <= 1.02 * best.fun
    assert fedavg > 1.1 * best.fun


FAIR = [
    name
    for name in RULES
    if name not in ("fedadam", "fedyogi", "median", "fedavg", "fedsgd", "fedprox", "fedmgda", "qmaml")
]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", FAIR)
def test_a_small_unlike_client_does_better_than_under_fedavg_and_the_others_still_learn(name, seed):
    federation = one_unlike(seed)
    ours, plain = (train(federation, one, rounds=300, clients_per_round=0) for one in (name, "fedavg"))
    *large, small = training_losses(federation, ours)
    assert small < training_losses(federation, plain)[-1]
    assert ours.summary["clients"][-1]["loss"] < plain.summary["clients"][-1]["loss"]
    assert np.mean(large) < 0.9 * np.log(2)
    assert np.mean([client["score"] for client in ours.summary["clients"][:-1]]) > 65


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if row.neutral and name != "qmaml"])
def test_a_whole_run_at_the_neutral_setting_is_fedavgs(name):
    federation, row = three_classes(), TABLE[name]
    options = {"rounds": 1 if name == "afl" else 10, "lr": 0.2, "weighting": row.neutral_weighting}
    ours = train(federation, name, set=row.neutral, **options)
    plain = train(federation, "fedsgd" if "epochs" in row.work else "fedavg", **options)
    assert_allclose(ours.predict_proba(federation.X), plain.predict_proba(federation.X), atol=1e-6)


@pytest.mark.parametrize("name", RULES)
def test_the_torch_back_end_gives_the_compiled_ones_model(name):
    pytest.importorskip("torch")
    federation = three_classes()
    options = {"rounds": 8, "lr": 0.2, "batch_size": 0, "local_epochs": 2, "l2": 0.01}
    runs = [train(federation, name, backend=backend, **options) for backend in ("compiled", "torch")]
    assert [run.summary["backend"] for run in runs] == ["compiled", "torch"]
    compiled, torch = (run.predict_proba(federation.X, clients=federation.owners) for run in runs)
    assert np.ptp(compiled) > 0.15
    assert_allclose(
        torch, compiled, atol=0.1 if "adapt" in TABLE[name].work else 1e-4
    )  # its halves are drawn


@pytest.mark.parametrize("name", RULES)
def test_every_method_trains_a_network(name):
    pytest.importorskip("torch")
    federation = made([60] * 3, [(4, -4)] * 3)
    run = train(federation, name, model="mlp", hidden="8", rounds=15, lr=0.5, batch_size=20)
    assert training_losses(federation, run).max() < 0.6

"""A run that ends too early says so, and q-FedAvg's defaults do not end too early."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import evenfed
from evenfed.report.redaction import Reader
from tests.rules.federations import made, one_unlike, train, training_losses

STILL_FALLING = "The training loss was still falling after {} rounds"


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "fedavg", "lr": 1e-4},
        {"algorithm": "qfedsgd", "lr": 0.03},
        {"algorithm": "fedadam", "set": {"s": 0.003}},
        {"algorithm": "term", "lr": 1e-3, "clients_per_round": 3},
        {"algorithm": "qfedavg", "lr": 3e-3, "model": "mlp", "hidden": "4", "batch_size": 60},
    ],
    ids=str,
)
def test_a_run_that_ends_while_its_loss_falls_says_so_to_sites_too(options):
    if "model" in options:
        pytest.importorskip("torch")
    summary = train(made([300] * 6, [(2, 2, 0, 0)] * 6), rounds=60, **options).summary
    (warning,) = summary["warnings"]
    assert warning.startswith(STILL_FALLING.format(60))
    assert Reader(summary, "0", ["0"]).warning(warning) == warning


@pytest.mark.parametrize("seed", range(6))
def test_the_noise_of_sampling_clients_is_no_falling_loss(seed):
    run = train(one_unlike(seed), "fedavg", rounds=40, clients_per_round=1, weighting="uniform", seed=seed)
    assert not any("still falling" in warning for warning in run.summary["warnings"])


def test_learning_the_training_rows_by_heart_is_no_reason_for_more_rounds():
    run = train(made([100] * 3, np.zeros((3, 150))), "fedsgd", rounds=40)
    losses = [row["train_loss"] for row in run.history if row["train_loss"]]
    assert losses[24] - losses[34] > 0.06 * (losses[0] - losses[34])
    assert not any("still falling" in warning for warning in run.summary["warnings"])


@pytest.fixture(scope="module")
def slow():
    """A column of noise on a large scale makes the safe step short."""
    found = made([100] * 4, [(3, -3, 0)] * 4)
    found.X[:, 2] *= 25
    for X, _ in found.training:
        X[:, 2] *= 25
    found.data = evenfed.Federation.from_arrays(found.X, found.y, found.owners, split=found.parts)
    return found


@pytest.mark.parametrize(("name", "q"), [("qfedavg", 1), ("qfedsgd", 0.5), ("qfedsgd", 2)])
def test_q_fedavgs_defaults_train_the_model_and_can_be_given_again(slow, name, q):
    given = {"q": q, "standardize": False}
    run, short = train(slow, name, **given), train(slow, name, rounds=499, **given)
    best = evenfed.train(slow.data, algorithm="fedsgd", rounds=1000)
    assert short.summary["rounds"] == 499 and STILL_FALLING.format(499) in short.summary["warnings"][0]
    losses = [training_losses(slow, one).mean() for one in (best, run, short)]
    assert losses[1] - losses[0] < 0.4 * (losses[2] - losses[0])
    rounds = run.summary["rounds"] - 51  # the pilots'
    assert f"Trained for {rounds:,} rounds" in run.summary["reasons"][1]
    again = train(slow, name, rounds=rounds, lr=run.summary["lr"], **given)
    assert_array_equal(run.predict_proba(slow.X), again.predict_proba(slow.X))


@pytest.mark.parametrize("name", ["qfedavg", "qfedsgd"])
def test_where_the_safe_step_converges_it_is_kept_with_the_usual_rounds(name):
    federation = one_unlike()
    run, short = train(federation, name), train(federation, name, rounds=1)
    assert run.summary["lr"] == short.summary["lr"]
    assert run.summary["rounds"] <= 551 and not run.summary["warnings"]

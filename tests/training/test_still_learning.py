"""A run that ends too early says so, and q-FedAvg's defaults do not end too early."""

import numpy as np
import pytest

from evenfed.report.unnamed import Reader
from tests.rules.federations import made, one_unlike, train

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

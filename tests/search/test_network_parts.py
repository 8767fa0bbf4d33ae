"""The local step, the server's step, early stopping and the work that a network gets by default."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from torch import nn

import evenfed
from evenfed.learners.by_rule import Schedule
from evenfed.learners.early_stopping import EarlyStopper
from evenfed.options import TrainOptions
from evenfed.search.network_budget import plan_budget
from tests.backends.torch.cases import flat, mlp, seeded

SHARED = {"personalize": False, "q": 0, "weighting": "size", "threads": 1}


def linear(inputs=5, outputs=1):
    return seeded(lambda: nn.Linear(inputs, outputs, bias=False))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def dealt(x, y, clients=4):
    """Rows dealt out to clients in turn. Of each five, one is for validation and one for test."""
    parts = np.array(["train", "train", "train", "validation", "test"])[np.arange(len(x)) // clients % 5]
    return evenfed.Federation.from_arrays(x, y, np.arange(len(x)) % clients, split=parts), parts


def probed(scales):
    """The default step for least squares, and the largest that is stable: 2 over the largest curvature."""
    x = normal(25 * len(scales), 5) * np.resize(scales, 25 * len(scales))[:, None]
    data, parts = dealt(x, x.sum(axis=1), len(scales))
    options = {"algorithm": "fedavg", "rounds": 1, "local_epochs": 5, "batch_size": 0, "threads": 1}
    summary = evenfed.train(data, model=linear(), **options).summary
    assert summary["faults"] == []
    training = x[parts == "train"].reshape(-1, len(scales), 5).swapaxes(0, 1)
    return summary["lr"], 2 / max(np.linalg.eigvalsh(own.T @ own / len(own)).max() for own in training)


@pytest.mark.parametrize("scale", [1, 30, 255])
def test_the_default_step_is_stable_and_near_the_edge_at_any_scale_of_the_inputs(scale):
    step, edge = probed([scale] * 4)
    assert edge / 40 < step < edge


def test_the_default_step_allows_for_one_steep_client_among_many():
    step, edge = probed([1] * 39 + [20])
    assert step < 2 * edge


@pytest.mark.parametrize("strength", [1, 30])
def test_the_default_step_suits_personal_models_too(strength):
    """Alone, these separable rows would take the largest step, which overshoots the proximal term."""
    x = normal(400, 5)
    data = evenfed.Federation.from_arrays(x, x[:, 0] > 0, np.arange(400) % 4)
    ditto = {"algorithm": "ditto", "set": {"lambda": strength}, "rounds": 80, "threads": 1}
    summary = evenfed.train(data, model=seeded(lambda: nn.Linear(5, 2)), **ditto).summary
    assert summary["lr"] * strength < 1
    assert summary["test"]["mean"] > 85


def test_finding_the_step_leaves_no_trace_in_shared_or_personal_models():
    x = normal(200, 5)
    data, clients = dealt(x, x[:, 0] > 0)[0], np.arange(200) % 4
    ditto = {"model": mlp(outputs=2), "algorithm": "ditto", "rounds": 2, "threads": 1}
    found = evenfed.train(data, **ditto)
    given = evenfed.train(data, **ditto, lr=found.summary["lr"])
    np.testing.assert_array_equal(found.predict_proba(x, clients), given.predict_proba(x, clients))


@pytest.mark.parametrize("lr", [0.003, 0.03, 1.0])
def test_auto_converges_whatever_share_of_the_way_a_local_step_goes(lr):
    x = normal(400, 5)
    y = x.sum(axis=1)
    model = seeded(lambda: nn.Linear(5, 1))
    run = evenfed.train(dealt(x, y)[0], model=model, lr=lr, batch_size=0, rounds=60, **SHARED)
    assert np.std(run.predict(x) - y) < 0.02 * y.std()  # at the smallest step, FedAvg has hardly begun


def test_auto_trains_alike_at_any_scale_of_the_weights():
    def predictions(scale):
        x, model = normal(400, 5), linear()
        model.weight.data *= scale
        data = dealt(x / scale, x.sum(axis=1))[0]
        run = evenfed.train(data, model=model, lr=0.003 * scale**2, l2=0, rounds=8, **SHARED)
        return run.predict(x / scale)

    np.testing.assert_allclose(predictions(2.0**-16), predictions(2.0**8), atol=1e-4)


def test_noisy_steps_end_near_the_least_squares_fit_of_training_and_validation_rows():
    x = normal(400, 10)
    y = x.sum(axis=1) + 2 * normal(400, seed=1)
    data, parts = dealt(x, y)
    model = seeded(lambda: nn.Linear(10, 1))
    run = evenfed.train(data, model=model, lr=0.03, l2=0, rounds=100, eval_every=0, **SHARED)
    best = LinearRegression().fit(x[parts != "test"], y[parts != "test"]).predict(x)
    assert np.std(run.predict(x) - best) < 0.08  # the fit of the training rows alone is 0.15 away


def test_the_last_rounds_slow_down_even_where_the_loss_could_still_fall():
    x = normal(400, 5)
    options = {"lr": 1e-6, "batch_size": 0, "rounds": 60}
    run = evenfed.train(dealt(x, x.sum(axis=1))[0], model=linear(), **options, **SHARED)
    falls = -np.diff([row["train_loss"] for row in run.history[-10:]])
    assert 0 < falls[-1] < falls[0] / 5


def test_a_network_without_gradients_stays_as_it_is_and_is_not_said_to_diverge():
    run = evenfed.train(dealt(np.zeros((400, 5)), normal(400))[0], model=linear(), lr=0.1, rounds=8, **SHARED)
    assert torch.equal(run.model.weight, linear().weight)
    assert not any("diverged" in warning for warning in run.summary["warnings"])


def test_training_goes_back_to_the_least_validation_loss_of_the_clients_that_have_one():
    x, clients = normal(400, 60), np.arange(400) % 4
    parts = np.repeat(["train", "validation", "test"], [120, 200, 80])
    parts[(clients == 0) & (parts == "validation")] = "test"
    data = evenfed.Federation.from_arrays(x, x[:, 0] + normal(400, seed=1) > 0, clients, split=parts)
    run = evenfed.train(data, model=linear(60, 2), metric="loss", lr=0.01, l2=0, rounds=60, **SHARED)
    checked = [row for row in run.history if row["stage"] == "training" and row["validation_mean"]]
    best = min(checked, key=lambda row: row["validation_mean"])["round"]
    assert best > 1
    assert run.summary["reasons"][0].startswith(f"Stopped early: round {best} of")


def test_training_goes_on_while_accuracy_improves_though_a_few_wrong_labels_raise_the_loss():
    x = normal(2000, 2) * [1, 0.1]  # the second input is learnt late
    margins = x @ [1, 10]
    y, parts = margins > 0, dealt(x, margins)[1]
    y[np.argsort(np.where(parts == "validation", margins, np.inf))[:40]] = True  # the surest cases
    run = evenfed.train(dealt(x, y)[0], model=linear(2, 2), lr=0.01, l2=0, rounds=100, **SHARED)
    assert run.summary["test"]["mean"] > 95  # the least validation loss comes at about 86


def planned(clients, rows, **options):
    x = normal(clients * rows, 2)
    data = dealt(x, x[:, 0] > 0, clients)[0]
    return evenfed.train(data, model=linear(2, 2), **{"lr": 0.1, "rounds": 2} | options, **SHARED).summary


def test_a_small_federation_trains_whole_and_a_large_one_costs_no_more_as_it_grows():
    assert planned(16, 100)["settings"]["clients_per_round"] == 16
    large, larger = planned(500, 20), planned(2000, 20)
    assert large["settings"]["clients_per_round"] < 500
    assert larger["client_updates"] == large["client_updates"]


def test_many_rounds_are_given_fewer_clients_each():
    engine = SimpleNamespace(
        roster=SimpleNamespace(rows=lambda _: np.full(100, 450)),
        model=SimpleNamespace(spec={"name": "mlp"}, size=1000),
        backend=SimpleNamespace(
            task=SimpleNamespace(losses=()), aggregator=SimpleNamespace(transparent=True)
        ),
    )
    counts = [plan_budget(engine, TrainOptions(rounds=rounds)).per_round for rounds in (None, 100, 200, 1000)]
    assert counts == [100, 100, 44, 10]


@pytest.mark.parametrize(("training_loss", "stop"), [(1.0, 80), (0.5, 55)])
def test_a_model_that_does_not_overfit_waits_as_many_rounds_as_its_best_took(training_loss, stop):
    run = EarlyStopper.__new__(EarlyStopper)
    vars(run).update(stage=None, model=np.zeros(1), optimiser_state=None, round=0, done=False)
    run.schedule = Schedule(1000, eval_every=1)
    while not run.done:
        run.round, run.recent_losses = run.round + 1, (training_loss, 1)
        loss = np.array([1 + abs(run.round - 40) / 1000])
        run.validated(SimpleNamespace(losses=loss, scores=loss, counts=np.array([50]), metric="loss"), None)
    assert (run.best_round, run.round) == (40, stop)


def test_clients_of_many_rows_get_larger_batches_and_fewer_of_them_train_in_a_round():
    small, large = (planned(30, rows)["settings"] for rows in (100, 3000))
    assert large["batch_size"] > small["batch_size"]
    assert large["clients_per_round"] < small["clients_per_round"]


def test_a_round_holds_no_more_updates_than_the_server_has_room_for(monkeypatch):
    # The true bound is a gibibyte, which no quick test can fill.
    monkeypatch.setattr("evenfed.search.network_budget._MOST_UPDATE_VALUES", 6 * flat(linear(2, 2)).size)
    assert planned(16, 100)["settings"]["clients_per_round"] == 6

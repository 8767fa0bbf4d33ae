import numpy as np
import pytest
from torch import nn

import evenfed
from evenfed.backends.torch import TorchBackend
from evenfed.search import warm_start
from tests.backends.torch.cases import flat, mlp
from tests.runs.helpers import bits, interrupted_after

SMALL = {"model": "mlp", "hidden": "8", "threads": 1}


def federation(label, sizes=(100,) * 6, split=None, width=5):
    """`label(x, clients, random)` gives the targets."""
    random = np.random.default_rng(0)
    clients = np.repeat(np.arange(len(sizes)), sizes)
    x = random.normal(size=(len(clients), width)).astype(np.float32)
    return evenfed.Federation.from_arrays(x, label(x, clients, random).astype(int), clients, split=split)


def alike(x, clients, random):
    return x[:, 0] * x[:, 1] > 0


def opposed(x, clients, random):
    return (x[:, 0] > 0) ^ (clients % 2 == 1)


def test_it_learns_what_no_linear_model_can_with_no_option_given():
    summary = evenfed.train(federation(alike), **SMALL).summary
    assert summary["test"]["mean"] > 90
    assert summary["baseline"]["mean"] > 90
    assert not summary["personalized"]
    assert sum(candidate["chosen"] for candidate in summary["candidates"]) == 1


def test_it_stops_early_on_labels_that_are_noise():
    data = federation(lambda x, clients, random: random.integers(0, 2, len(x)), width=40)
    options = SMALL | {"hidden": "64", "rounds": 60, "lr": 0.1, "personalize": False, "q": 0}
    stopped, whole = (evenfed.train(data, **options, eval_every=every).summary for every in (None, 0))
    assert stopped["reasons"][0].startswith("Stopped early")
    assert stopped["rounds"] < whole["rounds"] / 2
    assert stopped["test_loss"]["mean"] < whole["test_loss"]["mean"] - 0.1


@pytest.mark.parametrize(("optimizer", "is_tried"), [("sgd", True), ("adamw", False)])
def test_a_penalty_is_tried_on_a_model_that_overfits_unless_adamw_trains_it(optimizer, is_tried):
    data = federation(lambda x, clients, random: random.integers(0, 2, len(x)), (60,) * 3, width=40)
    options = SMALL | {"rounds": 8, "lr": 0.1, "personalize": False, "q": 0, "eval_every": 0}
    summary = evenfed.train(data, **options, optimizer=optimizer).summary
    assert ("The model overfitted" in summary["reasons"][0]) == is_tried


def test_clients_that_disagree_get_their_own_last_layer_and_nothing_more(tmp_path):
    data = federation(opposed)
    run = evenfed.train(data, **SMALL, lr=0.3, rounds=40, eval_every=0)
    summary = run.summary
    assert summary["baseline"]["mean"] < 65 < 85 < min(summary["test"]["mean"], summary["alone"]["mean"])
    assert run._stored.personal.values.shape == (6, 8 * 2 + 2)
    run.save(tmp_path / "run", report=False)
    row = [[3.0, 0, 0, 0, 0]]
    assert [evenfed.load(tmp_path / "run").predict(row, clients=client)[0] for client in (0, 1)] == [1, 0]


def test_a_small_client_with_its_own_rule_is_weighed_up_in_the_shared_model():
    data = federation(
        lambda x, clients, random: np.where(clients < 3, x[:, 0], x[:, 1]) > 0, (500, 500, 500, 100)
    )
    summary = evenfed.train(data, **SMALL, lr=0.1, rounds=40, personalize=False, max_drop=20).summary
    assert (summary["q"], summary["weighting"]) != (0, "size")
    assert summary["test"]["worst"] > summary["baseline"]["worst"]


def test_given_options_are_used_and_not_searched(monkeypatch):
    asked, train = [], TorchBackend.train
    monkeypatch.setattr(
        TorchBackend, "train", lambda self, request: asked.append(request) or train(self, request)
    )
    given = {"lr": 0.07, "batch_size": 7, "l2": 0.01, "q": 2.0, "weighting": "uniform", "personalize": False}
    summary = evenfed.train(
        federation(opposed), **SMALL, **given, local_epochs=2, clients_per_round=3, rounds=8
    ).summary
    works = {(r.work.lr, r.work.batch_size, r.work.l2, r.work.epochs, len(r.clients)) for r in asked}
    assert works == {(0.07, 7, 0.01, 2, 3)}
    assert max(request.round for request in asked) == 7
    assert [summary[key] for key in ("q", "weighting", "lr", "personalized")] == [2.0, "uniform", 0.07, False]
    assert {(one["q"], one["weighting"]) for one in summary["candidates"]} == {(2, "uniform"), (0, "size")}


def test_test_rows_steer_nothing():
    split = np.resize(["train", "train", "validation", "test"], 600)

    def flipped(x, clients, random):
        return opposed(x, clients, random) ^ (split == "test")

    one, other = (
        evenfed.train(federation(label, split=split), **SMALL, rounds=8) for label in (opposed, flipped)
    )
    np.testing.assert_array_equal(flat(one.model), flat(other.model))
    assert one.summary["candidates"] == other.summary["candidates"]


@pytest.mark.parametrize(("sizes", "reason"), [((200,), "one client"), ((20, 20), "too few validation rows")])
@pytest.mark.parametrize("rounds", [1, 20])
def test_with_nothing_to_choose_by_it_keeps_the_shared_model(sizes, reason, rounds):
    summary = evenfed.train(federation(alike, sizes), **SMALL, lr=0.1, rounds=rounds).summary
    assert reason in summary["reasons"][-1]
    assert (summary["q"], summary["personalized"], summary["candidates"]) == (0, False, [])
    assert summary["test"] == summary["baseline"]
    assert {client["alone"] for client in summary["clients"]} == {None}


def regression():
    x = np.random.default_rng(0).normal(size=(300, 5))
    return evenfed.Federation.from_arrays(x, x @ np.arange(5.0), np.arange(300) % 3)


def test_a_probed_step_that_runs_away_is_lowered(monkeypatch):
    monkeypatch.setattr(warm_start, "probe_step", lambda *_: 10.0)
    summary = evenfed.train(regression(), backend="torch", threads=1, rounds=30).summary
    assert summary["lr"] < 10
    assert "The step 10 ran away" in summary["reasons"][0]
    assert summary["test"]["mean"] < 0.1


def test_a_given_step_that_runs_away_fails_the_run():
    with pytest.raises(evenfed.TrainingError, match=r"diverged.*Lower --lr \(it was 10\)"):
        evenfed.train(regression(), backend="torch", threads=1, lr=10.0)


def shifted_loss(outputs, targets):
    return nn.functional.cross_entropy(outputs, targets) - 5


@pytest.mark.parametrize("algorithm", ["auto", "qfedavg", "qfedsgd", "qmaml", "drfl", "aaggff", "propfair"])
@pytest.mark.parametrize("eval_every", [None, 0])
def test_a_loss_below_zero_is_refused_where_it_would_reverse_the_weights(algorithm, eval_every):
    options = {"algorithm": algorithm, "eval_every": eval_every, "lr": 0.1, "rounds": 8, "threads": 1}
    with pytest.raises(evenfed.InputError, match="Add a constant"):
        evenfed.train(federation(alike), model=mlp(outputs=2), loss=shifted_loss, **options)


@pytest.mark.parametrize("algorithm", ["fedavg", "fedprox", "term", "afl", "superquantile", "fedfv"])
def test_other_methods_take_a_loss_below_zero_as_they_would_the_same_loss_above(algorithm):
    options = {"model": mlp(outputs=2), "algorithm": algorithm, "lr": 0.1, "rounds": 8, "threads": 1}
    below, above = (
        evenfed.train(federation(alike), loss=loss, **options)
        for loss in (shifted_loss, nn.functional.cross_entropy)
    )
    np.testing.assert_allclose(flat(below.model), flat(above.model), atol=1e-5)


def test_a_run_interrupted_in_any_stage_resumes_to_the_same_bits(tmp_path):
    def train(folder, **more):
        module = mlp(nn.BatchNorm1d(6), nn.Dropout(0.1), nn.ReLU(), outputs=2)
        options = {
            "rounds": 8,
            "batch_size": 30,
            "local_epochs": 5,
            "clients_per_round": 3,
            "threads": 1,
            "report": False,
        }
        evenfed.train(federation(opposed, (60,) * 4), model=module, out=tmp_path / folder, **options, **more)

    with interrupted_after(10_000) as exchanges:
        train("whole")
    for attempt in range((len(exchanges) - 1) // 5):  # five exchanges further each time
        with pytest.raises(KeyboardInterrupt), interrupted_after(5):
            train("broken", resume=attempt > 0)
    train("broken", resume=True)
    assert bits(tmp_path / "broken") == bits(tmp_path / "whole")

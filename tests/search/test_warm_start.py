"""What auto does for a network that overfits, and spares one that does not."""

import numpy as np
import pytest

import evenfed
from evenfed.backends.torch import TorchBackend
from evenfed.learners.adaptive_adam import AdaptiveAdam
from evenfed.search import warm_start
from tests.backends.torch.cases import flat
from tests.runs.helpers import bits, interrupted_after

OPTIONS = {"model": "mlp", "hidden": "32", "threads": 1, "lr": 0.1, "rounds": 40, "personalize": False}
PARTS = np.repeat(["train", "validation", "test"], [30, 30, 200])


def scarce(flip_test_rows=False):
    """Four clients with 30 training rows each, and one input that matters."""
    split, x = np.tile(PARTS, 4), np.random.default_rng(0).normal(size=(4 * len(PARTS), 60))
    y = (x[:, 0] > 0) ^ (flip_test_rows & (split == "test"))
    return evenfed.Federation.from_arrays(x, y, np.repeat(range(4), len(PARTS)), split=split)


def plentiful():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2))
    return evenfed.Federation.from_arrays(x, x[:, 0] + random.normal(size=2000) > 0, np.arange(2000) % 4)


@pytest.fixture
def asked(monkeypatch):
    requests, train = [], TorchBackend.train
    monkeypatch.setattr(TorchBackend, "train", lambda self, one: requests.append(one) or train(self, one))
    return requests


def starts(requests):
    """The rows and penalty of each run from the untrained model."""
    return [(one.work.part, one.work.l2) for one in requests if one.round == 0]


def test_a_network_that_overfits_gets_a_penalty_and_a_fresh_start_on_all_rows(asked):
    summary = evenfed.train(scarce(), **OPTIONS).summary
    assert starts(asked) == [("train", 0), ("train", 6 / 120), ("train+validation", 6 / 120)]
    assert {summary["l2"], *(one["l2"] for one in summary["candidates"])} == {6 / 120}
    assert "a penalty of 0.05 did better, and was kept" in summary["reasons"][0]
    assert max(one.round for one in asked) < OPTIONS["rounds"]

    without = evenfed.train(scarce(), **OPTIONS, l2=0).summary
    assert summary["test"]["mean"] > without["test"]["mean"] + 1
    assert summary["test_loss"]["mean"] < without["test_loss"]["mean"]


@pytest.mark.parametrize("l2", [None, 0], ids=["penalised: the mean", "otherwise: the last"])
def test_which_of_the_last_rounds_models_is_delivered(monkeypatch, l2):
    path, apply = [], AdaptiveAdam.apply

    def noting(self, *arguments):
        model, state = apply(self, *arguments)
        path.append(model)
        return model, state

    monkeypatch.setattr(AdaptiveAdam, "apply", noting)
    run = evenfed.train(scarce(), **OPTIONS, l2=l2, q=0)
    expected = np.mean(path[-OPTIONS["rounds"] // 4 :], axis=0) if l2 is None else path[-1]
    np.testing.assert_allclose(flat(run.model), expected, atol=1e-6)


def test_a_given_penalty_is_not_searched(asked):
    evenfed.train(scarce(), **OPTIONS, l2=0.001)
    assert starts(asked) == [("train", 0.001), ("train+validation", 0.001)]


@pytest.mark.parametrize("multiple", [300, 1e6], ids=["too firm", "runs away"])
def test_a_penalty_that_does_harm_leaves_no_trace_in_the_model(monkeypatch, multiple):
    monkeypatch.setattr(warm_start, "PENALTY", multiple)
    tried, untried = (evenfed.train(scarce(), **OPTIONS, l2=l2) for l2 in (None, 0))
    assert tried.summary["l2"] == 0
    assert "did no better" in tried.summary["reasons"][0]
    np.testing.assert_array_equal(flat(tried.model), flat(untried.model))


def test_a_network_with_rows_enough_starts_once(asked):
    assert evenfed.train(plentiful(), **OPTIONS).summary["l2"] == 0
    assert starts(asked) == [("train", 0)]


@pytest.mark.parametrize("factor", [0.0, np.nan], ids=["learns nothing", "diverges"])
def test_a_fresh_start_that_goes_wrong_gives_way_to_the_first(monkeypatch, factor):
    train = TorchBackend.train

    def spoiled(self, request):
        reports = train(self, request)
        if request.work.part == "train+validation" and request.round < 30:  # settling comes after
            reports.updates *= factor
        return reports

    with monkeypatch.context() as patch:
        patch.setattr(warm_start.WarmStart, "take_in_validation_rows", lambda self: None)
        expected = evenfed.train(scarce(), **OPTIONS, eval_every=0)
    monkeypatch.setattr(TorchBackend, "train", spoiled)
    found = evenfed.train(scarce(), **OPTIONS, eval_every=0)
    np.testing.assert_array_equal(flat(found.model), flat(expected.model))


def test_test_rows_steer_neither_the_penalty_nor_the_fresh_start():
    one, other = (evenfed.train(scarce(flip_test_rows=flip), **OPTIONS) for flip in (False, True))
    assert one.summary["l2"] > 0
    np.testing.assert_array_equal(flat(one.model), flat(other.model))


def test_a_run_interrupted_in_any_start_resumes_to_the_same_bits(tmp_path):
    def train(folder, **more):
        return evenfed.train(
            scarce(), out=tmp_path / folder, **OPTIONS | {"rounds": 12}, report=False, **more
        )

    with interrupted_after(10_000) as exchanges:
        assert train("whole").summary["l2"] > 0
    for attempt in range((len(exchanges) - 1) // 3):
        with pytest.raises(KeyboardInterrupt), interrupted_after(3):
            train("broken", resume=attempt > 0)
    train("broken", resume=True)
    assert bits(tmp_path / "broken") == bits(tmp_path / "whole")

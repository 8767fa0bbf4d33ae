"""What auto does for a network that overfits, and spares one that does not."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import nn
from torch.nn.functional import cross_entropy

import evenfed
from tests.backends.torch.cases import flat, seeded
from tests.runs.helpers import bits, interrupted_after

OPTIONS = {"threads": 1, "lr": 0.1, "rounds": 40, "personalize": False}
PARTS = np.tile(np.repeat(["train", "validation", "test"], [30, 30, 200]), 4)


def network(width):
    return seeded(lambda: nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 2)))


def scarce(width=60, label=lambda x: x[:, 0] > 0):
    """Four clients with 30 training rows each. By default one input of many matters."""
    x = np.random.default_rng(0).normal(size=(len(PARTS), width)).astype(np.float32)
    return SimpleNamespace(x=x, y=label(x).astype(int))


def train(rows, **options):
    data = evenfed.Federation.from_arrays(rows.x, rows.y, np.arange(len(PARTS)) // 260, split=PARTS)
    return evenfed.train(data, **OPTIONS | {"model": network(rows.x.shape[1])} | options)


def starts(run, rows):
    """The rows of each start from the untrained network, told by its loss on them in the history."""
    outputs, y = network(rows.x.shape[1])(torch.tensor(rows.x)), torch.tensor(rows.y)
    parts = {"training rows": PARTS == "train", "all rows": PARTS != "test"}
    untrained = {name: cross_entropy(outputs[part], y[part]).item() for name, part in parts.items()}
    losses = (pytest.approx(row["train_loss"], abs=1e-5) for row in run.history if row["train_loss"])
    return [name for loss in losses for name in untrained if untrained[name] == loss]


def test_a_network_that_overfits_gets_a_penalty_that_serves_it_better():
    summary, without = (train(scarce(), l2=l2).summary for l2 in (None, 0))
    assert summary["l2"] > 0
    assert {one["l2"] for one in summary["candidates"]} == {summary["l2"]}
    assert f"a penalty of {summary['l2']:g} did no worse, and was kept" in summary["reasons"][0]
    assert summary["test"]["mean"] > without["test"]["mean"] + 1
    assert summary["test_loss"]["mean"] < without["test_loss"]["mean"]


def test_it_starts_again_under_the_penalty_and_at_last_on_the_validation_rows_too():
    assert starts(train(scarce()), scarce()) == ["training rows", "training rows", "all rows"]


def test_a_given_penalty_is_not_searched():
    run = train(scarce(), l2=0.001)
    assert run.summary["l2"] == 0.001
    assert starts(run, scarce()) == ["training rows", "all rows"]


def test_a_network_that_does_not_overfit_starts_once():
    rows = scarce(1, lambda x: x[:, 0] + np.random.default_rng(1).normal(size=len(x)) > 0)
    run = train(rows)
    assert run.summary["l2"] == 0
    assert starts(run, rows) == ["training rows"]


def test_a_penalised_model_ends_near_scikit_learns_under_the_reported_penalty():
    rows, seen = scarce(), PARTS != "test"
    run = train(rows, model=seeded(lambda: nn.Linear(60, 2)), lr=0.3, rounds=100, q=0)
    # Two outputs share the weights of one logit, which halves their penalty.
    best = LogisticRegression(C=2 / (run.summary["l2"] * seen.sum())).fit(rows.x[seen], rows.y[seen])
    assert np.abs(run.predict_proba(rows.x) - best.predict_proba(rows.x)).mean() < 0.025


def test_a_penalised_model_is_better_than_those_of_its_noisy_last_rounds():
    rows, seen = scarce(), PARTS != "test"
    run = train(rows, model=seeded(lambda: nn.Linear(60, 2)), lr=0.3, batch_size=2, rounds=160, q=0)
    last = [row["train_loss"] for row in run.history[-30:]]
    assert log_loss(rows.y[seen], run.predict_proba(rows.x[seen])) < 0.93 * np.mean(last)


def test_a_penalty_that_does_harm_leaves_no_trace_in_the_model():
    rows = scarce(4, lambda x: x[:, 0] * x[:, 1] > 0)  # which takes large weights
    tried, untried = (train(rows, l2=l2) for l2 in (None, 0))
    assert tried.summary["l2"] == 0
    assert "did worse" in tried.summary["reasons"][0]
    np.testing.assert_array_equal(flat(tried.model), flat(untried.model))


class Spoilt(nn.Module):
    """Multiplies its gradient by `factor` in a batch with a marked row. The last input is the mark."""

    def __init__(self, factor):
        super().__init__()
        self.inner, self.factor = network(60), factor

    def forward(self, x):
        outputs = self.inner(x[:, :-1])
        if outputs.requires_grad and x[:, -1].any():
            outputs.register_hook(lambda gradient: gradient * self.factor)
        return outputs


@pytest.mark.parametrize("factor", [0.0, np.nan], ids=["learns nothing", "diverges"])
def test_a_last_start_that_goes_wrong_gives_way_to_the_model_before_it(factor):
    rows = scarce()
    rows.x = np.c_[rows.x, PARTS == "validation"]
    summary = train(rows, model=Spoilt(factor), batch_size=0).summary
    assert summary["test"]["mean"] > 65  # the untrained network guesses


def test_test_rows_steer_neither_the_penalty_nor_the_last_start():
    one, other = train(scarce()), train(scarce(label=lambda x: (x[:, 0] > 0) ^ (PARTS == "test")))
    assert one.summary["l2"] > 0
    np.testing.assert_array_equal(flat(one.model), flat(other.model))


def test_a_run_interrupted_in_any_start_resumes_to_the_same_bits(tmp_path):
    def saved(folder, **more):
        return train(scarce(), out=tmp_path / folder, rounds=12, report=False, **more)

    with interrupted_after(10_000) as exchanges:
        assert saved("whole").summary["l2"] > 0
    for attempt in range((len(exchanges) - 1) // 3):
        with pytest.raises(KeyboardInterrupt), interrupted_after(3):
            saved("broken", resume=attempt > 0)
    saved("broken", resume=True)
    assert bits(tmp_path / "broken") == bits(tmp_path / "whole")

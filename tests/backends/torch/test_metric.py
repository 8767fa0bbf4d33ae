"""`metric=function`: a value for each row, of which more is better."""

import numpy as np
import pytest
import torch
from torch import nn

import evenfed
from evenfed import Federation, InputError
from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import tally
from evenfed.metrics.uncertainty import assess
from tests.backends.torch.cases import arrays, federation, mlp

QUICK = {"algorithm": "fedavg", "rounds": 2, "lr": 0.1, "threads": 1}


def is_right(outputs, targets):
    return outputs.argmax(dim=1) == targets


def column(run, key):
    return np.array([client[key] for client in run.summary["clients"]])


@pytest.mark.parametrize(
    ("classes", "module", "metric", "named", "factor"),
    [
        (3, mlp(), is_right, "accuracy", 0.01),
        (3, "logistic", lambda outputs, y: is_right(outputs, y).numpy(), "accuracy", 0.01),
        (2, mlp(outputs=1), lambda outputs, y: (outputs > 0) == y, "accuracy", 0.01),
        (2, "svm", lambda outputs, y: (outputs.squeeze() > 0) == y, "accuracy", 0.01),
        (2, nn.Sequential(mlp(outputs=1), nn.Sigmoid()), lambda p, y: (p > 0.5) == y, "accuracy", 0.01),
        (0, mlp(outputs=1), lambda outputs, y: -(outputs - y).abs(), "mae", -1),
        (0, "linear", lambda outputs, y: -(outputs[:, 0] - y).abs(), "mae", -1),
    ],
)
def test_a_function_gives_the_figures_of_the_named_metric_that_it_computes(
    classes, module, metric, named, factor
):
    data, options = federation(classes=classes, held_out=5), {"model": module, "backend": "torch"} | QUICK
    ours, theirs = (evenfed.train(data, metric=one, **options) for one in (metric, named))
    for key in ("score", "no_skill"):
        assert column(ours, key) == pytest.approx(factor * column(theirs, key), rel=1e-5)
    for key in ("mean", "pooled", "worst", "worst10", "best10"):
        assert ours.summary["test"][key] == pytest.approx(factor * theirs.summary["test"][key], rel=1e-5)


def test_a_class_that_the_model_lacks_counts_as_wrong():
    X, y, clients, split = arrays()
    y[np.flatnonzero(split == "test")[::2]] = 7
    data = Federation.from_arrays(X, y, clients, split=split)
    ours, theirs = (evenfed.train(data, model=mlp(), metric=one, **QUICK) for one in (is_right, "accuracy"))
    assert 100 * column(ours, "score") == pytest.approx(column(theirs, "score"))


def test_the_client_with_the_lowest_score_is_behind_and_a_stored_run_says_so_without_the_function(tmp_path):
    X, y, clients, split = arrays((30, 30, 30, 30), classes=0, held_out=30)
    y += (clients == "c002") * np.random.default_rng(0).choice([-2, 2], len(y))
    data = Federation.from_arrays(X, y, clients, split=split)
    options = QUICK | {"rounds": 10, "metric": lambda outputs, y: 500 - (outputs - y).abs()}
    run = evenfed.train(data, out=tmp_path, **options)
    assert run.summary["uncertainty"]["behind"] == ["c002"]
    assert (column(run, "low") < column(run, "score")).all() and (
        column(run, "score") < column(run, "high")
    ).all()
    assert "clearly better than guessing: score averages 499 over" in run.summary["verdict"][0]
    again = evenfed.load(tmp_path)
    page = again._repr_html_()
    assert "higher is better" in page and "lower is better" not in page and "499%" not in page
    assert np.array_equal(again.predict(X), run.predict(X))
    with pytest.raises(InputError, match="scored by a function of your own"):
        evenfed.adapt(again, data)


@pytest.mark.parametrize(
    ("metric", "said"),
    [
        (lambda outputs, y: is_right(outputs, y).float().mean(), "gives a single value for outputs of shape"),
        (lambda outputs, y: outputs, r"gives shape \(4, 3\)"),
        (lambda outputs, y: y / 0, "gives (nan|inf) for a row"),
        (lambda outputs, y: None, "gives a single value"),
        (lambda outputs: outputs, "fails on tensors of .* takes 1 positional"),
    ],
)
def test_a_function_that_gives_no_number_for_each_row_is_refused_before_training(metric, said):
    with pytest.raises(InputError, match=said):
        evenfed.train(federation(), model=mlp(), metric=metric, **QUICK | {"rounds": 10**9})


def test_divergence_is_not_blamed_on_the_function():
    options = QUICK | {"lr": 1e6, "rounds": 20, "eval_every": 1}
    with pytest.raises(evenfed.TrainingError, match="--lr"):
        evenfed.train(federation(classes=0), metric=lambda outputs, y: -torch.square(outputs - y), **options)


@pytest.mark.parametrize("kind", ["right or wrong", "around zero"])
def test_intervals_cover_the_true_scores_whatever_their_range(kind):
    random, covered = np.random.default_rng(1), []
    for seed in range(60):
        true, sizes = random.uniform(0.7, 0.95, 10), random.integers(5, 60, 10)
        values = (random.random(sizes.sum()) < true.repeat(sizes)).astype(float)
        if kind == "around zero":
            true -= 0.8
            values = random.normal(true.repeat(sizes), 0.3)
        said, bounds = Predictions(values, scores=values), np.append(0, sizes.cumsum())
        found = assess(tally("custom", values, said, bounds, classes=0, detail=True), seed)
        (low, high), (least, most) = found.intervals["mean"], found.intervals["worst10"]
        each = np.mean((found.low <= true) & (true <= found.high))
        covered.append([each, low <= true.mean() <= high, least <= true.min() <= most])
    assert min(np.mean(covered, axis=0)) > 0.88 and np.mean(covered, axis=0)[0] < 0.99

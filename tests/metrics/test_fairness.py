import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

from evenfed.errors import InputError
from evenfed.metrics import summarize
from evenfed.tasks.classification import Classification
from evenfed.tasks.regression import Regression


def test_figures_match_a_case_worked_by_hand():
    expected = {
        "mean": 50,
        "pooled": 61,
        "worst": 25,
        "worst10": 25,
        "best10": 75,
        "variance": 625,
        "std": 25,
        "gini": 0.25,
        "jain": 0.8,
        "entropy": -0.25 * math.log(0.25) - 0.75 * math.log(0.75),
    }
    assert summarize([75, None, 25, math.nan], pooled=61) == pytest.approx(expected)
    assert summarize({"a": 75, "b": 25}, pooled=61) == pytest.approx(expected)


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=40))
def test_gini_is_the_mean_gap_between_every_two_clients(scores):
    gaps = np.abs(np.subtract.outer(scores, scores))
    assert summarize(scores)["gini"] == pytest.approx(gaps.mean() / (2 * np.mean(scores)), abs=1e-12)


def test_tenths_round_down_and_follow_the_metrics_direction():
    scores = range(1, 30)
    assert [summarize(scores)[key] for key in ("worst", "worst10", "best10")] == [1, 1.5, 28.5]
    assert [summarize(scores, metric="rmse")[key] for key in ("worst", "worst10", "best10")] == [
        29,
        28.5,
        1.5,
    ]


def test_undefined_figures_are_none():
    assert set(summarize([]).values()) == {None}
    assert [summarize([0, 0])[key] for key in ("variance", "gini", "jain", "entropy")] == [
        0,
        None,
        None,
        None,
    ]
    assert [summarize([7])[key] for key in ("variance", "gini", "jain", "entropy")] == [0, 0, 1, 0]


@pytest.mark.parametrize("scores", [["a"], [[1, 2]], 3])
def test_what_is_not_a_score_for_each_client_is_refused(scores):
    with pytest.raises(InputError, match="for each client"):
        summarize(scores)


def test_the_metric_must_suit_the_task():
    assert [
        Classification.choose_metric(None),
        Regression.choose_metric(None),
        Regression.choose_metric("loss"),
    ] == [
        "accuracy",
        "rmse",
        "loss",
    ]
    with pytest.raises(InputError, match="Choose from rmse, mae, loss"):
        Regression.choose_metric("auc")

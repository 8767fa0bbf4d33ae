"""Subgroups' intervals and findings, on rows whose true scores are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evenfed.metrics.group_sums import BASELINE, MODEL, Layout, Tested as Rows, sum_groups
from evenfed.metrics.group_tallies import GroupTallies
from evenfed.metrics.tallies import tally
from tests.metrics.subgroup_cases import classes_of, entries, rows, trial


@pytest.mark.parametrize(
    ("metric", "target"),
    [
        ("accuracy", "four"),
        ("balanced-accuracy", "four"),
        ("auc", "rare"),
        ("loss", "even"),
        ("rmse", "heavy"),
    ],
)
def test_sums_give_the_noise_that_the_rows_themselves_give(metric, target):
    sizes, classes = [80, 0, 1, 40], classes_of(target)
    truth, models = rows(target, np.ones(sum(sizes)), np.random.default_rng(0))
    layout, codes = Layout(metric, classes, True, False), np.repeat(range(4), sizes)
    sums = sum_groups(layout, Rows(truth, models, None), codes, 4, np.ones(len(codes), bool))
    found, bounds = GroupTallies(layout, sums).models, np.cumsum([0, *sizes])
    direct = tally(
        metric, truth, models[MODEL], bounds, classes=classes, against=models[BASELINE], detail=True
    )
    assert_allclose(found[MODEL].scores, direct.scores)
    for name in ("sizes", "variances", "blind"):
        assert_allclose(getattr(found[MODEL].detail, name), getattr(direct.detail, name), atol=1e-12)
    assert_allclose(found[MODEL].detail.strata.sums, direct.detail.strata.sums)
    if metric != "auc":
        assert_allclose(found[BASELINE].detail.paired, direct.detail.paired, atol=1e-12)


@pytest.mark.parametrize(("metric", "target"), [("accuracy", "four"), ("mae", "heavy")])
def test_alike_groups_are_covered_and_seldom_called_behind(metric, target):
    found = trial(metric, target, (200, 60, 30, 10, 2), range(60), columns=2)
    assert found["covered"] > 93 and found["change"] > 93 and found["behind"] < 6


@pytest.mark.parametrize(("metric", "target"), [("accuracy", "even"), ("auc", "four"), ("rmse", "normal")])
def test_a_group_of_two_does_not_hide_a_real_gap(metric, target):
    found = entries(metric, target, (1500, 400, 2), np.random.default_rng(1), [1.0, 2.0, 1.0])
    assert ["behind" in one["findings"] for one in found] == [False, True, False]
    assert "base_rate" not in found[1]["findings"]


def test_joined_bins_are_allowed_for_where_events_are_rare():
    found = trial("auc", "rare", (400, 130), range(25), sites=4)
    assert found["covered"] > 93 and found["behind"] == 0


def test_a_group_that_lies_thinly_over_sites_gets_no_auc_rather_than_a_low_one():
    wide, thin = entries("auc", "even", (3000, 240), np.random.default_rng(0), sites=30)
    assert wide["score"] > 75 and thin["score"] is None and thin["evaluation"]["auc"] is None
    assert not thin["findings"]

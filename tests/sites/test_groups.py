"""--fair-over subgroup, across sites."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import evenfed
from evenfed.exchange.by_group import GroupGradients, GroupHistograms, GroupScores
from evenfed.exchange.groups import GroupNames
from evenfed.exchange.masks import MaskedTerm
from evenfed.packing import records_in
from evenfed.sites.messages import read_message
from tests.search.small_group import FAIR, SHORT_TREES, read, small_loss, table
from tests.sites.fakes import Hospitals, rehearse

ROWS = table(600, clients=3, own_effects=1.5).with_columns(
    part=np.resize(["train", "train", "validation", "test"], 600)
)
NAMES = "s0", "s1", "s2"
OPTIONS = {"subgroup": "group", "drop": "group,amount", "split_column": "part", "fair_over": "subgroup"}
LINEAR, GIVEN = {"model": "logistic", "rounds": 4, "l2": 0.01}, {"q": 1, "weighting": "uniform"}


def hospitals_of(folder, rows, min_rows=1):
    hospitals = Hospitals(folder, NAMES, rows.to_dicts())
    hospitals.set_policy(f"min_rows = {min_rows}\ntrees_require_secure = false")
    return hospitals


def sums_from(federated, site=None):
    replies = [read_message(payload) for name, payload in federated.replies if site in (None, name)]
    return [one.sums for one in records_in(replies, GroupGradients | GroupHistograms | GroupScores)]


@pytest.mark.parametrize(
    "options",
    [
        LINEAR,
        SHORT_TREES,
        LINEAR | GIVEN | {"secure": True},
        SHORT_TREES | GIVEN | {"secure": True},
    ],
    ids=str,
)
def test_sites_with_their_own_spellings_train_the_model_of_one_process(tmp_path, options):
    """s0 has no small group, and s2 no test rows."""
    rows = ROWS.filter((pl.col("site") != "s0") | (pl.col("group") == "Large"))
    rows = rows.with_columns(part=pl.when(site="s2", part="test").then(pl.lit("train")).otherwise("part"))
    respelled = pl.when(site="s1").then(pl.col("group").str.to_uppercase()).otherwise("group")
    hospitals = hospitals_of(tmp_path, rows.with_columns(group=respelled))
    there = hospitals.train(federated := hospitals.connect(), **OPTIONS, **options).summary
    here = evenfed.train(read(rows, split_column="part"), **options, **FAIR)
    figures = ([one["figure"] for one in summary["candidates"]] for summary in (there, here.summary))
    assert_allclose(*figures, rtol=1e-3)
    for name in NAMES:
        run, own = evenfed.load(tmp_path / name / "runs" / "run"), rows.filter(site=name)
        assert_allclose(run.predict_proba(own), here.predict_proba(own), atol=1e-3)
    assert {isinstance(one, MaskedTerm) for one in sums_from(federated)} == {"secure" in options}


def test_a_site_may_only_test(tmp_path):
    rows = ROWS.with_columns(part=pl.when(site="s0").then(pl.lit("test")).otherwise("part"))
    options = LINEAR | GIVEN | {"personalize": False}
    there = rehearse(read(rows, split_column="part"), tmp_path, fair_over="subgroup", **options)
    here = evenfed.train(read(rows, split_column="part"), **options, **FAIR)
    assert_allclose(there.predict_proba(rows), here.predict_proba(rows), atol=1e-3)


@pytest.mark.parametrize("options", [LINEAR, SHORT_TREES], ids=str)
def test_no_figure_is_over_fewer_rows_of_a_subgroup_than_min_rows(tmp_path, options):
    """Nor is one the difference between a site's own figure and those of its subgroups."""
    rare = (pl.col("site") == "s1") & (pl.int_range(pl.len()).over("site") < 4)
    hospitals = hospitals_of(
        tmp_path, ROWS.with_columns(group=pl.when(rare).then(pl.lit("Rare")).otherwise("group")), 5
    )
    run = hospitals.train(federated := hospitals.connect(), **OPTIONS, **options, **GIVEN)
    for name in NAMES:
        training, validation = (len(ROWS.filter(site=name, part=part)) for part in ("train", "validation"))
        for counts in (sums[..., 0] for sums in sums_from(federated, name)):
            assert ((counts == 0) | (counts >= 5)).all()
            assert np.isin(counts.sum(axis=-1), [training, validation, training + validation]).all()
    listed = records_in([read_message(payload) for _, payload in federated.replies], GroupNames)
    assert {name for own in listed for name in own.names} == {("large",), ("small",)}
    assert any("counts those rows with its largest subgroup" in one for one in run.summary["warnings"])


def test_a_subgroup_that_secure_sums_cannot_hide_is_named(tmp_path):
    rows = ROWS.with_columns(
        group=pl.when(pl.col("x0") > 0, site="s1").then(pl.lit("Own")).otherwise("group")
    )
    run = hospitals_of(tmp_path, rows).train(**OPTIONS, **LINEAR, **GIVEN, secure=True)
    assert any('Fewer than three sites have the subgroup "own"' in one for one in run.summary["warnings"])


@pytest.mark.parametrize("options", [LINEAR, SHORT_TREES], ids=str)
def test_a_site_with_impossible_sums_is_left_out_of_those_rounds(tmp_path, options):
    def meddle(name, round_, call, reply):
        found = records_in(reply, GroupGradients | GroupHistograms)
        if name == "s2" and found and len(seen := rounds.append(round_) or rounds) in (3, 4):
            found[0].sums[..., len(seen) - 3] = -1
            return reply
        return None

    rounds, hospitals = [], hospitals_of(tmp_path, ROWS)
    options = options | GIVEN | {"personalize": False}
    run = hospitals.train(hospitals.connect(meddle), **OPTIONS, **options)
    reasons = [fault["reason"] for fault in run.summary["faults"]]
    assert reasons == ["sent a wrong count of rows", "sent a negative loss"]
    here = evenfed.train(read(ROWS, split_column="part"), **options, **FAIR)
    assert small_loss(run, ROWS) == pytest.approx(small_loss(here, ROWS), rel=0.03)

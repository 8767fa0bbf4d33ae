"""Times and counts at real sites."""

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.sites.messages import read_message
from tests.sites.fakes import Hospitals, rehearse
from tests.sites.wiretap import arrays_in
from tests.tasks.cases import COUNTS, EXACT, GIVEN, TIMES, limits, patients

TABLE = patients(600)


def hospitals(folder, table=TABLE):
    folder.mkdir(exist_ok=True)
    return Hospitals(folder, tuple("abcd"), table.to_dicts())


def own_run(sites, name):
    return evenfed.load(next((sites.folder / name / "runs").iterdir()))


@pytest.mark.parametrize("roles", [TIMES, COUNTS], ids=["survival", "count"])
def test_secure_sites_give_the_intervals_and_scores_of_one_process(roles, tmp_path):
    sites, options = hospitals(tmp_path), roles | GIVEN | EXACT | {"subgroup": "sex"}
    there, here = sites.train(secure=True, **options), evenfed.train(TABLE, **options)
    np.testing.assert_allclose(limits(there), limits(here), rtol=1e-5)
    for part in ("clients", "subgroups"):
        found, wanted = (
            [[one[key] for key in ("score", "low", "high", "no_skill")] for one in run.summary[part]]
            for run in (there, here)
        )
        np.testing.assert_allclose(found, wanted, rtol=1e-4)
    assert not there.summary["faults"]


def test_a_site_alone_has_its_baseline_hazard_and_curves(tmp_path):
    sites, options = hospitals(tmp_path), TIMES | GIVEN | EXACT
    there, here, rows = sites.train(**options), evenfed.train(TABLE, **options), TABLE.filter(site="b")
    own = own_run(sites, "b")
    np.testing.assert_allclose(
        own.predict(rows.drop("site"), at=[5, 40]), here.predict(rows, at=[5, 40]), atol=1e-3
    )
    assert sum(one["rows"] for one in own.summary["survival"]["groups"]) == len(rows.filter(part="test"))
    assert there.summary["survival"] is there.summary["test"]["pooled"] is None
    with pytest.raises(evenfed.InputError, match="stays at its site"):
        there.predict(rows, at=5)


def test_a_rehearsal_keeps_the_baseline_hazards_and_curves_of_one_process(tmp_path):
    rows = evenfed.read(TABLE, **TIMES | GIVEN)
    options = {"algorithm": "ditto", "lr": 0.05, "rounds": 2, "model": "linear"}
    there, here = rehearse(rows, tmp_path, **options), evenfed.train(rows, **options)
    for shared in (False, True):
        found, wanted = (run.predict(TABLE, at=[5, 40], shared=shared) for run in (there, here))
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    found, wanted = ([one["observed"] for one in run.summary["survival"]["groups"]] for run in (there, here))
    assert found == wanted


@pytest.mark.parametrize(
    ("roles", "policy", "words"),
    [(TIMES, 'targets = ["days"]', 'event "died"'), (COUNTS, 'columns = ["visits", "x"]', 'use of "years"')],
)
def test_a_rehearsals_policy_judges_the_event_and_the_exposure(roles, policy, words, tmp_path):
    (tmp_path / "policy.toml").write_text(policy)
    with pytest.raises(evenfed.InputError, match=words):
        rehearse(evenfed.read(TABLE, **roles), tmp_path, policy=tmp_path / "policy.toml", **EXACT)


@pytest.mark.parametrize(
    "options", [{"model": "trees", "set": {"trees": 3, "depth": 2}}, EXACT], ids=["trees", "linear"]
)
def test_no_reply_changes_when_a_sites_times_do_but_keep_their_order(options, tmp_path):
    def replies(folder, table):
        sites = hospitals(tmp_path / folder, table)
        sites.set_policy("min_rows = 1\ntrees_require_secure = false")
        sites.train(link := sites.connect(), subgroup="sex", **TIMES | GIVEN | options)
        return [array.tobytes() for _, sent in link.replies for array in arrays_in(read_message(sent))]

    stretched = TABLE.with_columns(days=pl.col("days") ** 1.5 * (1 + (pl.col("site") == "a")) + 3)
    assert replies("first", TABLE) == replies("second", stretched)


def test_a_site_keeps_back_what_rests_on_few_events(tmp_path):
    kept = pl.col("died").cum_sum().over("site", "part") <= 2
    sites = hospitals(tmp_path, TABLE.with_columns(died=pl.col("died") * (kept | (pl.col("site") != "c"))))
    sites.set_policy("min_rows = 5")
    summary = sites.train(**TIMES | GIVEN | {"q": 0, "l2": 0.1, "personalize": False}).summary
    assert summary["clients"][2]["score"] is None
    assert summary["clients"][2]["train"] == len(TABLE.filter(site="c", part="train")) - 2
    assert any('"c" leaves out events' in text for text in summary["warnings"])


def test_a_site_keeps_back_its_few_counts_above_zero(tmp_path):
    """Its gradient, less its columns' sums, would be the one such patient."""
    first = (pl.col("part") == "train") & (pl.int_range(pl.len()).over("site", "part") == 0)
    visits = pl.when(pl.col("site") == "c").then(3 * first).otherwise("visits")
    sites = hospitals(tmp_path, TABLE.with_columns(visits=visits))
    sites.set_policy("min_rows = 5")
    summary = sites.train(**COUNTS | GIVEN | {"algorithm": "fedsgd", "lr": 0.1, "rounds": 1}).summary
    assert summary["clients"][2]["train"] == len(TABLE.filter(site="c", part="train")) - 1
    assert any('"c" leaves out counts above 0' in text for text in summary["warnings"])


def test_a_site_does_not_name_its_times_as_subgroups(tmp_path):
    sites = hospitals(tmp_path, TABLE.with_columns(days=pl.col("days") // 10))
    with pytest.raises(evenfed.InputError, match='cannot use its column "days"'):
        sites.train(subgroup="Days", **TIMES | GIVEN | EXACT)
    assert "never leave a client" in sites.said[-1]


def test_a_site_where_nobody_died_reads_its_file(tmp_path):
    died = (
        pl.when((pl.col("died") == 1) & (pl.col("site") != "d"))
        .then(pl.lit("dead"))
        .otherwise(pl.lit("alive"))
    )
    summary = (
        hospitals(tmp_path, TABLE.with_columns(died=died))
        .train(**TIMES | GIVEN | EXACT, positive="dead")
        .summary
    )
    assert [one["score"] is None for one in summary["clients"]] == [False, False, False, True]


def test_a_preview_promises_no_class_and_no_sum_of_times(cli):
    TABLE.filter(site="a").write_csv("a.csv")
    cli("deploy", "init", "fed", "--sites", "a,b")
    flags = "--target", "days", "--event", "died", "--subgroup", "sex"
    told = cli("deploy", "preview", "fed/sites/a", "a.csv", *flags).out
    assert 'target "days": its name, and no time' in told
    assert "class" not in told and "target's sum" not in told

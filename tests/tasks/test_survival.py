"""`--task survival` from the table to the run folder."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from statsmodels.duration.hazard_regression import PHReg

import evenfed
from tests.runs.helpers import bits, interrupted_after, refused
from tests.tasks.cases import EXACT, GIVEN, TIMES, c_index, design, learned, limits, pairs, patients, tested

TABLE = patients()
FLAGS = ["--client", "site", "--target", "days", "--event", "died", "--drop", "visits,years,part"]


def train(table=TABLE, **options):
    return evenfed.train(table, **TIMES | GIVEN | options)


def cox(rows, inputs=None):
    inputs = design(rows) if inputs is None else inputs
    return PHReg(
        *(rows["days"].to_numpy(), inputs, rows["died"].to_numpy()),
        strata=rows["site"].to_numpy(),
        ties="efron",
    )


@pytest.fixture(scope="module")
def exact():
    return train(**EXACT, subgroup="sex")


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"secure": True}], ids=str)
def test_coefficients_and_intervals_are_those_of_pooled_stratified_cox(options):
    run, reference = train(**EXACT | options), cox(learned(TABLE)).fit()
    assert [one["term"] for one in run.summary["coefficients"]["terms"]] == ["x", "z", "sex=M"]
    np.testing.assert_allclose(
        limits(run), np.column_stack([reference.params, reference.conf_int()]), rtol=1e-5
    )


def test_a_column_that_never_varies_within_a_client_has_no_estimate(exact):
    run = train(
        TABLE.with_columns(beds=pl.col("site").replace_strict({"a": 1.1, "b": 7.3}, default=2.9)), **EXACT
    )
    assert run.summary["coefficients"]["terms"][-1]["reason"] == "collinear"
    np.testing.assert_allclose(limits(run)[:3].astype(float), limits(exact), rtol=1e-5)


@pytest.mark.parametrize("weighting", ["size", "uniform"])
def test_q_weighs_clients_by_their_loss_over_the_null_models(weighting):
    table = patients(effect=lambda x, z, site: np.where(site == 0, z, 1.5 * x))
    models = [cox(own) for own in learned(table).partition_by("site")]
    null = np.array([-one.loglike(np.zeros(3)) for one in models])

    def objective(weights):
        shares = np.array([-one.loglike(weights / [10, 1, 1]) for one in models]) / null
        return np.average(shares**6, weights=null if weighting == "size" else None)

    wanted = minimize(objective, np.zeros(3)).x / [10, 1, 1]
    found = limits(train(table, **EXACT | {"q": 5, "weighting": weighting}))[:, 0].astype(float)
    np.testing.assert_allclose(found, wanted, rtol=0.01)
    assert abs(wanted[1] / limits(train(table, **EXACT))[1, 0] - 1) > 0.1


def test_clients_subgroups_and_all_rows_are_scored_by_their_pairs(exact):
    rows, summary = tested(TABLE).with_columns(prediction=exact.predict(tested(TABLE))), exact.summary
    for one in summary["clients"]:
        assert one["score"] == pytest.approx(c_index(rows.filter(site=one["client"])))
        assert one["low"] < one["score"] < one["high"]
        assert one["no_skill"] == 50
    assert summary["test"]["pooled"] == pytest.approx(c_index(rows))
    for group in summary["subgroups"]:
        each = rows.filter(sex=group["value"]).partition_by("site")
        right, compared = np.sum([pairs(*own["days", "died", "prediction"]) for own in each], axis=0)
        assert group["score"] == pytest.approx(100 * right / compared)
    assert "clearly better than guessing" in summary["verdict"][0]


def test_predict_adds_each_clients_own_survival(exact, cli):
    exact.save("run")
    new = pl.concat([tested(TABLE).head(20), tested(TABLE).head(1).with_columns(site=pl.lit("new"))])
    new.drop("days", "died").write_csv("new.csv")
    result = cli("predict", "run", "new.csv", "--at", "10,30.5")
    written, rows = pl.read_csv(result.out.encode()), learned(TABLE)
    assert written.columns == ["prediction", "survival_10", "survival_30.5"]
    rows = rows.with_columns(risk=np.exp(exact.predict(rows)))
    for site, (risk, survival, _) in zip(new["site"][:20], written.iter_rows(), strict=False):
        own = rows.filter(site=site)
        steps = [
            1 / own.filter(pl.col("days") >= day)["risk"].sum()
            for day in own.filter(died=1)["days"]
            if day <= 10
        ]
        assert survival == pytest.approx(np.exp(-sum(steps) * np.exp(risk)), rel=1e-5)
    assert written["survival_10"][20] is None
    assert "left empty for 1 row" in result.err
    np.testing.assert_allclose(evenfed.load("run").predict(new, at=[10, 30.5]), written[:, 1:].to_numpy())
    assert "longest follow-up" in cli("predict", "run", "new.csv", "--at", "500").err
    refused(cli("predict", "run", "new.csv", "--at=-1"), "from 0 up")
    new.drop("site").write_csv("new.csv")
    refused(cli("predict", "run", "new.csv", "--at", "10"), "each row's client", '"site"')


@pytest.mark.parametrize("options", [GIVEN, {"folds": 3, "drop": "visits,years,part"}], ids=str)
def test_the_page_draws_predicted_survival_close_to_kaplan_meier(options, tmp_path):
    run = evenfed.train(patients(4000), **TIMES | EXACT | options, out=tmp_path)
    groups = run.summary["survival"]["groups"]
    assert sum(one["rows"] for one in groups) == sum(one["test"] for one in run.summary["clients"])
    halfway = [[one[key][30] for one in groups] for key in ("predicted", "observed")]
    assert (np.diff(halfway) < 0).all()
    np.testing.assert_allclose(*halfway, atol=8)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Survival by risk group" in page
    assert "hazard ratio" in page


def test_trees_find_what_a_line_cannot():
    table = patients(2500, effect=lambda x, z, site: 1.5 * np.abs(x) - 1.5 * (z > 0) * (x > 0))
    line, chosen = (train(table, model=model).summary for model in ("linear", "auto"))
    assert chosen["model"] in ("trees", "blend")
    assert chosen["test"]["mean"] > line["test"]["mean"] + 8


def test_personal_models_serve_a_client_that_differs_and_have_their_own_baseline():
    table = patients(2000, effect=lambda x, z, site: np.where(site == 0, -1.5 * z, 1.5 * z))
    run, own = train(table, model="linear"), learned(table).filter(site="a")
    assert run.summary["clients"][0]["score"] > 70 > 45 > run.summary["clients"][0]["baseline"]
    for shared in (False, True):  # under Breslow's baseline, rows' cumulative hazards add up to their events
        times = own["days"].unique().sort()
        at_own_time = run.predict(own, at=times, shared=shared)[
            range(len(own)), times.search_sorted(own["days"])
        ]
        assert -np.log(at_own_time).sum() == pytest.approx(own["died"].sum(), rel=1e-4)


def test_a_client_without_events_is_kept_and_has_no_score():
    summary = train(TABLE.with_columns(died=pl.col("died") * (pl.col("site") != "b"))).summary
    assert [one["score"] is None for one in summary["clients"]] == [False, True, False, False]
    assert any('without any event: "b"' in text for text in summary["warnings"])


def test_test_rows_steer_nothing():
    is_test = pl.col("part") == "test"
    other = TABLE.with_columns(days=pl.when(is_test).then(90 - pl.col("days")).otherwise("days"))
    first, second = (train(table, model="trees") for table in (TABLE, other))
    assert np.array_equal(first.predict(TABLE, at=20), second.predict(TABLE, at=20))


def test_folds_save_the_rows_behind_their_figures_and_an_audit_repeats_them(cli):
    TABLE.write_csv("t.csv")
    cli("train", "t.csv", *FLAGS, "--model", "linear", "--folds", 3, "--save-predictions", "--out", "run")
    rows, run = pl.read_csv("run/predictions.csv"), evenfed.load("run").summary
    assert rows["target", "event"].rows() == TABLE["days", "died"].rows()
    audited = evenfed.audit("run/predictions.csv", client="client", target="target", event="event").summary
    assert audited["test"] == pytest.approx(run["test"])


def test_an_audit_compares_two_scores_by_client_and_subgroup():
    rows = TABLE.with_columns(prediction=0.08 * pl.col("x") - 0.5 * pl.col("z"), old=pl.col("z"))
    roles = {key: TIMES[key] for key in ("client", "target", "event")}
    summary = evenfed.audit(rows, **roles, against="old", subgroup="sex").summary
    assert summary["clients"][0]["baseline"] == pytest.approx(c_index(rows.filter(site="a"), "old"))
    assert summary["uncertainty"]["better_off"] == list("abcd")
    assert [one["findings"] for one in summary["subgroups"]] == [["better_off"]] * 2


def test_a_named_method_reaches_the_same_model(exact):
    run, reference = train(algorithm="fedavg", batch_size=0, rounds=300), cox(TABLE.filter(part="train"))
    np.testing.assert_allclose(limits(run)[:, 0].astype(float), reference.fit().params, rtol=0.01)


def test_arrays_take_a_time_and_an_event_in_each_row(exact):
    y = TABLE["days", "died"].to_numpy()
    data = evenfed.Federation.from_arrays(
        design(TABLE), y, TABLE["site"], split=TABLE["part"], task="survival"
    )
    np.testing.assert_allclose(limits(evenfed.train(data, **EXACT)), limits(exact), rtol=1e-5)
    with pytest.raises(evenfed.InputError, match=r"y\[:, 1\] is 2.0 in row \d+, which is no event"):
        evenfed.Federation.from_arrays(design(TABLE), y + 1, TABLE["site"], task="survival")


@pytest.mark.parametrize("exchanges", [4, 45])
def test_it_resumes_to_the_same_bits(cli, exchanges):
    TABLE.head(300).write_csv("t.csv")
    command = ["train", "t.csv", *FLAGS, "--q", 1, "--no-report", "--out"]
    with interrupted_after(exchanges):
        assert cli(*command, "run").status == 130
    assert cli(*command, "run", "--resume").status == cli(*command, "whole").status == 0
    assert bits("run") == bits("whole")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model", "mlp"], "linear models and trees"),
        (["--subgroup", "sex", "--fair-over", "subgroup"], "risk sets"),
        (["--task", "regression"], "--event is for --task survival"),
        (["--exposure", "years"], "Leave one out"),
        (["--metric", "auc"], "c-index"),
        (["--algorithm", "fedavg", "--batch-size", "1"], "learns nothing"),
        (["--epsilon", "1"], "does not cover the task survival"),
        (["--epsilon", "1", "--schema", "s.toml"], "does not cover the task survival"),
    ],
)
def test_what_does_not_apply_is_refused_in_a_line(cli, flags, words):
    TABLE.write_csv("t.csv")
    Path("s.toml").write_text("[columns.x]\nmin = 0\nmax = 99\n[columns.days]\nmin = 0\nmax = 99\n")
    refused(cli("train", "t.csv", *FLAGS, *flags), words)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_audit_says_when_scores_rise_with_survival(sign):
    scored = TABLE.with_columns(prediction=sign * pl.col("x"))
    verdict = evenfed.audit(scored, client="site", target="days", event="died").summary["verdict"]
    assert ("look reversed" in verdict[0]) == (sign < 0)


def test_the_page_speaks_of_no_class(tmp_path):
    train(**EXACT, subgroup="sex", holdout_clients="d", out=tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert (page.count("every row the same risk"), page.count("commonest class")) == (3, 0)

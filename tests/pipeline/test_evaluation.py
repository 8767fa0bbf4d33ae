"""Skill and the figures of risk models, against scikit-learn and statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn import metrics

import evenfed
from evenfed import InputError

COLUMNS = {"client": "site", "target": "y"}
QUICK = {"split_column": "part", "model": "logistic", **COLUMNS}


def patients(rates=(0.3, 0.4, 0.5), signal=1.5, rows=400, seed=0):
    random = np.random.default_rng(seed)
    site, x = np.repeat(list("ABCDEF"[: len(rates)]), rows), random.normal(size=len(rates) * rows)
    odds = np.repeat(np.log(rates) - np.log1p(-np.array(rates)), rows) + signal * x
    part = np.resize(["train", "train", "validation", "test", "test"], len(x))
    return pd.DataFrame({"site": site, "x": x, "y": 1 * (odds > random.logistic(size=len(x))), "part": part})


def reference(happened, chance, threshold=0.5):
    happened, chance = np.asarray(happened, int), np.asarray(chance, float)
    flagged = chance >= threshold
    fit = sm.Logit(happened, sm.add_constant(np.log(chance / (1 - chance)))).fit(disp=0)
    return {
        "events": happened.sum(),
        "auc": 100 * metrics.roc_auc_score(happened, chance),
        "brier": metrics.brier_score_loss(happened, chance),
        "observed_expected": happened.sum() / chance.sum(),
        "calibration_slope": fit.params[1],
        "sensitivity": 100 * metrics.recall_score(happened, flagged),
        "specificity": 100 * metrics.recall_score(1 - happened, ~flagged),
        "ppv": 100 * metrics.precision_score(happened, flagged),
    }


def assert_evaluation(summary, sites, happened, chance, positive, threshold):
    pooled = reference(happened, chance, threshold) | {"positive": positive, "threshold": threshold}
    assert summary["evaluation"] == pytest.approx(pooled, rel=1e-4)
    for client in sorted(summary["clients"], key=lambda one: -one["test"])[:3]:
        own = np.asarray(sites == client["client"])
        assert client["evaluation"] == pytest.approx(
            reference(happened[own], chance[own], threshold), rel=1e-4
        )


@pytest.mark.parametrize(("positive", "threshold"), [(None, None), (0, 0.7)])
def test_a_runs_evaluation_is_that_of_its_predictions_on_test_rows(positive, threshold):
    table = patients()
    run, test = (
        evenfed.train(table, positive=positive, threshold=threshold, **QUICK),
        table[table.part == "test"],
    )
    event = 1 if positive is None else positive
    chance = run.predict_proba(test)[:, event]
    assert_evaluation(run.summary, test.site, test.y == event, chance, event, threshold or 0.5)
    groups = pd.DataFrame(run.summary["calibration"])
    assert (groups.rows * groups.observed).sum() == pytest.approx(100 * (test.y == event).sum())
    assert (groups.rows * groups.predicted).sum() == pytest.approx(100 * chance.sum(), rel=1e-4)


def test_evaluation_on_stroke(shared):
    table = pd.read_csv(shared / "stroke" / "ist.csv", low_memory=False).drop(
        columns=["HOSPNUM", "DIED", "TD"]
    )
    table["part"] = np.resize(["train", "train", "train", "validation", "test"], len(table))
    options = {"client": "COUNTRY", "target": "ID14", "threshold": 0.2}
    run, test = evenfed.train(table, **QUICK | options), table[table.part == "test"]
    chance = run.predict_proba(test)[:, 1]
    assert_evaluation(run.summary, test.COUNTRY, test.ID14 == 1, chance, 1, 0.2)
    audited = evenfed.audit(test.assign(p=chance), prediction="p", **options).summary
    assert_evaluation(audited, test.COUNTRY, test.ID14 == 1, chance, 1, 0.2)


@pytest.mark.parametrize("metric", ["accuracy", "loss", "auc", "rmse"])
def test_guessing_uses_each_clients_own_rows_and_never_its_test_rows(metric):
    table = patients((0.2, 0.8, 0.3))
    table.loc[(table.site == "C") & (table.part == "test"), "y"] ^= 1
    task = "regression" if metric == "rmse" else "classification"
    summary = evenfed.train(
        table, **QUICK | {"model": None, "algorithm": "fedavg"}, rounds=2, metric=metric, task=task
    ).summary
    expected = []
    for _, own in table.groupby("site"):
        rate, y = own.y[own.part != "test"].mean(), own.y[own.part == "test"]
        scores = {"accuracy": 100 * (y == (rate > 0.5)).mean(), "loss": metrics.log_loss(y, [rate] * len(y))}
        expected.append((scores | {"auc": 50, "rmse": np.sqrt(((y - rate) ** 2).mean())})[metric])
    assert [client["no_skill"] for client in summary["clients"]] == pytest.approx(expected, rel=1e-5)
    assert summary["no_skill"]["mean"] == pytest.approx(np.mean(expected), rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_outcome_without_signal_is_no_better_than_guessing(seed):
    said = evenfed.train(patients((0.01, 0.02, 0.2), 0, 1000, seed), **QUICK).summary["verdict"]
    first = said[0].split(". ")[0]
    assert first.startswith('At predicting whether "y" is 1, the logistic model is no better than guessing:')
    assert first.endswith('the gap of client "C" is only its base rate')
    assert "ranking of risk is not clearly better than chance" in said[0]
    assert len(said) <= 5


def test_with_a_rare_outcome_the_verdict_leads_with_the_risk_figures():
    summary = evenfed.train(patients((0.02, 0.02, 0.02), 1, 1500), threshold=0.1, **QUICK).summary
    risk, first = summary["evaluation"], summary["verdict"][0]
    assert "better than guessing: accuracy" in first
    assert "for always answering 0." in first
    assert f"It does rank risk better than chance: AUC is {risk['auc']:.1f}% over all rows" in first
    assert f"From a risk of 10%, it flags {risk['sensitivity']:.1f}% of these cases" in first


def test_the_verdict_doubts_scores_that_a_leak_may_flatter():
    table = patients(signal=3, rows=200)
    leaks = table.assign(size=table.x.where(table.y == 1)), table.assign(patient_id=table.index // 5)
    first = [
        evenfed.train(one, model="logistic", drop="part", **COLUMNS).summary["verdict"][0]
        for one in (table, *leaks)
    ]
    assert ["may flatter these scores" in said for said in first] == [False, True, True]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_client_whose_target_is_reversed_is_named(task):
    table = patients((0.4, 0.5, 0.5, 0.6))
    assert evenfed.train(table, task=task, **QUICK | {"model": None}).summary["warnings"] == []
    table.loc[table.site == "B", "y"] ^= 1
    (warning,) = evenfed.train(table, task=task, **QUICK | {"model": None}).summary["warnings"]
    assert warning.startswith('The values of "y" at "B" look reversed')


def test_an_audit_says_which_class_it_took_and_that_it_looks_reversed():
    table = patients(signal=4).assign(p=lambda one: 1 / (1 + np.exp(-4 * one.x)))
    auc = 100 * metrics.roc_auc_score(table.y, table.p)
    table["y"] = np.where(table.y, "case", "control")
    taken = evenfed.audit(table, prediction="p", **COLUMNS).summary
    assert taken["test"]["pooled"] == pytest.approx(100 - auc)
    assert 'whether "y" is "control"' in taken["verdict"][0]
    assert "look reversed" in taken["verdict"][0]
    assert taken["verdict"][0].endswith('If they are for "case", pass --positive case.')
    named = evenfed.audit(table, prediction="p", positive="Case", **COLUMNS).summary
    assert (named["test"]["pooled"], named["evaluation"]["auc"]) == pytest.approx((auc, auc))
    assert "reversed" not in named["verdict"][0]


@pytest.mark.parametrize(
    ("answer", "flags"),
    [(0, []), (1, []), (0.1, []), (0.1, ["--metric=loss"]), (0, ["--task=regression", "--metric=mae"])],
)
def test_a_constant_answer_has_no_skill(cli, answer, flags):
    patients((0.05, 0.1, 0.3)).assign(p=answer).to_csv("said.csv", index=False)
    words = "audit", "said.csv", "--client=site", "--target=y", "--prediction=p", "--no-report", "--json"
    result = cli(*words, *flags, "--require", "skill>0")
    assert result.status == 1
    assert "no better than guessing" in json.loads(result.out)["verdict"][0]


def test_skill_is_the_gain_over_guessing_and_by_itself_asks_for_a_clear_one():
    table = pd.DataFrame({"site": "a", "y": [0] * 60 + [1] * 40})
    for caught, clear in ((2, False), (30, True)):
        table["prediction"] = [0] * (100 - caught) + [1] * caught
        found = evenfed.audit(table, require=["skill>0", "skill"], **COLUMNS).summary["requirements"]
        assert found[0]["value"] == pytest.approx(caught)
        assert [one["met"] for one in found] == [True, clear]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "yes"}, '--positive names "yes", which is not a class'),
        ({"positive": 1, "task": "regression", "model": None}, "is for a target of two classes"),
        ({"threshold": 20}, "--threshold"),
    ],
)
def test_a_wrong_class_or_threshold_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        evenfed.train(patients(rows=50), **QUICK | options)


def test_clients_of_one_test_row_do_not_hide_a_good_regression():
    random = np.random.default_rng(0)
    site = np.repeat(np.arange(40), [300] * 10 + [5] * 30)
    x = random.normal(size=len(site))
    table = pd.DataFrame({"site": site, "x": x, "y": x + 0.2 * random.normal(size=len(x))})
    summary = evenfed.train(table, model="linear", **COLUMNS).summary
    assert "is clearly better than guessing" in summary["verdict"][0]
    assert 0.3 < summary["uncertainty"]["skill"][0] < summary["uncertainty"]["skill"][1] < 1.3


def test_a_client_whose_risks_are_too_low_is_not_excused_by_its_base_rate():
    table = patients((0.05, 0.05, 0.4), 2, 2000)
    excused = []
    for shift in (0, np.log(0.4 / 0.6) - np.log(0.05 / 0.95)):
        table["p"] = 1 / (1 + 19 * np.exp(-2 * table.x - shift * (table.site == "C")))
        summary = evenfed.audit(table, prediction="p", metric="accuracy", threshold=0.5, **COLUMNS).summary
        assert summary["uncertainty"]["behind"] == ["C"]
        excused.append("base rate" in summary["verdict"][1])
    assert excused == [False, True]


def test_by_mae_an_audited_model_must_beat_the_median_too():
    random = np.random.default_rng(0)
    y = np.exp(1.5 * random.normal(size=3000))
    table = pd.DataFrame({"site": np.arange(3000) % 3, "y": y, "prediction": random.normal(1, 0.01, 3000)})
    assert not evenfed.audit(table, metric="mae", require="skill", **COLUMNS).passed


def test_an_audit_of_small_clients_says_that_its_guess_has_hindsight():
    table = patients((0.3, 0.3), 1, 1000).assign(site=lambda one: one.index // 8)
    table["prediction"] = 1 / (1 + 7 / 3 * np.exp(-table.x))
    first = evenfed.audit(table, metric="loss", **COLUMNS).summary["verdict"][0]
    assert "the model clearly beats one guess for all" in first


def test_of_two_clients_both_are_named_when_one_is_reversed():
    table = patients((0.5, 0.5)).assign(prediction=lambda one: 1 * (one.x > 0))
    table.loc[table.site == "A", "y"] ^= 1
    (warning,) = evenfed.audit(table, **COLUMNS).summary["warnings"]
    assert 'at one of "A" and "B" look reversed' in warning


def test_an_estimator_takes_the_positive_class_by_its_label():
    table = patients(rows=100)
    estimator = evenfed.FairClassifier(model="logistic", split="60/20/20", options={"positive": 1})
    summary = estimator.fit(table[["x"]], table.y + 1, table.site).run_.summary
    assert summary["evaluation"]["positive"] == 0
    assert summary["verdict"][0].endswith('Here 0 stands for "1", and 1 for "2".')

import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from sklearn import metrics

import evenfed
from evenfed import InputError

COLUMNS = {"client": "site", "target": "y"}
FLAGS = ["--client", "site", "--target", "y"]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    site, y = random.choice(list("abcde"), 600), random.integers(0, 2, 600)
    chance = 1 / (1 + np.exp(1 - 2 * y + random.normal(0, 1.5, 600)))
    kind, amount = random.choice(["cat", "dog", "eel"], 600), random.normal(50, 10, 600)
    return pd.DataFrame(
        {"site": site, "y": y, "chance": chance, "label": 1 * (chance > 0.5)}
        | {"kind": kind, "guess": np.where(random.random(600) < 0.7, kind, "cat")}
        | {"amount": amount, "estimate": amount + random.normal(0, 3, 600)}
    )


def small(y, prediction, **more):
    return pd.DataFrame({"site": np.resize(["a", "b"], len(y)), "y": y, "prediction": prediction, **more})


@pytest.mark.parametrize(
    ("target", "prediction", "asked", "metric", "reference", "times"),
    [
        ("y", "label", None, "accuracy", metrics.accuracy_score, 100),
        ("kind", "guess", None, "accuracy", metrics.accuracy_score, 100),
        ("kind", "guess", "balanced-accuracy", "balanced-accuracy", metrics.balanced_accuracy_score, 100),
        ("y", "chance", None, "auc", metrics.roc_auc_score, 100),
        ("y", "estimate", "auc", "auc", metrics.roc_auc_score, 100),
        ("y", "chance", "loss", "loss", metrics.log_loss, 1),
        ("amount", "estimate", None, "rmse", metrics.root_mean_squared_error, 1),
        ("amount", "estimate", "mae", "mae", metrics.mean_absolute_error, 1),
    ],
)
def test_each_groups_score_is_fairlearns(table, target, prediction, asked, metric, reference, times):
    summary = evenfed.audit(table, client="site", target=target, prediction=prediction, metric=asked).summary
    theirs = MetricFrame(
        metrics=reference, y_true=table[target], y_pred=table[prediction], sensitive_features=table["site"]
    )
    assert summary["metric"] == metric
    ours = {entry["client"]: entry["score"] for entry in summary["clients"]}
    assert ours == pytest.approx((times * theirs.by_group).to_dict(), rel=1e-9)
    assert summary["test"]["pooled"] == pytest.approx(times * theirs.overall, rel=1e-4)


def test_against_names_the_client_that_a_new_model_harms():
    frame = small([1] * 40 + [0] * 40, [0, 1] * 20 + [0] * 40, old=[1] * 40 + [0] * 40)
    summary = evenfed.audit(frame, **COLUMNS, against="old", require="worse_off<1").summary
    assert [(entry["score"], entry["baseline"]) for entry in summary["clients"]] == [(50, 100), (100, 100)]
    assert summary["verdict"][2].startswith('Compared with "old", the mean got worse by 25.0 points')
    assert summary["requirements"] == [{"requirement": "worse_off<1", "value": 1, "met": False}]


@pytest.mark.parametrize(
    ("y", "prediction"),
    [(["Yes", "no"] * 2, ["yes ", "NO"] * 2), ([1, 0] * 2, [1.0, 0.0] * 2), ([3] * 4, ["3"] * 4)],
)
def test_spellings_of_one_label_match(y, prediction):
    assert evenfed.audit(small(y, prediction), **COLUMNS).summary["test"]["worst"] == 100


@pytest.mark.parametrize(
    ("y", "prediction", "example"),
    [
        (["yes", "no"] * 10, [1, 0] * 10, '"1" and "0" (20 rows), but "y" has "no" and "yes"'),
        ([0, 1] * 10, [-1, 1] * 10, '"-1" (10 rows)'),
        ([0, 1, 2, 3, 4] * 4, [1, 2, 3, 4, 5] * 4, '"5" (4 rows)'),
        (["well"] * 19 + ["ill"], ["well"] * 19 + ["sick"], '"sick" (1 row)'),
    ],
)
def test_labels_that_do_not_match_are_refused_with_examples(y, prediction, example):
    with pytest.raises(InputError, match="do not match the target's labels") as refusal:
        evenfed.audit(small(y, prediction), **COLUMNS)
    assert example in str(refusal.value)


@pytest.mark.parametrize(
    ("target", "prediction", "dirty"), [("y", "chance", "chance"), ("amount", "estimate", "amount")]
)
def test_a_dirty_cell_among_numbers_is_named(table, tmp_path, target, prediction, dirty):
    frame = table.astype(str)
    frame.loc[7, dirty] = "about 3"
    frame.to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(InputError, match=f'line 9: "about 3" in column "{dirty}" is not a number'):
        evenfed.audit(tmp_path / "p.csv", client="site", target=target, prediction=prediction)


def test_a_rare_class_that_the_target_lacks_counts_as_wrong():
    summary = evenfed.audit(
        small(["cat", "dog"] * 10, ["eel", "dog", *["cat", "dog"] * 9]), **COLUMNS
    ).summary
    assert [entry["score"] for entry in summary["clients"]] == [90, 100]
    assert '"eel"' in summary["warnings"][0]


def test_missing_predictions_are_counted_and_their_client_kept():
    summary = evenfed.audit(small([0, 1, 1, 0], [0, None, 0, None]), **COLUMNS).summary
    assert summary["missing"] == 2
    assert [(entry["test"], entry["score"]) for entry in summary["clients"]] == [(2, 50), (0, None)]
    assert summary["warnings"] == ['Left out 2 rows where "prediction" is missing, 2 of them for "b".']


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prediction": "lable"}, 'Did you mean "label"'),
        ({"prediction": "y"}, "both name"),
        ({"prediction": "label", "require": "worst1>=70"}, 'Did you mean "worst10"'),
        ({"prediction": "label", "require": "worst10"}, "put it in quotes"),
        ({"prediction": "label", "require": "worse_off<1"}, "--against"),
        ({"prediction": "chance", "metric": "accuracy"}, "--metric auc"),
        ({"prediction": "estimate", "metric": "loss"}, "not a probability"),
        ({"prediction": "guess", "target": "kind", "metric": "auc"}, "needs probabilities"),
    ],
)
def test_bad_options_are_refused_with_a_remedy(table, options, message):
    with pytest.raises(InputError, match=message):
        evenfed.audit(table, **COLUMNS | options)


@pytest.mark.parametrize(
    ("conditions", "status"), [(["worst10>=57"], 0), (["worst10>57"], 1), (["mean>=50%", "gini<0"], 1)]
)
def test_require_sets_the_exit_status_and_the_results_are_still_written(cli, tmp_path, conditions, status):
    small([1] * 200, [1] * 114 + [0, 1] * 43).assign(y=[1] * 199 + [0]).to_csv("p.csv", index=False)
    done = cli("audit", "p.csv", *FLAGS, "--json", *(f"--require={text}" for text in conditions))
    assert done.status == status and ("Not met" in done.err) == bool(status)
    assert json.loads(done.out) == json.loads((tmp_path / "runs/audit-p-1/audit.json").read_text())


def test_a_bound_given_as_a_fraction_is_pointed_out(table):
    summary = evenfed.audit(table, **COLUMNS, prediction="label", require="mean>=0.9").summary
    assert "a bound of 0.9%, not 90%" in summary["warnings"][0]


def test_the_page_can_be_left_out_and_written_later(cli, table, tmp_path):
    table.to_csv("p.csv", index=False)
    command = ["audit", "p.csv", *FLAGS, "--prediction", "label", "--out", "a"]
    assert "Verdict" in cli(*command, "--no-report").out
    assert {path.name for path in (tmp_path / "a").iterdir()} == {"audit.json", "clients.csv"}
    assert cli("report", "a").status == 0
    assert "evenfed audit p.csv --client site" in (tmp_path / "a/report.html").read_text(encoding="utf-8")
    assert cli(*command).status == 2
    (tmp_path / "a/audit.json").write_text("{}")
    assert "audit.json is damaged" in cli("report", "a").err


@pytest.mark.parametrize("metric", ["accuracy", "auc", "loss"])
def test_auditing_what_predict_wrote_gives_the_runs_figures(cli, table, metric):
    rows = table[["site", "kind", "chance", "amount"]].assign(part=np.resize(["train", "test"], len(table)))
    rows.to_csv("all.csv", index=False)
    rows.query("part == 'test'").to_csv("test.csv", index=False)
    flags = ["--client", "site", "--target", "kind", "--metric", metric, "--json"]
    trained = cli("train", "all.csv", *flags, "--split-column", "part", "--out", "run", "--threads", 1)
    cli("predict", "run", "test.csv", "--keep", "site,kind", "--out", "said.csv")
    audited = cli("audit", "said.csv", *flags)
    assert json.loads(audited.out)["test"] == pytest.approx(json.loads(trained.out)["test"], rel=1e-3)


def test_sure_probabilities_for_a_target_of_one_class_are_scored():
    frame = small(["yes"] * 4, ["yes"] * 4, p_yes=0.99, p_no=0.01)
    summary = evenfed.audit(frame, **COLUMNS, metric="loss").summary
    assert summary["test"]["mean"] == pytest.approx(-np.log(0.99))


@pytest.mark.parametrize("metric", ["accuracy", "auc"])
def test_a_renamed_class_is_refused_also_when_it_has_probabilities(metric):
    chances = np.array([0.2, 0.3, 0.8, 0.9])
    frame = small(["no", "no", "yes", "yes"], ["no", "no", "y", "y"], p_y=chances, p_no=1 - chances)
    with pytest.raises(InputError, match=r'do not match the target.s labels. Column "prediction" has "y"'):
        evenfed.audit(frame, **COLUMNS, metric=metric)


def test_a_positive_class_that_the_model_lacks_has_no_auc_of_its_own():
    chances = np.array([0.8, 0.7, 0.2, 0.1])
    frame = small(list("aazz"), list("aabb"), p_a=chances, p_b=0.9 - chances, p_c=0.1)
    summary = evenfed.audit(frame, **COLUMNS, metric="auc").summary
    assert summary["test"]["mean"] == 100
    assert (summary["evaluation"]["auc"], summary["evaluation"]["sensitivity"]) == (None, 0)

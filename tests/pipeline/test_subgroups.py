"""--subgroup in `train` and `audit`."""

import io
import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from rich.console import Console
from sklearn import metrics

import evenfed
from evenfed.metrics.diagnostics import Judgement
from evenfed.report.findings import Findings
from evenfed.report.page import render
from evenfed.report.subgroups import subgroups_point
from evenfed.report.terminal import print_results
from evenfed.report.verdict import verdict

PLAIN = {"q": 0, "personalize": False, "threads": 1}
READ = {"client": "site", "split_column": "part"}


@pytest.fixture(scope="module")
def table():
    """The model cannot rank band "c", and the outcome is rare in band "a"."""
    random, count = np.random.default_rng(0), 3000
    x, band = random.normal(size=count), random.choice(["a", "b", "c"], count)
    risk = np.where(band == "c", 0, 2 * x) - 3 * (band == "a")
    return pl.DataFrame(
        {
            "site": random.choice(["north", "south", "east"], count),
            "part": random.choice(["train", "validation", "test"], count, p=(0.4, 0.1, 0.5)),
            "x": x,
            "band": band,
            "sex": random.choice(np.array(["F", "M", None]), count, p=(0.3, 0.6, 0.1)).tolist(),
            "ill": (risk + random.logistic(size=count) > 0).astype(int),
            "grade": np.digitize(risk + random.logistic(size=count), [-2, 1]),
            "cost": 1e6 * (risk + random.normal(size=count)),
        }
    )


def train(table, target="ill", **options):
    others = [name for name in ("ill", "grade", "cost") if name != target]
    defaults = {"model": "linear" if target == "cost" else "logistic", "subgroup": "sex,band"} | PLAIN
    return evenfed.train(table.drop(others), target=target, **READ, **defaults | options)


def audit(table, **options):
    return evenfed.audit(table, client="site", target="ill", **options).summary


def by_group(summary, key="score"):
    return {(one["column"], one["value"]): one[key] for one in summary["subgroups"]}


def fairlearn(function, rows, truth, said):
    frame = partial(pytest.importorskip("fairlearn.metrics").MetricFrame, metrics=function)
    found = {}
    for column in ("sex", "band"):
        groups = rows[column].fill_null("").to_list()
        scores = frame(y_true=truth.to_numpy(), y_pred=list(said), sensitive_features=groups).by_group
        found |= {(column, value or None): score for value, score in scores.items()}
    return found


def auc_of_classes(truth, said):
    return metrics.roc_auc_score(truth, np.stack(said), multi_class="ovr")


@pytest.mark.parametrize(
    ("target", "metric", "function", "scale"),
    [
        ("ill", "accuracy", metrics.accuracy_score, 100),
        ("grade", "balanced-accuracy", metrics.balanced_accuracy_score, 100),
        ("ill", "auc", metrics.roc_auc_score, 100),
        ("grade", "auc", auc_of_classes, 100),
        ("ill", "loss", metrics.log_loss, 1),
        ("cost", "rmse", metrics.root_mean_squared_error, 1),
        ("cost", "mae", metrics.mean_absolute_error, 1),
    ],
)
def test_scores_equal_fairlearns(table, target, metric, function, scale):
    run, tested = train(table, target, metric=metric), table.filter(part="test")
    said = run.predict_proba(tested) if metric in ("auc", "loss") else run.predict(tested)
    said = said[:, 1] if np.shape(said)[1:] == (2,) else said
    expected = fairlearn(function, tested, tested[target], said)
    assert by_group(run.summary) == pytest.approx({key: scale * one for key, one in expected.items()}, 1e-5)
    assert all(one["low"] < one["score"] < one["high"] for one in run.summary["subgroups"])
    assert by_group(run.summary, "rows")["sex", None] == tested["sex"].null_count()


def test_the_figures_of_a_risk_equal_fairlearns_in_a_run_and_in_an_audit(table):
    run, tested = train(table, threshold=0.3), table.filter(part="test")
    chances = run.predict_proba(tested)[:, 1].astype(float)
    audited = audit(tested.with_columns(prediction=chances), subgroup=["sex", "band"], threshold=0.3)
    references = {
        "auc": (metrics.roc_auc_score, chances, 100),
        "brier": (metrics.brier_score_loss, chances, 1),
        "sensitivity": (metrics.recall_score, chances >= 0.3, 100),
        "specificity": (lambda *pair: metrics.recall_score(*pair, pos_label=0), chances >= 0.3, 100),
        "ppv": (metrics.precision_score, chances >= 0.3, 100),
    }
    for key, (function, said, scale) in references.items():
        expected = fairlearn(function, tested, tested["ill"], said)
        for summary in (run.summary, audited):
            found = {group: one[key] / scale for group, one in by_group(summary, "evaluation").items()}
            assert found == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("target", ["ill", "cost"])
def test_by_the_clients_own_column_the_figures_are_the_clients(table, target):
    summary = train(table, target, subgroup="site", q=2, personalize=True).summary
    for group, client in zip(summary["subgroups"], summary["clients"], strict=True):
        for key in (
            "score",
            "low",
            "high",
            "no_skill",
            "baseline",
            "change_low",
            "change_high",
            "evaluation",
        ):
            assert group[key] == (client[key] and pytest.approx(client[key], rel=1e-3))


def test_a_group_without_training_rows_guesses_from_its_test_rows(table):
    summary = train(table, "cost", subgroup="part").summary
    assert by_group(summary, "no_skill")["part", "test"] == pytest.approx(
        table.filter(part="test")["cost"].std(ddof=0)
    )
    assert (by_group(summary)["part", "train"], by_group(summary, "rows")["part", "train"]) == (None, 0)
    assert "fewer than two groups have a score" in summary["verdict"][2]


def test_the_flag_changes_nothing_else_and_a_dropped_column_serves(table):
    without, with_it = (train(table, subgroup=names, drop="sex").summary for names in (None, "sex"))
    assert without["subgroups"] is None and len(with_it["subgroups"]) == 3
    assert {key for key in without if without[key] != with_it[key]} - {"seconds"} == {"subgroups", "verdict"}
    assert with_it["verdict"][2].startswith('By "sex", no group is clearly behind')


def test_a_gap_is_told_from_a_base_rate():
    def rows(group, events, right):
        """Of 1,000 rows: so many are events, and the model gets so many right, missing only events."""
        truth = np.arange(1000) < events
        said = truth & (np.arange(1000) >= 1000 - right)
        return pl.DataFrame({"site": "one", "group": group, "ill": 1 * truth, "prediction": 1 * said})

    groups = [rows("a", 100, 950), rows("b", 100, 950), rows("even", 500, 750), rows("missed", 200, 800)]
    summary = audit(pl.concat(groups), subgroup="group")
    assert [one["findings"] for one in summary["subgroups"]] == [[], [], ["behind", "base_rate"], ["behind"]]
    assert list(by_group(summary, "no_skill").values()) == pytest.approx([90, 90, 50, 80])
    assert 'The gap of the group "even" (group) is only its base rate' in summary["verdict"][2]
    assert "fairness between clients cannot be judged" in summary["verdict"][1]


def test_changes_from_the_baseline_are_found_and_told(table):
    right, wrong = pl.col("ill"), 1 - pl.col("ill")
    new, old = (
        pl.when(pl.col("band") == band, pl.col("x") > 0).then(wrong).otherwise(right) for band in "ab"
    )
    summary = audit(table.with_columns(prediction=new, old=old), against="old", subgroup="band")
    assert [one["findings"][-1:] for one in summary["subgroups"]] == [["worse_off"], ["better_off"], []]
    assert (
        '"b" (band) is clearly better off, and the group "a" (band) is clearly worse' in summary["verdict"][2]
    )
    before, point = by_group(summary, "baseline")["band", "b"], Findings(summary | {"fair_over": "subgroup"})
    assert f'"b" (band), the worst served at q = 0, went from {before:.1f}% to 100.0%.' in subgroups_point(
        point
    )


def test_the_verdict_says_that_q_weighed_subgroups(table):
    summary = train(table, "cost", q=2, weighting="uniform").summary | {"fair_over": "subgroup"}
    summary["clients"][0]["baseline"] += 1
    points = verdict(summary, Judgement(True, True, 0, None, [], [], 3))
    assert "came from q = 2 over subgroups with equal weights for subgroups." in points[3]


@pytest.mark.parametrize(
    ("cells", "values", "warning"),
    [
        (["0", "0.0", "10", "2", "-", "?"], ["0", "2", "10", None], None),
        (["F", "F", "f ", "M", "M", "n/a"], ["F", "M", None], 'In column "g", "f" was read as "F".'),
        (["", "", "", "", "", ""], [None], 'Column "g" is empty, so --subgroup finds no groups'),
    ],
)
def test_how_a_column_is_read(tmp_path, cells, values, warning):
    lines = (f"a,{row % 2},{row % 2},{cell}\n" for row, cell in enumerate(cells))
    (tmp_path / "rows.csv").write_text("site,ill,prediction,g\n" + "".join(lines))
    summary = audit(tmp_path / "rows.csv", subgroup="G")
    assert [one["value"] for one in summary["subgroups"]] == values
    assert sum(one["rows"] for one in summary["subgroups"]) == 6
    assert [text[: len(warning or "")] for text in summary["warnings"]] == [warning] * bool(warning)


def test_users_text_stays_text_and_a_long_table_is_cut():
    names = ["<b>[red]", *map(str, range(30))]
    rows = pl.DataFrame({"site": "a", "ill": [0, 1] * 31, "prediction": [0, 0, 1, 1] * 15 + [0, 1]})
    summary = audit(rows.with_columns(g=pl.Series(names * 2)), subgroup="g")
    json.dumps(summary, allow_nan=False)
    console = Console(file=io.StringIO(), width=80)
    print_results(console, summary)
    assert "and 7 more" in console.file.getvalue()
    assert "g = &lt;b&gt;[red]" in (page := render(summary)) and "<b>[red]" not in page


def test_a_table_that_was_read_is_read_again(table, tmp_path):
    table.drop("grade", "cost").write_csv(path := tmp_path / "rows.csv")
    federation = evenfed.read(path, target="ill", **READ)
    run = evenfed.train(federation, subgroup="sex,band", model="logistic", **PLAIN)
    assert by_group(run.summary) == pytest.approx(by_group(train(table).summary))
    with pytest.raises(evenfed.InputError, match="no longer has its table"):
        evenfed.train(federation.subset(["east"]), subgroup="sex")
    table.drop("grade", "cost").reverse().write_csv(path)
    with pytest.raises(evenfed.InputError, match="has changed since it was read"):
        evenfed.train(federation, subgroup="sex")


@pytest.mark.parametrize(
    ("function", "column", "line"),
    [
        (evenfed.train, "x", "has 3,000 values, and --subgroup takes 50 at most"),
        (evenfed.train, "sx", 'no column "sx", which --subgroup names'),
        (evenfed.compare, "sex", "compare does not report subgroups"),
        (evenfed.contribute, "sex", "contribute does not report subgroups"),
    ],
)
def test_bad_input_gets_one_line(table, function, column, line):
    with pytest.raises(evenfed.InputError, match=line):
        function(table, client="site", target="ill", subgroup=column)

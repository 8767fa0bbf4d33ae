"""coefficients.csv against statsmodels on the pooled rows, and against the model's own predictions."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, softmax

import evenfed
from evenfed.backends.hessian import Hessian
from evenfed.data.parts import TEST
from evenfed.data.split import assign_parts
from evenfed.engine.checkpoint import Checkpoint
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import local_clients
from evenfed.pipeline.training import train_clients
from evenfed.report.coefficients import coefficients_view

POOLED = {"q": 0, "l2": 0, "weighting": "size", "personalize": False}
LIMITS = ["estimate", "low", "high"]


def patients(rows=400, seed=0):
    """Columns in units far from 0 and 1, of which two have empty cells."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "site": random.choice(list("abcd"), rows, p=[0.5, 0.25, 0.15, 0.1]),
            "age": random.normal(60, 9, rows).round(1),
            "sex": random.choice(["F", "M"], rows),
            "dose": random.normal(0.02, 0.004, rows).round(5),
            "ward": random.choice(["Heart", "Lung", "eye", None], rows),
        }
    )
    score = (frame.age - 60) / 12 - 0.6 * (frame.sex == "M") + 0.8 * (frame.ward == "Lung")
    frame.loc[random.random(rows) < 0.15, "dose"] = np.nan
    noisy = score + random.logistic(size=rows)
    return frame.assign(
        ill=np.where(noisy > 0, "yes", "no"),
        grade=np.array(["high", "low", "mid"])[np.digitize(noisy, [-1, 1])],
        cost=5000 + 300 * noisy,
    )


def read(frame, target="ill", **reading):
    others = [name for name in ("ill", "grade", "cost") if name != target]
    return evenfed.read(frame.drop(columns=others), client="site", target=target, **reading)


def train(frame, target="ill", reading=None, **options):
    data = read(frame, target, **(reading or {"split": "100/0/0"}))
    return evenfed.train(
        data, **{"model": "linear" if target == "cost" else "logistic", "threads": 1} | options
    )


def table_of(run):
    return (
        pd.DataFrame(run.summary["coefficients"]["terms"])
        .astype(dict.fromkeys(LIMITS, float))
        .set_index("term")
    )


def notes_of(run):
    return " ".join(run.summary["coefficients"]["notes"])


def design(frame, mean_dose=None):
    columns = {
        "intercept": np.ones(len(frame)),
        "age": frame.age,
        "sex=M": frame.sex == "M",
        "dose": frame.dose.fillna(mean_dose or frame.dose.mean()),
        "dose (missing)": frame.dose.isna(),
        "ward=Lung": frame.ward == "Lung",
        "ward=eye": frame.ward == "eye",
        "ward (missing)": frame.ward.isna(),
    }
    return pd.DataFrame(columns).astype(float)


def assert_equal(table, fit, terms=None):
    terms = list(terms or fit.params.index)
    expected = np.column_stack([fit.params[terms], fit.conf_int().loc[terms]])
    assert table.loc[terms, LIMITS].to_numpy() == pytest.approx(expected, rel=1e-5, abs=1e-5)


def logit(frame, inputs=None):
    return sm.Logit(1.0 * (frame.ill == "yes"), design(frame) if inputs is None else inputs).fit(disp=False)


@pytest.mark.parametrize(
    "options", [{}, {"standardize": False}, {"secure": True}, {"model": "auto"}], ids=str
)
def test_logistic_regression_equals_statsmodels(tmp_path, options):
    frame = patients()
    run = train(frame, **POOLED, **options)
    run.save(tmp_path / "run")
    written = pd.read_csv(tmp_path / "run" / "coefficients.csv")
    assert list(written) == ["term", "class", *LIMITS]
    assert list(written.term) == list(design(frame))
    assert set(written["class"]) == {"yes"}
    assert_equal(written.set_index("term"), fit := logit(frame))
    assert "sex=F, ward=Heart" in notes_of(run)
    page = (tmp_path / "run" / "report.html").read_text()
    assert "{:.3f} to {:.2f}".format(*np.exp(fit.conf_int().loc["ward=Lung"])) in page


@pytest.mark.parametrize("reading", [{"split": "60/20/20"}, {"split_column": "part"}], ids=str)
def test_least_squares_equals_statsmodels_on_all_but_the_test_rows(reading):
    frame = patients(120)
    if "split_column" in reading:
        frame["part"] = np.resize(["train", "train", "train", "test"], len(frame))
    run = train(frame, "cost", reading, **POOLED)
    fitted = frame[assign_parts(read(frame, "cost", **reading), 0, need_validation=True) != TEST]
    assert len(fitted) < 100
    fit = sm.OLS(fitted.cost, design(fitted, run._stored.encoder.mean[1])).fit()
    assert_equal(table_of(run), fit)
    assert f"{fit.df_resid:.0f} degrees of freedom" in notes_of(run)


def test_more_classes_are_against_the_first():
    frame = patients()
    table = table_of(train(frame, "grade", **POOLED))
    fit = sm.MNLogit(frame.grade, design(frame)).fit(disp=False)
    assert list(table["class"].unique()) == ["low", "mid"]
    expected = np.column_stack([fit.params.to_numpy().T.ravel(), fit.conf_int()])
    assert table[LIMITS].to_numpy() == pytest.approx(expected, rel=1e-5, abs=1e-5)


def test_positive_turns_the_signs():
    frame = patients()
    table = table_of(train(frame, positive="no", **POOLED))
    assert set(table["class"]) == {"no"}
    assert_equal(table, sm.Logit(1.0 * (frame.ill == "no"), design(frame)).fit(disp=False))


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("ill", POOLED),
        ("ill", {"standardize": False, "personalize": False}),
        ("ill", {"model": "svm", "positive": "no", "personalize": False}),
        ("grade", {"algorithm": "fedavg", "rounds": 5}),
        ("cost", POOLED | {"q": 2}),
    ],
    ids=str,
)
def test_the_table_gives_the_models_predictions(target, options):
    frame = patients()
    run = train(frame, target, **options)
    table, inputs = table_of(run), design(frame)
    assert table.low.isna().all() == (options != POOLED) == ("--q 0 --l2 0" in notes_of(run))
    assert f"dose {frame.dose.mean():.5g}"[:-1] in notes_of(run)
    outputs = inputs.to_numpy() @ table.estimate.to_numpy().reshape(-1, inputs.shape[1]).T
    if target == "cost":
        assert outputs[:, 0] == pytest.approx(run.predict(frame), abs=1e-2)
    elif options.get("model") == "svm":
        assert list(np.where(outputs[:, 0] > 0, "no", "yes")) == list(run.predict(frame))
    else:
        assert softmax(np.pad(outputs, ((0, 0), (1, 0))), 1) == pytest.approx(
            run.predict_proba(frame), abs=1e-5
        )


def test_a_private_run_has_estimates_and_asks_for_nothing_more(tmp_path, monkeypatch):
    monkeypatch.setattr(Hessian, "answer", None)
    frame = patients()[["site", "age", "sex", "ill"]]
    frame.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "schema.toml").write_text(
        "[columns.age]\nmin = 10\nmax = 110\n[columns.sex]\nvalues = ['F', 'M']\n"
        "[columns.ill]\nvalues = ['no', 'yes']"
    )
    options = {"epsilon": 5, "schema": tmp_path / "schema.toml", "rounds": 5, "q": 0, "l2": 0}
    run = evenfed.train(tmp_path / "rows.csv", client="site", target="ill", **options)
    table = table_of(run)
    assert table.low.isna().all()
    odds = table.estimate["intercept"] + table.estimate["age"] * frame.age
    odds += table.estimate["sex=M"] * (frame.sex == "M")
    assert expit(odds).to_numpy() == pytest.approx(run.predict_proba(frame)[:, 1], abs=1e-5)


@pytest.mark.parametrize("rare", ["Zoo", "Aaa"], ids=["last", "first in sorted order"])
def test_a_category_without_events_is_empty_and_the_rest_is_the_limit(rare):
    frame = patients()
    frame.loc[frame.index[frame.ill == "no"][:4], "ward"] = rare
    run = train(frame, **POOLED)
    table, others = table_of(run), frame[frame.ward != rare]
    assert table.reason.dropna().to_dict() == {f"ward={rare}": "separation"}
    assert table.loc[f"ward={rare}", LIMITS].isna().all()
    assert_equal(table, logit(others, design(others, frame.dose.mean())))
    assert any(f'"ward={rare}"' in one and "separate" in one for one in run.summary["warnings"])


def test_under_complete_separation_nothing_is_identified():
    frame = patients()
    run = train(frame.assign(ill=np.where(frame.age > 60.05, "yes", "no")), **POOLED)
    assert set(table_of(run).reason) == {"separation"}
    assert table_of(run)[LIMITS].isna().all(axis=None)
    assert list(run.predict(frame) == "yes") == list(frame.age > 60.05)


def test_a_very_strong_effect_is_no_separation():
    frame = patients()
    blurred = frame.age + np.random.default_rng(1).normal(0, 1, len(frame))
    frame["ill"] = np.where(blurred > 60, "yes", "no")
    assert_equal(table_of(train(frame, **POOLED)), logit(frame))


@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"q": 1}], ids=str)
def test_collinear_and_constant_columns_are_empty(options):
    frame = patients()
    run = train(frame.assign(months=12 * frame.age, year=2020.0), **POOLED | options)
    table = table_of(run)
    assert table.reason.dropna().to_dict() == {
        "age": "collinear",
        "months": "collinear",
        "year": "never varies",
    }
    assert table.estimate.isna().sum() == 3
    assert any('"age" and "months"' in one for one in run.summary["warnings"])
    if "q" not in options:
        assert_equal(table, logit(frame), set(design(frame)) - {"age"})


def test_dates_are_days_and_numbered_categories_sort_by_value():
    frame = patients()[["site", "ill", "grade", "cost"]].copy()
    days, stage = 19000 + np.arange(len(frame)) * 7 % 300, np.resize([2, 10, 9], len(frame))
    frame = frame.assign(seen=pd.to_datetime(days, unit="D"), stage=stage)
    table = table_of(train(frame, reading={"split": "100/0/0", "categorical": "stage"}, **POOLED))
    inputs = {"intercept": 1, "seen": days, "stage=9": stage == 9, "stage=10": stage == 10}
    assert list(table.index) == list(inputs)
    assert_equal(table, logit(frame, pd.DataFrame(inputs).astype(float)))


def test_groups_get_a_warning():
    frame = patients().assign(person=np.arange(400) // 2)
    run = train(frame, reading={"group": "person"}, **POOLED)
    assert any("too narrow" in one and '"person"' in one for one in run.summary["warnings"])


@pytest.mark.parametrize(
    ("width", "terms", "said"), [(1100, 1101, "limit is 1,000"), (2100, 0, "limit is 2,000")]
)
def test_wide_models_meet_a_stated_limit(width, terms, said):
    random = np.random.default_rng(0)
    data = evenfed.Federation.from_arrays(
        random.normal(size=(20, width)), np.arange(20) % 2, np.zeros(20, int)
    )
    found = evenfed.train(data, model="logistic", rounds=2, **POOLED).summary["coefficients"]
    assert [one["term"] for one in found["terms"][1:2]] == ["x[0]"] * bool(terms)
    assert len(found["terms"]) == terms
    assert said in " ".join(found["notes"])
    assert len(json.dumps(found)) < 200 * (terms + 1)


def test_trees_have_no_file(tmp_path):
    run = train(patients(100), model="trees", set={"trees": 2}, **POOLED)
    run.save(tmp_path / "run")
    assert run.summary["coefficients"] is None
    assert not (tmp_path / "run" / "coefficients.csv").exists()


def test_names_stay_text(tmp_path):
    train(patients().rename(columns={"age": "=1+<b>"}), **POOLED).save(tmp_path / "run")
    assert "\n'=1+<b>,yes," in (tmp_path / "run" / "coefficients.csv").read_text()
    assert "+<b>" not in (tmp_path / "run" / "report.html").read_text()


def test_a_resumed_run_asks_for_no_hessian_again(tmp_path, monkeypatch):
    options = TrainOptions(model="logistic", threads=1, **POOLED)

    def coefficients():
        checkpoint = Checkpoint(tmp_path, seconds_apart=0)
        checkpoint.due = lambda: True
        clients = local_clients(read(patients()), options, need_validation=True)
        return train_clients(clients, options, checkpoint).summary["coefficients"]

    first = coefficients()
    monkeypatch.setattr(Hessian, "answer", None)
    assert coefficients() == first
    assert first["terms"][0]["low"] is not None


def test_a_column_named_intercept_has_its_odds_ratio():
    run = train(patients().rename(columns={"age": "intercept"}))
    ratios = {row[0].text: row[1] for row in coefficients_view(run.summary).table.rows}
    (term,) = (one for one in run.summary["coefficients"]["terms"] if one["term"] == "intercept (column)")
    assert float(ratios["intercept (column)"].text) == pytest.approx(np.exp(term["estimate"]), abs=0.01)
    assert not any(map(str.isdigit, ratios["intercept"].text))


def test_a_run_on_all_rows_points_to_its_coefficients_and_to_folds(cli, tmp_path):
    draw = np.random.default_rng(0)
    pd.DataFrame(
        {"site": np.arange(90) % 3, "x": draw.normal(size=90), "y": draw.integers(2, size=90)}
    ).to_csv("rows.csv", index=False)
    flags = "--client site --target y --split 100/0/0 --out run"
    done = cli("train", "rows.csv", *flags.split())
    out = " ".join(done.out.split())
    assert "The split keeps no test rows. --folds 5" in out and "more test rows" not in out
    assert "coefficients.csv" in done.err and (tmp_path / "run/coefficients.csv").exists()

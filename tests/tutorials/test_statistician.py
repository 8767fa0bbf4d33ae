"""The statistician's tutorial, from start to end."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import brier_score_loss, roc_auc_score

import evenfed
from tests.test_docs import ROOT, examples

PAGE = ROOT / "docs" / "tutorials" / "statistician.md"
TEXT_BLOCK = re.compile(r"^```text\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_tutorial_prints_and_writes_what_it_says(cli, capsys, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    printed, names = "", {}
    for language, code in examples(PAGE):
        if language == "python":
            exec(compile(code, PAGE.name, "exec"), names)
            printed += capsys.readouterr().out
            continue
        program, *arguments = shlex.split(code.replace("\\\n", ""))
        done = cli(*arguments)
        assert (program, done.status) == ("evenfed", 0), done.err
        assert "Warning" not in done.err
        printed += done.out

    check_quoted_lines(printed)
    check_files_for_the_paper(Path("runs/folds"))
    check_odds_ratios(Path("runs/odds"))


def check_quoted_lines(printed):
    """Each is in the output, in the page's order."""
    quoted = [" ".join(line.split()) for line in "".join(TEXT_BLOCK.findall(PAGE.read_text())).splitlines()]
    assert quoted
    rest = " ".join(printed.split())
    for line in filter(None, quoted):
        assert line in rest
        rest = rest.partition(line)[2]


def check_files_for_the_paper(folder):
    promised = re.findall(r"`(runs/folds/[\w.]+)`", PAGE.read_text())
    assert promised and [name for name in promised if not Path(name).is_file()] == []
    visits, rows = pd.read_csv("examples/clinics.csv"), pd.read_csv(folder / "predictions.csv")
    rows = rows.sort_values("row", ignore_index=True)
    assert (
        rows[["client", "target"]].to_numpy().tolist() == visits[["clinic", "readmitted"]].to_numpy().tolist()
    )

    rows = rows.assign(right=100 * (rows["prediction"] == rows["target"]), event=rows["target"] == "yes")
    clinics = pd.read_csv(folder / "clients.csv", index_col="client")
    assert len(clinics) == 12
    for clinic, own in rows.groupby("client"):
        auc = 100 * roc_auc_score(own["event"], own["p_yes"])
        expected = [len(own), own["event"].sum(), own["right"].mean(), auc]
        assert clinics.loc[clinic, ["test", "events", "score", "auc"]].tolist() == pytest.approx(expected)

    summary = evenfed.load(folder).summary
    assert summary["evaluation"]["brier"] == pytest.approx(brier_score_loss(rows["event"], rows["p_yes"]))
    by_sex = {group["value"]: group["score"] for group in summary["subgroups"]}
    assert by_sex == pytest.approx(rows["right"].groupby(visits["sex"]).mean().to_dict())
    report = (folder / "report.html").read_text(encoding="utf-8")
    assert [clinic for clinic in clinics.index if clinic not in report] == []


def check_odds_ratios(folder):
    """They are those of statsmodels on each patient's first visit, adjusted for the clinic."""
    patients = pd.read_csv("examples/clinics.csv").drop_duplicates("patient")
    numbers = patients[["age", "bmi", "blood_pressure"]]
    categories = patients[["sex", "smoker", "ward"]].assign(centre=patients["clinic"])
    terms = [
        numbers.fillna(numbers.mean()),
        pd.get_dummies(categories, prefix_sep="=", drop_first=True),
        patients[["bmi", "blood_pressure", "smoker"]].isna().add_suffix(" (missing)"),
    ]
    design = pd.concat(terms, axis=1).assign(intercept=1).astype(float)
    fit = sm.Logit(patients["readmitted"] == "yes", design).fit(disp=False)
    expected = pd.concat([fit.params, fit.conf_int()], axis=1)

    ours = pd.read_csv(folder / "coefficients.csv", index_col="term")[["estimate", "low", "high"]]
    assert sorted(ours.index) == sorted(expected.index)
    # An indicator's estimate depends on the mean that fills its cells, which is of training rows alone.
    compared = ours.drop(["bmi (missing)", "blood_pressure (missing)"])
    np.testing.assert_allclose(compared, expected.loc[compared.index], atol=1e-4)

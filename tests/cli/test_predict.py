import contextlib
import csv
import gzip
import io
import json
import os
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import evenfed
from tests.runs.helpers import CLINICS, QUICK, refused

TABLE = pl.read_csv(CLINICS)
PARTS = pl.Series("part", np.random.default_rng(0).choice(["train", "validation", "test"], len(TABLE)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """auto on the example table, where it chooses personal models."""
    folder = tmp_path_factory.mktemp("run")
    options = {"client": "clinic", "target": "readmitted", "drop": "patient"}
    assert evenfed.train(CLINICS, **options, out=folder, report=False).summary["personalized"]
    return folder


def predicted(result):
    assert result.status == 0, result.err
    return pl.read_csv(result.out.encode())


SCORERS = {
    "accuracy": lambda rows: 100 * metrics.accuracy_score(rows["readmitted"], rows["prediction"]),
    "balanced-accuracy": lambda rows: (
        100 * metrics.balanced_accuracy_score(rows["readmitted"], rows["prediction"])
    ),
    "auc": lambda rows: 100 * metrics.roc_auc_score(rows["readmitted"], rows["p_yes"]),
    "loss": lambda rows: metrics.log_loss(rows["readmitted"], rows["p_yes"], labels=["no", "yes"]),
    "rmse": lambda rows: metrics.root_mean_squared_error(rows["age"], rows["prediction"]),
    "mae": lambda rows: metrics.mean_absolute_error(rows["age"], rows["prediction"]),
}


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        *((metric, "") for metric in SCORERS),
        ("accuracy", "--model svm"),
        ("loss", "--algorithm ditto --rounds 5"),
        ("loss", "--algorithm qmaml --rounds 5 --personalize"),
        ("loss", "--algorithm ditto --rounds 3 --model mlp --lr 0.1"),
        ("rmse", "--rounds 3 --model mlp --hidden 4"),
    ],
)
def test_scoring_the_output_gives_the_reported_figures(cli, metric, options):
    if "mlp" in options:
        pytest.importorskip("torch")
    TABLE.with_columns(PARTS).write_csv("t.csv")
    target = "age" if metric in ("rmse", "mae") else "readmitted"
    roles = f"--client clinic --target {target} --drop patient --split-column part --metric {metric}"
    summary = json.loads(
        cli("train", "t.csv", *f"{roles} {options} --out run --json --no-report".split()).out
    )
    rows = predicted(cli("predict", "run", "t.csv", "--keep", f"clinic,part,{target}")).filter(part="test")
    scores = [SCORERS[metric](rows.filter(clinic=entry["client"])) for entry in summary["clients"]]
    assert scores == pytest.approx([entry["score"] for entry in summary["clients"]], rel=1e-5)
    expected = {"mean": np.mean(scores), "variance": np.var(scores), "pooled": SCORERS[metric](rows)}
    if metric == "auc":
        del expected["pooled"]  # comes from histograms, since no site sends its rows
    assert {key: summary["test"][key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_the_command_and_python_agree_on_every_row(cli, run):
    rows, loaded = predicted(cli("predict", run, CLINICS)), evenfed.load(run)
    assert rows.columns == ["prediction", "p_no", "p_yes"]
    for source in (CLINICS, TABLE, pd.read_csv(CLINICS), TABLE.to_dicts()):
        np.testing.assert_array_equal(loaded.predict_proba(source), rows.drop("prediction"))
        assert loaded.predict(source).tolist() == rows["prediction"].to_list()


def test_only_a_known_client_gets_its_personal_model(cli, run):
    personal, shared = (predicted(cli("predict", run, CLINICS, *flag)) for flag in ([], ["--shared"]))
    assert (personal["p_yes"] != shared["p_yes"]).all()
    TABLE.drop("clinic").write_csv("t.csv")
    result = cli("predict", run, "t.csv")
    assert predicted(result).equals(shared)
    assert 'no column "clinic"' in result.err

    TABLE.head(3).with_columns(clinic=pl.Series([" ASHGROVE ", "Newtown", None])).write_csv("t.csv")
    result = cli("predict", run, "t.csv")
    assert predicted(result).rows() == [personal.row(0), shared.row(1), shared.row(2)]
    assert "2 of 3 rows got the shared model" in result.err
    assert '"Newtown"' in result.err


def test_any_form_and_order_of_columns_gives_the_same_lines(cli, run):
    expected = cli("predict", run, CLINICS).out
    other = TABLE.drop("readmitted").with_columns(note=pl.lit("a; b")).select(pl.all().name.to_uppercase())
    other = other.select(reversed(other.columns))
    text = other.write_csv(separator=";", decimal_comma=True, null_value="n/a", line_terminator="\r\n")
    Path("a.csv.gz").write_bytes(gzip.compress(f"Export\r\n\r\n{text}".encode("utf-16")))
    other.write_parquet("a.parquet")
    other.write_excel("a.xlsx", float_precision=6)
    pd.read_csv(CLINICS).to_csv("indexed.csv")
    TABLE.write_csv("bare.csv", include_header=False)
    for name in ("a.csv.gz", "a.parquet", "a.xlsx", "indexed.csv", "bare.csv"):
        assert cli("predict", run, name).out == expected, name


def test_an_unseen_category_counts_as_missing_and_is_named(cli, run):
    TABLE[[0, 0, 0]].with_columns(ward=pl.Series(["maternity", None, "General"])).write_csv("t.csv")
    result = cli("predict", run, "t.csv")
    first, second, third = predicted(result).rows()
    assert first == second != third
    assert 'in 1 of 3 rows: "maternity"' in result.err


def test_rows_without_a_client_a_target_or_any_feature_keep_their_lines(cli, run):
    Path("t.csv").write_text(f"{','.join(TABLE.columns)}\n,p1,50,male,,,no,general,\n,p2,,,,,,,\n")
    rows = predicted(cli("predict", run, "t.csv", "--keep", "patient"))
    assert rows["patient"].to_list() == ["p1", "p2"]
    assert (rows["p_no"] + rows["p_yes"]).to_list() == pytest.approx([1, 1])


def test_kept_text_never_runs_as_a_formula_and_parquet_is_exact(cli, run):
    names = ["=1+1", "007", "-3"]
    TABLE.head(3).with_columns(patient=pl.Series(names)).write_csv("t.csv")
    out = cli("predict", run, "t.csv", "--keep", "patient").out
    assert [row["patient"] for row in csv.DictReader(io.StringIO(out))] == ["'=1+1", "007", "-3"]
    assert cli("predict", run, "t.csv", "--keep", "patient", "--out", "new/p.csv").out == ""
    assert Path("new/p.csv").read_text() == out
    cli("predict", run, "t.csv", "--keep", "patient", "--out", "p.parquet")
    assert pl.read_parquet("p.parquet")["patient"].to_list() == names


def test_a_pipe_is_written_to_and_not_replaced(cli, run):
    TABLE.head(2).write_csv("t.csv")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    cli("predict", run, "t.csv", "--out", "pipe")
    assert os.read(reader, 10_000).decode() == cli("predict", run, "t.csv").out
    os.close(reader)
    assert stat.S_ISFIFO(Path("pipe").stat().st_mode)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_standard_output_is_one_message(cli, run):
    TABLE.head(2).write_csv("t.csv")
    with contextlib.suppress(OSError), Path("/dev/full").open("w") as full, contextlib.redirect_stdout(full):
        result = cli("predict", run, "t.csv")
    refused(result, "No space left on device", status=1)


def test_an_output_that_takes_only_text_gets_the_same_lines(cli, run):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        cli("predict", run, CLINICS)
    assert text.getvalue() == cli("predict", run, CLINICS).out


def test_an_svm_gives_no_probabilities(cli):
    cli(*QUICK, "--model", "svm", "--out", "svm")
    assert predicted(cli("predict", "svm", CLINICS)).columns == ["prediction"]
    with pytest.raises(evenfed.InputError, match="no probabilities"):
        evenfed.load("svm").predict_proba(TABLE)


def test_synthetic_is_generated_from_the_runs_seed(cli):
    cli("train", "--algorithm", "fedavg", "--rounds", "2", "--seed", "3", "--out", "run", "--no-report")
    expected = evenfed.load("run").predict(evenfed.read("synthetic", seed=3))
    assert predicted(cli("predict", "run", "synthetic"))["prediction"].to_list() == expected.tolist()


def test_a_built_in_set_is_read_from_its_data_dir(cli, shared):
    where = ["heart", "--data-dir", shared / "heart"]
    cli("train", *where, "--out", "run", "--no-report")
    rows = predicted(cli("predict", "run", *where))
    assert len(rows) == 920
    assert evenfed.load("run").predict("heart", data_dir=shared / "heart").tolist() == list(
        rows["prediction"]
    )


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (TABLE.rename({"bmi": "bmii"}), [], ['no column "bmi"', 'Did you mean "bmii"']),
        (TABLE.head(2).with_columns(age=pl.Series(["50", "old"])), [], ['line 3: "old" in column "age"']),
        (TABLE.head(2).with_columns(bmi=pl.Series([1.0, np.inf])), [], ["line 3", "infinite"]),
        (TABLE.head(0), [], ["no rows"]),
        (TABLE, ["--keep", "pateint"], ['Did you mean "patient"']),
        (TABLE.with_columns(prediction=1), ["--keep", "prediction"], ["name of an output column"]),
        (TABLE, ["--out", "t.csv"], ["would replace t.csv"]),
        (TABLE, ["--out", "t.csv/p.csv"], ["cannot be written"]),
        (TABLE, ["--out", "p.xlsx"], ["writes CSV"]),
    ],
)
def test_rows_or_options_that_cannot_be_used_are_refused(cli, run, table, options, words):
    table.write_csv("t.csv")
    result = cli("predict", run, "t.csv", *options)
    refused(result, *words)
    assert result.out == ""
    assert Path("t.csv").read_text() == table.write_csv()


def test_an_array_keeps_the_runs_marks_for_missing_cells():
    random = np.random.default_rng(0)
    x = random.integers(1, 9, (80, 2))
    rows = pl.DataFrame({"site": ["a", "b"] * 40, "p": x[:, 0], "r": x[:, 1], "y": x.sum(axis=1) + 0.5})
    run = evenfed.train(rows, client="site", target="y", missing="9", model="linear", personalize=False)
    marked, empty = run.predict(np.array([[9.0, 2], [np.nan, 2]]))
    assert marked == empty == pytest.approx(x[:, 0].mean() + 2.5, abs=0.5)

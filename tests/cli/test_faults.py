"""What the command does and says when training goes wrong."""

import json
from pathlib import Path

import polars as pl
import pytest

from tests.runs.helpers import CLINICS, FILES, LINEAR_FILES, ROLES, TRAIN, bits, listing, refused

TABLE = pl.read_csv(CLINICS)


def summary_of(result):
    assert result.status == 0, result.err
    summary = json.loads(result.out)
    assert all(f"Warning: {warning}" in result.err for warning in summary["warnings"])
    return summary


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_a_client_whose_update_is_not_finite_is_left_out_and_named(cli, backend):
    if backend == "torch":
        pytest.importorskip("torch")
    table = TABLE.select("clinic", "age", "readmitted")
    table.with_columns(age=pl.when(clinic="Kestrel").then(1e30).otherwise("age")).write_csv("broken.csv")
    table.filter(pl.col("clinic") != "Kestrel").write_csv("without.csv")
    options = (
        f"--algorithm fedavg --lr 0.0001 --rounds 5 --no-standardize --backend {backend} --no-report --json"
    )
    broken, without = (
        summary_of(cli("train", name, *ROLES[:4], *options.split())) for name in ("broken.csv", "without.csv")
    )
    assert [(fault["client"], fault["round"]) for fault in broken["faults"]] == [
        ("Kestrel", round_) for round_ in range(1, 6)
    ]
    assert any(
        '"Kestrel" sent an update that is not finite in round 1' in text for text in broken["warnings"]
    )
    others = [entry["loss"] for entry in broken["clients"] if entry["client"] != "Kestrel"]
    assert others == pytest.approx([entry["loss"] for entry in without["clients"]], rel=1e-5)


@pytest.mark.parametrize(
    "options",
    ["fedsgd --lr 3", "fedavg --lr 1e30", "afl --lr 50", "ditto --lr 5", "fedavg --lr 5 --model mlp"],
)
def test_a_model_that_diverges_stops_and_the_last_good_one_is_kept(cli, options):
    if "mlp" in options:
        pytest.importorskip("torch")
    command = [*TRAIN, "--target", "age", "--out", "run", "--no-report", "--algorithm", *options.split()]
    refused(cli(*command), "diverged in round", "--lr", "last good model is in run", status=1)
    assert listing("run") == (FILES if "mlp" in options else LINEAR_FILES)
    assert bits("run")["run.json"]["test"]["pooled"] < 1.5 * TABLE["age"].std()
    result = cli("predict", "run", CLINICS)
    assert pl.read_csv(result.out.encode())["prediction"].is_between(0, 120).all()
    assert "did not finish" in result.err
    refused(cli(*command, "--resume"), "diverged in round", status=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("qfedavg --q 50 --lr 1", ["effective step collapsed", "q = 50", "Lower --q"]),
        ("fedavg --lr 1e-9", ["stalled", "--lr (1e-09) is too small"]),
        ("fedavg --lr 1000", ["loss rose", "Lower --lr"]),
        ("auto --model logistic --rounds 1", ["ran out of rounds", "Raise --rounds"]),
    ],
)
def test_a_run_that_does_not_learn_says_why(cli, options, words):
    (warning,) = summary_of(cli(*TRAIN, "--json", "--no-report", "--algorithm", *options.split()))["warnings"]
    assert all(word in warning for word in words)


@pytest.mark.parametrize("data", [TRAIN, [*TRAIN, "--algorithm", "qfedavg"], ["train", "--threads", "1"]])
def test_a_sound_run_warns_of_nothing(cli, data):
    assert summary_of(cli(*data, "--json", "--no-report"))["warnings"] == []


def test_many_clients_of_one_class_are_named_with_the_data(cli):
    result = cli("train", "--algorithm", "fedavg", "--rounds", "1", "--no-report")
    assert "clients have training rows of one class only" in result.out
    assert "one class" not in result.err


@pytest.mark.parametrize("algorithm", ["auto", "qfedavg", "afl", "ditto", "qmaml"])
def test_odd_clients_are_kept_and_named(cli, algorithm):
    rows = [
        f"{clinic},{age},{label},train" for clinic, age, label in TABLE["clinic", "age", "readmitted"].rows()
    ]
    rows = [row.replace("train", "test") if number % 4 == 0 else row for number, row in enumerate(rows)]
    rows += ["tiny,50,no,train", "tiny,60,no,test", "unscored,40,no,train", "untrained,70,yes,test"]
    rows += [f"healthy,{age},no,{'train' if age % 3 else 'test'}" for age in range(30, 60)]
    Path("t.csv").write_text("\n".join(["clinic,age,readmitted,part", *rows]))
    options = f"--split-column part --algorithm {algorithm} --rounds 30 --json --no-report"
    summary = summary_of(cli("train", "t.csv", *ROLES[:4], *options.split()))
    scores = {entry["client"]: entry["score"] for entry in summary["clients"]}
    assert len(scores) == 16
    assert [name for name, score in scores.items() if score is None] == ["unscored"]
    kinds = {
        "tiny": "fewer than 5",
        "unscored": "no test",
        "untrained": "no training",
        "healthy": "one class",
    }
    for name, kind in kinds.items():
        assert any(f'"{name}"' in warning and kind in warning for warning in summary["warnings"])

"""Stored folders of each format after the first."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from evenfed.runs.storage import NEWEST_FORMAT

# Each run's format, what to predict, and words on its page.
RUNS = {
    "trees": (2, "rows.csv", "trees"),
    "bounds": (2, "wild.csv", "ditto"),
    "private": (3, "rows.csv", "ε = 20"),
    "local-layers": (4, "rows.csv", "mlp"),
    "survival": (5, "rows.csv --at 5,30", "Kaplan-Meier"),
    "count": (5, "rows.csv", "rate ratio"),
}


def copy_stored(format_):
    shutil.copytree(Path(__file__).with_name(f"format{format_}"), ".", dirs_exist_ok=True)


def assert_predicts_as_it_did(cli, name, rows):
    result = cli("predict", name, *rows.split())
    assert result.status == 0
    assert "was read as missing" in result.err if name == "bounds" else result.err == ""
    assert_frame_equal(pl.read_csv(result.out.encode()), pl.read_csv(f"{name}.predictions.csv"))


def test_every_format_has_a_stored_run():
    assert {format_ for format_, _, _ in RUNS.values()} == set(range(2, NEWEST_FORMAT + 1))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_as_it_did_and_gives_its_page(cli, name):
    if name == "local-layers":
        pytest.importorskip("torch")
    format_, rows, words = RUNS[name]
    copy_stored(format_)
    assert json.loads(Path(name, "run.json").read_text(encoding="utf-8"))["format"] == format_
    assert_predicts_as_it_did(cli, name, rows)
    assert cli("report", name).status == 0
    assert words in Path(name, "report.html").read_text(encoding="utf-8")


def test_a_checkpoint_of_format_2_ends_as_it_would_have(cli):
    copy_stored(2)
    command = "train rows.csv --client site --target sick --missing=-999 --algorithm ditto --lr 0.05"
    assert "--rounds was 8" in cli(*command.split(), "--out", "unfinished", "--resume").err
    result = cli(*command.split(), "--rounds", 8, "--out", "unfinished", "--resume", "--no-report")
    assert result.status == 0, result.err
    assert_predicts_as_it_did(cli, "unfinished", "rows.csv")

"""Stored folders of survival and counts."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal


@pytest.mark.parametrize(
    ("name", "flags", "words"), [("survival", ["--at", "5,30"], "Kaplan-Meier"), ("count", [], "rate ratio")]
)
def test_a_run_predicts_as_it_did_and_gives_its_page(cli, name, flags, words):
    shutil.copytree(Path(__file__).with_name("format5"), ".", dirs_exist_ok=True)
    assert json.loads(Path(name, "run.json").read_text(encoding="utf-8"))["format"] == 5
    result = cli("predict", name, "rows.csv", *flags)
    assert (result.status, result.err) == (0, "")
    assert_frame_equal(pl.read_csv(result.out.encode()), pl.read_csv(f"{name}.predictions.csv"))
    assert cli("report", name).status == 0
    assert words in Path(name, "report.html").read_text(encoding="utf-8")

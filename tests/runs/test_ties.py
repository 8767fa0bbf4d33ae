"""Files of different runs are refused, and a run of any size opens."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from safetensors import safe_open

import evenfed
from evenfed.runs import storage
from tests.runs.helpers import CLINICS, FILES, ROLES, refused

OLD = Path(__file__).with_name("format1")
OPTIONS = {"client": "clinic", "target": "readmitted", "drop": "patient", "algorithm": "ditto", "rounds": 5}


@pytest.fixture(scope="module")
def runs():
    changes = {"run": {}, "seed": {"seed": 1}, "longer": {"rounds": 6}, "shared": {"algorithm": "fedavg"}}
    return {name: evenfed.train(CLINICS, **OPTIONS | change) for name, change in changes.items()}


@pytest.mark.parametrize("other", ["seed", "longer", "shared"])
@pytest.mark.parametrize("name", FILES)
def test_another_runs_file_is_refused_by_name(cli, runs, other, name):
    for folder in ("run", other):
        runs[folder].save(folder, report=False)
    shutil.copy(Path(other, name), "run")
    for command in (["predict", "run", CLINICS], ["report", "run"]):
        refused(cli(*command), f"run/{name}", "not of the same run")


def test_what_editors_and_spreadsheets_do_to_a_run_is_no_change(cli, runs):
    runs["run"].save("run", report=False)
    before = cli("predict", "run", CLINICS)
    Path("run/history.csv").write_bytes(Path("run/history.csv").read_bytes().replace(b"\n", b"\r\n"))
    text = json.dumps(json.loads(Path("run/run.json").read_text()), indent=4, sort_keys=True)
    Path("run/run.json").write_text(text.replace(".0,", ","))
    table = pl.read_csv("run/clients.csv").sort("score").with_columns(note=pl.lit("seen"))
    table.write_csv("run/clients.csv", float_precision=3, include_bom=True)
    assert before.status == 0 and cli("predict", "run", CLINICS) == before


def test_a_model_without_checksums_must_fit_its_summary(cli):
    shutil.copytree(OLD / "auto", "run")
    summary = json.loads(Path("run/run.json").read_text())
    for change in ({"personalized": not summary["personalized"]}, {"model": "mlp"}, {"no_skill": {}}):
        Path("run/run.json").write_text(json.dumps(summary | change))
        refused(cli("predict", "run", OLD / "rows.csv"), "not of the same run")


def test_another_studys_contributions_are_refused(cli):
    for seed in "01":
        cli(
            "contribute",
            CLINICS,
            *ROLES,
            "--method",
            "cgsv",
            "--rounds",
            3,
            "--seed",
            seed,
            "--out",
            seed,
            "--no-report",
        )
    assert cli("report", "0").status == 0
    shutil.copy("1/contribution.json", "0")
    refused(cli("report", "0"), "contribution.json", "not of the same run")


def assert_opens_with_its_header_in_a_tensor(run, folder, rows):
    run.save(folder, report=False)
    with safe_open(folder / "model.safetensors", "np") as file:
        assert json.loads(file.metadata()["evenfed"]) == {
            "format": run.summary["format"],
            "in": "evenfed.header",
        }
    np.testing.assert_array_equal(evenfed.load(folder).predict_proba(rows), run.predict_proba(rows))


def test_a_header_beyond_the_limit_moves_into_a_tensor(tmp_path, runs, monkeypatch):
    monkeypatch.setattr(storage, "_HEADER_BYTES", 1000)
    assert_opens_with_its_header_in_a_tensor(runs["run"], tmp_path / "run", CLINICS)
    monkeypatch.setattr(storage, "_HEADER_BYTES", 100)
    with pytest.raises(evenfed.TrainingError, match="cannot list so many"):
        runs["run"].save(tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.long
def test_a_run_with_over_100_mb_of_categories_opens(tmp_path):
    row = np.arange(4000)
    kinds = pl.Series([f"kind {kind} " + "é" * 40_000 for kind in range(400)]).gather(row // 10)
    rows = pl.DataFrame({"site": row % 2, "kind": kinds, "y": row % 3 == 0})
    run = evenfed.train(rows, client="site", target="y", algorithm="fedavg", rounds=2)
    assert_opens_with_its_header_in_a_tensor(run, tmp_path / "run", rows.head(20))
    assert (tmp_path / "run/model.safetensors").stat().st_size > 90e6

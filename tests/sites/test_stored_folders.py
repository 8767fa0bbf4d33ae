"""Sites' folders and a deployment's app, as each format wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evenfed
from evenfed.deploy.app_folder import as_keywords, read_config
from evenfed.deploy.folders import SiteFolder, policy_of
from tests.sites.fakes import NAMES, deployed_here

FIRST, SECOND = (Path(__file__).parents[1] / f"runs/format{number}/deployment" for number in (1, 2))


def test_a_site_of_format_1_keeps_its_run_and_trains_that_model_again(hospitals, cli):
    east = shutil.copytree(FIRST / "east", hospitals.folder / "east", dirs_exist_ok=True)
    assert (SiteFolder(east).name, policy_of(east).min_rows) == ("east", 1)
    configured = as_keywords(read_config(FIRST / "app"))
    assert configured == {"sites": ",".join(NAMES)}
    hospitals.train(algorithm="ditto", rounds=6, **configured)
    for name in ("s", "run"):
        predicted = pl.read_csv(cli("predict", east / "runs" / name, FIRST / "east.csv").out.encode())
        assert_frame_equal(predicted, pl.read_csv(FIRST / "east.predictions.csv"))


def test_a_site_of_format_2_keeps_its_policy_and_what_it_has_spent(hospitals):
    east = shutil.copytree(SECOND / "east", hospitals.folder / "east", dirs_exist_ok=True)
    assert (SiteFolder(east).name, policy_of(east).max_epsilon) == ("east", 1.2)
    private = {"schema": SECOND / "schema.toml", "rounds": 1}
    with pytest.raises(evenfed.InputError, match=r'"east" forbids .*max_epsilon = 1\.2'):
        hospitals.train(epsilon=1, **private)
    assert hospitals.train(epsilon=0.5, **private).summary["privacy"]["epsilon"] == 0.5
    assert len(json.loads((east / "spent.json").read_text())) == 2
    assert (east / "sent.jsonl").read_text().startswith((SECOND / "east/sent.jsonl").read_text())


@pytest.mark.parametrize("backend", [None, "flower"])
def test_a_job_of_format_1_with_its_own_loss_predicts_in_the_targets_units(backend, tmp_path, monkeypatch):
    nn = pytest.importorskip("torch").nn
    monkeypatch.setattr("evenfed.deploy.rehearsal._deployed", deployed_here)
    X = np.random.default_rng(0).normal(size=(90, 1))
    y = 3 + 2 * X[:, 0]
    data = evenfed.Federation.from_arrays(X, y, np.arange(90) % 3)
    options = {"model": "linear", "loss": nn.HuberLoss(), "algorithm": "fedavg", "lr": 0.5, "rounds": 12}
    options |= {"backend": backend, "out": tmp_path, "report": False}

    def interrupt(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evenfed.train(data, callback=interrupt, **options)
    job = tmp_path / "checkpoint/job.json"
    job.write_text(json.dumps(json.loads(job.read_text()) | {"format": 1}))
    run = evenfed.train(data, resume=True, **options)
    assert run.predict(X) == pytest.approx(y, abs=0.1)
    assert float(run.model.bias.detach()) == pytest.approx(3 if backend else 0, abs=0.5)

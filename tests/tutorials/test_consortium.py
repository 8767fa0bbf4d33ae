"""The consortium's tutorial, block by block, on real Flower processes at 127.0.0.1."""

import json
import os
import re
import shutil
import signal
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("flwr")

import evenfed
from tests.deploy.real import Deployment, wait_for
from tests.test_docs import ROOT, examples

PAGE = ROOT / "docs/tutorials/consortium.md"
SITES = ("Alder", "Birch", "Cedar")
VECTORS = {"column sums", "update"}


def run_page(folder):
    """What its blocks print. The server gets a free port in place of the page's."""
    with closing(Deployment(folder)) as deployment:
        try:
            printed = []
            for language, code in examples(PAGE):
                program = ("sh", "-ec") if language == "sh" else ("python", "-c")
                code = code.replace("127.0.0.1:8000", deployment.address)
                printed.append(deployment.start(*program, code).ends(0))
            wait_for(lambda: not deployment.survivors(), "the last block to stop every process")
        except BaseException:
            pids = folder / "pids"
            for pid in pids.read_text().split() if pids.exists() else ():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            raise
    return "".join(printed)


def test_three_sites_get_the_model_of_one_process_and_send_every_vector_masked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    rows = pd.read_csv("examples/cohort.csv")
    rows = rows[rows.centre.isin(SITES)].drop(columns=["days", "admissions"])
    # First, so that the kernels are compiled once and not by each site.
    here = evenfed.train(rows, client="centre", target="died", algorithm="fedavg", rounds=3, lr=0.1)

    printed = " ".join(run_page(tmp_path).split())

    quoted = "".join(re.findall(r"^```text\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL))
    lines = [" ".join(line.split()) for line in quoted.splitlines() if line.strip(" .")]
    assert len(lines) > 10
    assert [line for line in lines if line not in printed] == []

    there = evenfed.load("runs/study-1")
    np.testing.assert_allclose(there.predict_proba(rows), here.predict_proba(rows), atol=1e-6)
    assert [one["score"] for one in there.summary["clients"]] == [
        one["score"] for one in here.summary["clients"]
    ]
    assert there.summary["faults"] == []
    assert "admissions" not in Path("runs/study-1/run.json").read_text()
    own = here.predict_proba(rows[rows.centre == "Alder"])[:, 1]
    np.testing.assert_allclose(pd.read_csv("risks.csv").p_1, own, atol=1e-4)

    for site in SITES:
        folder = Path("study/sites", site)
        sent = [json.loads(line) for line in (folder / "sent.jsonl").read_text().splitlines()]
        assert [one["masked"] for one in sent if VECTORS & {*one["kind"].split(", ")}] == [True] * 4
        report = (folder / "runs/study-1/report.html").read_text()
        assert [name for name in SITES if name in report] == [site]
        assert not list((folder / "state").iterdir())

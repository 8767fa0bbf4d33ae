"""Ctrl-C in `compare` or `contribute` keeps the finished work, and the end is that of an unbroken command."""

import json
from pathlib import Path

import pytest

import evenfed
from evenfed.studies import coalitions
from tests.contribution.cases import graded
from tests.runs.helpers import CLINICS, QUICK, ROLES, interrupted_after, listing, refused

DATA = [CLINICS, *ROLES, "--threads", 1, "--no-report"]
COMPARE = [
    "compare",
    *DATA,
    "--model",
    "logistic",
    "--algorithms",
    "fedavg",
    "--seeds",
    2,
    "--trials",
    2,
    "--rounds",
    4,
]


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(entry) for key, entry in value.items() if key not in ("seconds", "command")}
    return [timeless(entry) for entry in value] if isinstance(value, list) else value


def carried_on(study, folder, share, **options):
    """The summary of an unbroken study, and the part of its exchanges that was made twice after a stop."""
    with interrupted_after(None) as all_exchanges:
        whole = study(graded(6), out=folder / "whole", report=False, **options)
    stop = int(share * len(all_exchanges))
    with interrupted_after(stop), pytest.raises(KeyboardInterrupt, match="--resume"):
        study(graded(6), out=folder / "broken", report=False, **options)
    with interrupted_after(None) as rest:
        resumed = study(graded(6), out=folder / "broken", report=False, resume=True, **options)
    assert timeless(resumed.summary) == timeless(whole.summary)
    assert listing(folder / "broken") == listing(folder / "whole")
    with interrupted_after(0):  # a finished one is shown again, without any work
        again = study(graded(6), out=folder / "broken", resume=True, **options)
    assert again.summary == json.loads(json.dumps(resumed.summary))
    return (stop + len(rest)) / len(all_exchanges) - 1


@pytest.mark.parametrize("seeds", [2, pytest.param(3, marks=pytest.mark.long)])
def test_a_comparison_carries_on(tmp_path, seeds):
    """With 2 seeds the noise comes from one seed's outputs, which must be kept too."""
    options = {"algorithms": ["fedavg", "afl"], "seeds": seeds, "trials": 2, "rounds": 10, "threads": 1}
    options["model"] = "logistic"
    assert carried_on(evenfed.compare, tmp_path, 0.8, **options) < 0.25


@pytest.mark.parametrize("share", [0.5, pytest.param(0.95, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "exact"},
        {"method": "exact", "lr": 0.1, "rounds": 3},
        {"method": "loo", "batch_size": 20},
        {"method": "shapley", "orders": 4},
        {"method": "cgsv"},
    ],
    ids=str,
)
def test_contributions_carry_on(tmp_path, options, share):
    assert carried_on(evenfed.contribute, tmp_path, share, threads=1, **options) < 0.35
    models = [(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "broken")]
    assert models[0] == models[1]


def test_coalitions_that_were_trained_in_turn_serve_a_pool(tmp_path, monkeypatch):
    options = {"method": "exact", "lr": 0.1, "rounds": 3, "out": tmp_path, "report": False}
    with interrupted_after(100), pytest.raises(KeyboardInterrupt):
        evenfed.contribute(graded(6), **options)
    whole = evenfed.contribute(graded(6), **options | {"out": None})
    monkeypatch.setattr(coalitions, "worthwhile_processes", lambda *job: 2)
    resumed = evenfed.contribute(graded(6), threads=1, resume=True, **options)
    assert timeless(resumed.summary) == timeless(whole.summary)


def test_only_the_same_job_is_carried_on(cli):
    with interrupted_after(40):
        stopped = cli(*COMPARE)
    folder = "runs/compare-clinics-1"
    assert (stopped.status, stopped.err) == (
        130,
        f"Interrupted. Repeat the command with --resume to carry on in {folder}.\n",
    )
    Path("clinics.csv").write_text("".join(CLINICS.read_text().splitlines(keepends=True)[:-1]))
    refused(cli(*COMPARE, "--out", folder), "unfinished", "--resume")
    refused(cli(*COMPARE, "--trials", 3, "--resume"), "--trials was 2 and is now 3")
    refused(cli("compare", "clinics.csv", *COMPARE[2:], "--resume"), "the data differs")
    for other in (QUICK, ["contribute", *DATA]):
        refused(cli(*other, "--out", folder, "--resume"), "begun by `evenfed compare`")
    resumed = cli(*COMPARE, "--resume")
    assert resumed.status == 0 and "of 6 runs were finished before" in resumed.err
    assert listing("runs") == ["compare-clinics-1"] and "checkpoint" not in listing(folder)
    refused(cli(*COMPARE, "--trials", 3, "--resume", "--out", folder), "--trials was 2")


def test_a_damaged_journal_is_named(cli):
    with interrupted_after(40):
        cli(*COMPARE, "--out", "out")
    Path("out/checkpoint/pieces-1.safetensors").write_bytes(b"cut")
    refused(cli(*COMPARE, "--out", "out", "--resume"), "pieces-1.safetensors is damaged", "--overwrite")

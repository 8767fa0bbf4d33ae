"""A run that is broken off carries on to the bits of an unbroken one, and only as the same job."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import evenfed
from evenfed.data import split
from evenfed.data.keys import client_keys
from evenfed.engine import checkpoint
from evenfed.families.linear import Linear
from evenfed.packing import pack, unpack
from evenfed.pipeline import scoring
from evenfed.rules.registry import RULES
from evenfed.search import linear, solver
from evenfed.training import named
from tests.runs.helpers import (
    CLINICS,
    LINEAR_FILES,
    QUICK,
    ROLES,
    TRAIN,
    bits,
    interrupted_after,
    listing,
    refused,
)


@pytest.fixture(scope="module")
def data():
    """Six clients whose boundaries differ, so that personal models pay."""
    draw = np.random.default_rng(0)
    clients = np.repeat(np.arange(6), [30, 40, 50, 60, 70, 80])
    X = draw.normal(size=(len(clients), 3))
    return evenfed.Federation.from_arrays(X, (X[:, 0] + clients / 2 > 1.2).astype(int), clients)


def assert_resumes_to_the_same_bits(data, folder, breaks=3, same_work=True, **options):
    options = {"report": False, "threads": 1, **options}
    with interrupted_after(None) as unbroken:
        evenfed.train(data, out=folder / "whole", **options)
    starts = work = 0
    while not (folder / "broken/run.json").exists():
        with interrupted_after(-(-len(unbroken) // (breaks + 1))) as done, suppress(KeyboardInterrupt):
            evenfed.train(data, out=folder / "broken", resume=True, **options)
        starts, work = starts + 1, work + len(done)
        assert starts <= breaks + 1 + (not same_work)
    assert starts >= breaks
    assert work == len(unbroken) or not same_work  # nothing was done twice
    assert bits(folder / "broken") == bits(folder / "whole")


@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.parametrize("algorithm", RULES)
def test_every_method_resumes_to_the_same_bits(data, tmp_path, algorithm, backend):
    if backend == "torch":
        pytest.importorskip("torch")
    sampled = 0 if RULES[algorithm].needs_everyone else 4
    options = {"rounds": 6, "eval_every": 2, "clients_per_round": sampled, "backend": backend}
    personal = {"personalize": True} if algorithm == "qmaml" else {}
    assert_resumes_to_the_same_bits(data, tmp_path, algorithm=algorithm, lr=0.1, **options, **personal)


def test_q_fedavgs_pilots_and_added_rounds_resume_to_the_same_bits(data, tmp_path, monkeypatch):
    monkeypatch.setattr(Linear, "local_steps", replace(Linear.local_steps, rounds=20, most_rounds=80))
    assert_resumes_to_the_same_bits(data, tmp_path, breaks=5, algorithm="qfedsgd", q=3)
    assert "Trained for 40 rounds" in evenfed.load(tmp_path / "whole").summary["reasons"][1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "auc"},
        {"clients_per_round": 3, "rounds": 5},
        {"algorithm": "fedavg", "rounds": 30},
        {"backend": "torch", "rounds": 6},
        {"model": "mlp", "hidden": "4", "rounds": 6},
        {"model": "mlp", "hidden": "4", "rounds": 6, "algorithm": "ditto"},
    ],
    ids=str,
)
def test_auto_and_estimated_steps_resume_to_the_same_bits(data, tmp_path, options):
    if "model" in options or "backend" in options:
        pytest.importorskip("torch")
    assert_resumes_to_the_same_bits(data, tmp_path, breaks=6, **options)


@pytest.mark.parametrize(("most_kept", "asked_again"), [(6, 0), (5, 1)])
def test_final_scores_of_many_clients_are_worked_out_again(
    data, tmp_path, monkeypatch, most_kept, asked_again
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(scoring, "_MOST_KEPT", most_kept)
    options = {"report": False, "threads": 1, "resume": True}
    evenfed.train(data, out=tmp_path / "whole", **options)
    with interrupted_after(None), monkeypatch.context() as patch:
        patch.setattr(evenfed.Run, "_write", interrupt)
        with pytest.raises(KeyboardInterrupt):
            evenfed.train(data, out=tmp_path / "broken", **options)
    with interrupted_after(None) as done:
        evenfed.train(data, out=tmp_path / "broken", **options)
    assert len(done) == asked_again
    assert bits(tmp_path / "broken") == bits(tmp_path / "whole")


def network(seed, frozen=False, width=4):
    nn = pytest.importorskip("torch").nn
    pytest.importorskip("torch").manual_seed(seed)
    module = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(0.3), nn.Linear(width, 2))
    module[0].requires_grad_(not frozen)
    return module


def test_a_module_with_dropout_and_batch_norm_resumes_to_the_same_bits(data, tmp_path):
    assert_resumes_to_the_same_bits(data, tmp_path, model=network(0), algorithm="qfedavg", rounds=6, lr=0.1)


def test_a_module_may_start_from_other_weights_but_not_have_other_frozen_ones(data, tmp_path):
    options = {"algorithm": "fedavg", "rounds": 4, "lr": 0.1, "report": False, "resume": True}
    evenfed.train(data, model=network(0), out=tmp_path / "whole", **options)
    for frozen in (False, True):
        with interrupted_after(2), pytest.raises(KeyboardInterrupt):
            evenfed.train(data, model=network(0, frozen), out=tmp_path / str(frozen), **options)
    for module, folder in ((network(1, frozen=True), "True"), (network(0, width=5), "False")):
        with pytest.raises(evenfed.InputError, match="--model was Sequential"):
            evenfed.train(data, model=module, out=tmp_path / folder, **options)
    evenfed.train(data, model=network(1), out=tmp_path / "False", **options)
    assert bits(tmp_path / "False") == bits(tmp_path / "whole")


class Momentum(evenfed.Rule):
    def step(self, state, reports):
        decay = np.float32(0.9) * state.get("decay", 1)
        speed = decay * state.get("speed", 0) + reports.updates.mean(axis=0)
        return speed, {"speed": speed, "decay": decay * 1.01}


def test_a_users_rule_resumes_with_the_types_of_its_state(data, tmp_path):
    assert_resumes_to_the_same_bits(data, tmp_path, algorithm=Momentum(), rounds=12)


@pytest.fixture
def unfinished(cli):
    with interrupted_after(4):
        result = cli(*QUICK, "--out", "run")
    assert result.status == 130
    assert "Interrupted. Repeat the command with --resume to carry on in run." in result.err
    assert listing("run") == ["checkpoint"]
    return Path("run/checkpoint")


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (["--rounds", "9"], "--rounds was 8 and is now 9"),
        (["--q", "2"], "--q was not given and is now 2"),
        (["--seed", "1"], "--seed was not given and is now 1"),
        (["--no-standardize"], "--standardize was not given and is now off"),
        (["--drop", "age"], "--drop was patient and is now patient,age; the data differs in its columns"),
        (["--split", "80/10/10"], "--split was not given and is now 80/10/10"),
    ],
)
def test_other_options_are_refused_by_name_and_cost_nothing(cli, unfinished, change, words):
    before = contents(unfinished)
    refused(cli(*QUICK, *change, "--out", "run", "--resume"), "run cannot be resumed", words)
    assert contents(unfinished) == before


@pytest.mark.parametrize(
    ("old", "new", "aspect"),
    [(",24.4,", ",24.5,", "rows"), (",yes\n", ",no\n", "target"), ("Ashgrove", "Brookfield", "clients")],
)
def test_one_changed_cell_is_refused_by_its_aspect(cli, unfinished, old, new, aspect):
    Path("other.csv").write_text(CLINICS.read_text().replace(old, new, 1))
    refused(cli("train", "other.csv", *QUICK[2:], "--out", "run", "--resume"), f"differs in its {aspect}.")


def test_the_same_rows_in_another_file_and_on_other_threads_are_the_same_job(cli, unfinished):
    Path("moved.txt").write_text(CLINICS.read_text().replace(",", "\t"))
    moved = ["train", "moved.txt", *QUICK[2:], "--delimiter", "tab", "--threads", "2"]
    assert cli(*moved, "--out", "run", "--resume").status == cli(*QUICK, "--out", "whole").status == 0
    assert bits("run")["model.safetensors"] == bits("whole")["model.safetensors"]


def test_an_unfinished_run_is_neither_replaced_unasked_nor_used(cli, unfinished):
    before = contents(unfinished)
    refused(cli(*QUICK, "--out", "run"), "unfinished", "--resume", "--overwrite")
    refused(cli("predict", "run", CLINICS), "unfinished", "--resume")
    assert contents(unfinished) == before
    assert cli(*QUICK, "--rounds", "3", "--out", "run", "--overwrite").status == 0
    assert listing("run") == LINEAR_FILES


def test_a_run_that_overwrites_keeps_the_old_one_until_its_command_is_resumed(cli):
    cli(*QUICK, "--seed", "1", "--out", "run")
    old = Path("run/model.safetensors").read_bytes()
    with interrupted_after(4):
        assert cli(*QUICK, "--out", "run", "--overwrite").status == 130
    assert Path("run/model.safetensors").read_bytes() == old
    assert cli("predict", "run", CLINICS).status == 0
    with interrupted_after(None) as done:
        assert cli(*QUICK, "--out", "run", "--overwrite", "--resume").status == 0
    with interrupted_after(None) as unbroken:
        cli(*QUICK, "--out", "whole")
    assert len(done) == len(unbroken) - 4
    assert bits("run") == bits("whole")


def test_without_out_the_unfinished_run_of_the_same_job_is_found(cli):
    refused(cli(*QUICK, "--resume"), "no unfinished run")
    assert listing(".") == []
    for seed in "01":
        with interrupted_after(3):
            cli(*QUICK, "--seed", seed)
    assert "runs/clinics-1" in cli(*QUICK, "--seed", "0", "--resume").err
    assert listing("runs/clinics-1") == LINEAR_FILES
    assert listing("runs/clinics-2") == ["checkpoint"]


def test_resuming_a_finished_run_shows_it_again_without_work(cli):
    first = cli(*TRAIN, "--out", "run", "--json")
    with interrupted_after(0):
        assert cli(*TRAIN, "--out", "run", "--json", "--resume").out == first.out
    refused(cli(*TRAIN, "--q", "1", "--out", "run", "--resume"), "--q was not given")


def test_resume_does_not_replace_files_that_are_no_run(cli):
    Path("mine").mkdir()
    Path("mine/clients.csv").write_text("mine")
    refused(cli(*QUICK, "--out", "mine", "--resume"), "clients.csv", "--overwrite")
    assert contents(Path("mine")) == {Path("mine/clients.csv"): b"mine"}


@pytest.mark.parametrize("name", ["job.json", "state.safetensors", "call-1.safetensors"])
def test_a_damaged_or_newer_checkpoint_is_refused_by_name(cli, unfinished, name):
    path = unfinished / name
    whole = path.read_bytes()
    newer = (
        json.dumps(json.loads(whole) | {"format": 3}).encode()
        if name == "job.json"
        else pack(unpack(whole) | {"format": checkpoint.FORMAT + 1})
    )
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 128]) + whole[middle + 1 :]
    for content, words in ((b"", "damaged"), (whole[:-9], "damaged"), (flipped, "damaged"), (newer, "newer")):
        path.write_bytes(content)
        refused(cli(*QUICK, "--out", "run", "--resume"), str(path), words)
    path.write_bytes(whole)
    assert cli(*QUICK, "--out", "run", "--resume").status == 0


def redone_from(result):
    """The round that the one line about redoing names, or None if there is no such line."""
    assert result.status == 0, result.err
    lines = [line for line in result.err.splitlines() if "done again" in line]
    assert len(lines) <= 1
    return int(re.search(r"from round (\d+) on", lines[0])[1]) if lines else None


def test_a_checkpoint_of_another_run_is_not_believed(cli, unfinished):
    with interrupted_after(12):
        cli("train", CLINICS, *ROLES, "--out", "auto")
    for path in Path("auto/checkpoint").glob("*.safetensors"):
        shutil.copy(path, unfinished)
    assert redone_from(cli(*QUICK, "--out", "run", "--resume")) == 1
    cli(*QUICK, "--out", "whole")
    assert bits("run") == bits("whole")


DITTO = [*TRAIN, "--algorithm", "ditto", "--rounds", "8"]
FEW_FITS = [*TRAIN, "--model", "logistic", "--q", "1", "--weighting", "size", "--no-report"]
# What a later version might change, with requests of the same classes as before; and whether work survives.
LATER = {
    "the strengths tried": (FEW_FITS, (linear, "PROXIMAL_TERMS", {1.0: (30.0, 3.0), 0.3: (3.0,)}), True),
    "the last tolerance": (FEW_FITS, (solver, "FINAL", 1e-3), True),
    "the first tolerance": (FEW_FITS, (solver, "RANKING", 1e-2), False),
    "the batch": (DITTO, (named, "DEFAULT_BATCH", 7), False),
    "the validation passes": (DITTO, (named, "_VALIDATION_PASSES", 2), False),
    "the split": (DITTO, (split, "client_keys", lambda names, seed: client_keys(names, seed + 1)), False),
}


@pytest.mark.parametrize(("command", "change", "keeps_work"), LATER.values(), ids=LATER)
def test_a_later_version_redoes_the_work_from_its_first_other_question(
    cli, monkeypatch, command, change, keeps_work
):
    with interrupted_after(None) as before:
        cli(*command, "--out", "before")
    with interrupted_after(len(before) - 1):
        assert cli(*command, "--out", "run").status == 130
    monkeypatch.setattr(*change)
    with interrupted_after(None) as unbroken:
        cli(*command, "--out", "whole")
    with interrupted_after(1):  # broken off again, with files of both versions in the folder
        first = cli(*command, "--out", "run", "--resume")
    with interrupted_after(None) as rest:
        assert redone_from(cli(*command, "--out", "run", "--resume")) is None
    assert first.err.count("done again") == 1
    assert ("from round 1 on" not in first.err) == keeps_work
    assert 1 + len(rest) < len(unbroken) or not keeps_work
    assert bits("run") == bits("whole") != bits("before")


def test_a_program_hears_of_redone_work_through_logging(data, tmp_path, monkeypatch, caplog):
    options = {"algorithm": "fedavg", "rounds": 6, "out": tmp_path, "resume": True, "report": False}
    with interrupted_after(4), pytest.raises(KeyboardInterrupt):
        evenfed.train(data, **options)
    monkeypatch.setattr(named, "DEFAULT_BATCH", 7)
    evenfed.train(data, **options)
    assert ["from round 1 on is done again" in message for message in caplog.messages] == [True]


class Favouring(evenfed.Rule):
    def __init__(self, favourites):
        self.favourites = favourites

    def weigh(self, state, reports):
        weights = 1 + 9 * np.isin(reports.clients, self.favourites)
        return weights / weights.sum(), state


@pytest.mark.parametrize(("first", "redone"), [([0, 1], False), ([2, 3], True)])
def test_a_rule_is_also_known_by_settings_that_are_lists(data, tmp_path, caplog, first, redone):
    options = {"rounds": 6, "report": False}
    with interrupted_after(4), pytest.raises(KeyboardInterrupt):
        evenfed.train(data, algorithm=Favouring(first), out=tmp_path, **options)
    resumed = evenfed.train(data, algorithm=Favouring([0, 1]), out=tmp_path, resume=True, **options)
    whole = evenfed.train(data, algorithm=Favouring([0, 1]), **options)
    assert np.array_equal(resumed.model["weight"], whole.model["weight"])
    assert len(caplog.messages) == redone


@pytest.mark.parametrize(("cost", "gap"), [(0.001, 2), (0.5, 25)])
def test_checkpoints_are_two_seconds_apart_or_cost_a_fiftieth(data, tmp_path, monkeypatch, cost, gap):
    clock, written = [0.0], []

    def write(path, content):
        if path.name == "state.safetensors":
            written.append(clock[0])
            clock[0] += cost

    class Slow(Momentum):
        def step(self, state, reports):
            clock[0] += 0.25
            return reports.updates.mean(axis=0), state

    monkeypatch.setattr(checkpoint, "monotonic", lambda: clock[0])
    monkeypatch.setattr(checkpoint, "write_whole", write)
    evenfed.train(data, algorithm=Slow(), rounds=320, out=tmp_path, report=False)
    assert written[0] == 2
    assert len(written) > 3
    np.testing.assert_allclose(np.diff(written), gap + cost, atol=0.25)

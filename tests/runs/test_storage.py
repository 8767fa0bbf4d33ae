"""A run folder is whole and enough to predict with, or it is refused by name."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import evenfed
from evenfed.runs.storage import summary_text
from tests.runs.helpers import CLINICS, LINEAR_FILES, QUICK, bits, listing, refused


@pytest.fixture(scope="module")
def trained():
    options = {"client": "clinic", "target": "readmitted", "drop": "patient"}
    return evenfed.train(CLINICS, **options, algorithm="ditto", rounds=5)


@pytest.fixture
def folder(cli, trained):
    trained.save("run", report=False)
    return Path("run")


def test_a_summary_has_a_line_for_each_key_and_each_record():
    summary = {"seed": 1, "clients": [{"client": "a"}, {"client": "b"}], "warnings": [], "q": [0, 1]}
    assert summary_text(summary) == (
        "{\n"
        '  "seed": 1,\n'
        '  "clients": [\n'
        '    {"client": "a"},\n'
        '    {"client": "b"}\n'
        "  ],\n"
        '  "warnings": [],\n'
        '  "q": [0, 1]\n'
        "}\n"
    )


def test_a_loaded_run_is_the_saved_one(folder, trained):
    loaded = evenfed.load(folder.rename("moved"))
    assert loaded.summary == trained.summary
    assert loaded.history == trained.history
    np.testing.assert_array_equal(loaded.predict_proba(CLINICS), trained.predict_proba(CLINICS))
    loaded.save("again")
    trained.save("first")
    assert bits("again") == bits("first")
    assert listing("again") == sorted([*LINEAR_FILES, "report.html"])


def test_save_replaces_a_run_only_when_asked(folder, trained):
    trained.save(folder, overwrite=True)
    with pytest.raises(evenfed.InputError, match="already holds"):
        trained.save(folder)
    trained.save(folder, overwrite=True, report=False)
    assert listing(folder) == LINEAR_FILES  # no page of an earlier run is left


@pytest.mark.parametrize("name", ["run.json", "model.safetensors", "history.csv"])
def test_a_missing_cut_or_foreign_file_is_named(cli, folder, name):
    whole = (folder / name).read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-3], b"", b"[]", b"\xff\x00" * 50):
        (folder / name).write_bytes(content)
        refused(cli("predict", folder, CLINICS), f"run/{name} is damaged")
    (folder / name).unlink()
    refused(cli("predict", folder, CLINICS), f"run/{name} is missing")


def test_no_flipped_bit_of_the_model_changes_a_prediction(folder, trained):
    path, draw = folder / "model.safetensors", random.Random(0)
    whole, expected, caught = path.read_bytes(), trained.predict_proba(CLINICS), []
    for _ in range(300):
        flipped = bytearray(whole)
        flipped[draw.randrange(len(whole))] ^= 1 << draw.randrange(8)
        path.write_bytes(flipped)
        try:
            np.testing.assert_array_equal(evenfed.load(folder).predict_proba(CLINICS), expected)
        except evenfed.InputError as error:
            caught.append(str(error))
    assert len(caught) > 290
    assert all("model.safetensors" in message for message in caught)


def test_a_summary_that_lacks_a_key_is_refused_by_name_or_predicts_as_the_intact_one(cli, folder):
    needed = "format algorithm metric test clients warnings data seed model personalized stopped"
    path, intact = folder / "run.json", cli("predict", folder, CLINICS)
    summary = json.loads(path.read_text())
    assert intact.status == 0 and set(needed.split()) < summary.keys()
    for key in summary:
        path.write_text(json.dumps({name: summary[name] for name in summary if name != key}))
        lacking = cli("predict", folder, CLINICS)
        path.write_text(json.dumps(summary | {key: 0.5}))  # the wrong type for all that are needed
        mistyped = cli("predict", folder, CLINICS)
        if key in needed.split():
            refused(lacking, "run/run.json is damaged", f"it lacks '{key}'")
            refused(mistyped, "run/run.json is damaged", key)
        else:
            assert lacking == mistyped == intact, key


def test_a_summary_of_other_clients_is_refused(cli, folder):
    summary = json.loads((folder / "run.json").read_text())
    summary["clients"].reverse()
    (folder / "run.json").write_text(json.dumps(summary))
    refused(cli("predict", folder, CLINICS), "run.json lists other clients")


def test_a_newer_format_is_refused_by_name(cli, folder):
    path = folder / "model.safetensors"
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["evenfed"]) | {"format": 99}
    save_file(load_file(path), path, {"evenfed": json.dumps(header)})
    refused(cli("predict", folder, CLINICS), "model.safetensors has format 99", "Upgrade")
    (folder / "run.json").write_text('{"format": 99}')
    for command in (["predict", folder, CLINICS], ["report", folder], [*QUICK, "--out", folder, "--resume"]):
        refused(cli(*command), "run.json has format 99", "Upgrade")


def test_what_is_no_run_folder_is_refused(cli, folder):
    refused(cli("predict", "nowhere", CLINICS), "nowhere does not exist")
    refused(cli("predict", CLINICS, folder), "is not a folder")
    shutil.copytree(folder, "runs/clinics-1")
    refused(cli("predict", "runs", CLINICS), "runs/clinics-1")

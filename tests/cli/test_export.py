"""`evenfed export`."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.deploy.site_summary import summary_for
from evenfed.runs.run import Run
from tests.exporting.runtime import answers, assert_agrees, metadata, opened
from tests.runs.helpers import CLINICS, refused

TABLE = pl.read_csv(CLINICS)
FORMAT_1 = Path(__file__).parents[1] / "runs/format1"
QUICK = {"client": "clinic", "target": "readmitted", "drop": "patient", "rounds": 8, "threads": 1}
OUT = ["--out", "model.onnx"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evenfed.train(CLINICS, algorithm="ditto", out=tmp_path_factory.mktemp("export") / "run", **QUICK)


def saved(run, summary, personal):
    Run(summary, run.history, replace(run._stored, personal=personal), run._layout).save("run", report=False)
    return "run"


def test_the_file_says_what_it_takes_and_gives(cli, run):
    result = cli("export", run._folder, "--out", "new/model.onnx")
    assert (result.status, result.out) == (0, "") and "the shared model" in result.err
    assert_agrees(run, "new/model.onnx", TABLE)
    session, number, text = opened("new/model.onnx"), "tensor(double)", "tensor(string)"
    types = {
        "age": number,
        "sex": text,
        "bmi": number,
        "blood_pressure": number,
        "smoker": text,
        "ward": text,
    }
    assert [(one.name, one.type, one.shape) for one in session.get_inputs()] == [
        (name, kind, ["rows", 1]) for name, kind in types.items()
    ]
    about = metadata(session)
    assert [one["role"] for one in about.pop("inputs")[:2]] == ["number", "category"]
    expected = {"model": "logistic", "target": "readmitted", "classes": ["no", "yes"], "missing": []}
    assert about == expected | {"client": None}


def test_a_client_is_named_as_in_predict(cli, run):
    assert 'personal model of "Kestrel"' in cli("export", run._folder, *OUT, "--for", " KESTREL").err
    assert_agrees(run, "model.onnx", TABLE, "Kestrel")
    assert metadata(opened("model.onnx"))["client"] == "Kestrel"
    assert (
        evenfed.export(run, "python.onnx", client="Kestrel").read_bytes() == Path("model.onnx").read_bytes()
    )


@pytest.mark.parametrize(
    ("personalized", "why"), [(False, "has no personal model"), (True, "own site's folder")]
)
def test_a_client_without_a_personal_model_gets_the_shared_one_and_is_told(
    cli, run, personalized, why, caplog
):
    folder = saved(run, run.summary | {"personalized": personalized}, None)
    assert why in cli("export", folder, *OUT, "--for", "Kestrel").err
    assert_agrees(run, "model.onnx", TABLE)
    assert metadata(opened("model.onnx"))["client"] is None
    evenfed.export(folder, "python.onnx", client="Kestrel")
    assert why in caplog.text


def test_a_sites_folder_gives_its_own_model(cli, run):
    place, personal = run._owners("Kestrel", 1), run._stored.personal
    own = replace(personal, clients=np.zeros(1, np.int64), values=personal.values[place])
    folder = saved(run, summary_for(run.summary, "Kestrel", ()), own)
    for flags, client in (([], "Kestrel"), (["--shared"], None)):
        assert cli("export", folder, *OUT, "--overwrite", *flags).status == 0
        assert_agrees(run, "model.onnx", TABLE, client)


def test_a_folder_of_format_1_gives_what_it_predicted_then(cli):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    rows, then = pl.read_csv("rows.csv", infer_schema=False), pl.read_csv("auto.predictions.csv")
    for site in rows["site"].unique():
        assert cli("export", "auto", *OUT, "--for", site, "--overwrite").status == 0
        found = answers(opened("model.onnx"), rows.filter(own := rows["site"] == site))
        np.testing.assert_allclose(found["probabilities"], then.filter(own).drop("prediction"), atol=1e-6)


def test_columns_may_have_any_name(cli):
    names = {"age": "prediction", "bmi": "prediction_", "sex": "probabilities", "ward": 'Größe "x"/%{0}'}
    table = TABLE.rename(names | {"smoker": "_0", "blood_pressure": "_7"})
    run = evenfed.train(table, algorithm="fedavg", out="run", **QUICK)
    assert (
        'Column "prediction" has an output\'s name, so its input is "prediction__"'
        in cli("export", "run", *OUT).err
    )
    assert_agrees(run, "model.onnx", table)
    expected = ["prediction__", "probabilities_", "prediction_", "_7", "_0", names["ward"]]
    assert [one.name for one in opened("model.onnx").get_inputs()] == expected


def test_a_file_is_replaced_only_when_asked(cli, run):
    Path("model.onnx").write_text("mine")
    refused(cli("export", run._folder, *OUT), "model.onnx exists", "--overwrite")
    refused(cli("export", run._folder, *OUT, "--overwrite", "--for", "Kestral"), 'Did you mean "Kestrel"?')
    assert Path("model.onnx").read_text() == "mine"
    refused(cli("export", run._folder, "--out", "model.onnx/inside.onnx"), "cannot be written")
    refused(cli("export", run._folder, "--out", run._folder / "run.json", "--overwrite"), "end in .onnx")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--out model.onnx"),
        (["--out", "."], "is a folder"),
        ([*OUT, "--for", "zzz"], 'It lists "Ashgrove"'),
        ([*OUT, "--for", "Kestrel", "--shared"], "Leave one out"),
    ],
)
def test_bad_flags(cli, run, flags, words):
    refused(cli("export", run._folder, *flags), words)
    assert not any(Path().iterdir())


def test_a_model_that_cannot_be_exported(cli, run, monkeypatch):
    refused(cli("export", FORMAT_1 / "mlp", *OUT), "mlp", "torch.onnx.export on Run.model")
    refused(cli("export", "nowhere", *OUT), "nowhere does not exist")
    text = evenfed.Federation.from_arrays(["a good day", "a bad day"] * 30, [1, 0] * 30, [0, 0, 1] * 20)
    with pytest.raises(evenfed.InputError, match="a model of text"):
        evenfed.export(evenfed.train(text, model="logistic", algorithm="fedavg", rounds=1), "model.onnx")
    monkeypatch.setattr("evenfed.api.export.MOST_CATEGORIES", 5)
    refused(cli("export", run._folder, *OUT), "limit is 5", 'column "ward"')
    assert not any(Path().iterdir())

"""Folders that version 0.1.0 wrote."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import evenfed


@pytest.fixture(autouse=True)
def stored(cli):
    shutil.copytree(Path(__file__).with_name("format1"), ".", dirs_exist_ok=True)


def assert_predicts_as_it_did(cli, name):
    result = cli("predict", name, "rows.csv")
    assert (result.status, result.err) == (0, "")
    assert_frame_equal(pl.read_csv(result.out.encode()), pl.read_csv(f"{name}.predictions.csv"))


@pytest.mark.parametrize("name", ["auto", "mlp"])
def test_a_finished_run_predicts_as_it_did_and_gives_its_page(cli, name):
    if name == "mlp":
        pytest.importorskip("torch")
    assert_predicts_as_it_did(cli, name)
    assert cli("report", name).status == 0
    assert "Zürich" in Path(name, "report.html").read_text(encoding="utf-8")


UNFINISHED = {
    "unfinished": "--algorithm ditto --rounds 8",
    "unfinished-auto": "",
    "unfinished-mlp": "--model mlp --hidden 3 --lr 0.05 --rounds 8",
}


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_run_trains_again_says_so_and_ends_as_it_would_have(cli, name):
    if "mlp" in name:
        pytest.importorskip("torch")
    command = f"train rows.csv --client site --target sick --missing=-999 {UNFINISHED[name]} --out {name}"
    result = cli(*command.split(), "--resume", "--no-report")
    assert result.status == 0, result.err
    assert result.err.count("from round 1 on is done again") == 1
    assert_predicts_as_it_did(cli, name)
    assert cli("report", name).status == 0


def test_the_shared_model_ignores_clients_of_another_length():
    run = evenfed.load("auto")
    assert_array_equal(run.predict("rows.csv", ["007"], shared=True), run.predict("rows.csv", shared=True))
    with pytest.raises(evenfed.InputError, match="one value for each of the"):
        run.predict("rows.csv", ["007"])


def test_an_unfinished_run_on_long_texts_is_trained_again():
    texts = [f"{'very ' * 30}{word} {row}" for row in range(20) for word in ("good", "bad")]
    data = evenfed.Federation.from_arrays(texts, [1, 0] * 20, ["a", "a", "b", "b"] * 10)
    options = {"algorithm": "fedavg", "model": "logistic", "rounds": 4, "lr": 0.1}
    run = evenfed.train(data, out="unfinished-texts", resume=True, **options)
    assert_array_equal(run.model["weight"], evenfed.train(data, **options).model["weight"])
    assert not Path("unfinished-texts/checkpoint").exists()

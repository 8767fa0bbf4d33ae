"""Run folders that hold trees."""

import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal

import evenfed
from evenfed.engine import checkpoint
from evenfed.engine.loop import Engine
from evenfed.exchange.forest import CHILD, COLUMN, MOST_DEPTH, NODE_SIZE
from evenfed.runs import storage
from tests.backends.trees.tables import read, with_own_effects

TABLE = with_own_effects().rename({"noise": "<b>noise</b>"})
SMALL = {"set": {"trees": 10, "depth": 3}}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees") / "run"
    run = evenfed.train(read(TABLE, "amount"), model="trees", out=folder, **SMALL)
    assert "nodes" in run._stored.personal.tables
    return run, folder


def load_with(saved, name, change):
    """Open the folder with one tensor changed, under a checksum that fits."""
    run, folder = saved
    stored, own = run._stored, run._stored.personal
    tensors, tables = dict(stored.tensors), dict(own.tables)
    holder = tensors if name in tensors else tables
    holder[name] = change(holder[name].copy())
    changed = replace(stored, tensors=tensors, personal=replace(own, tables=tables))
    (folder / storage.MODEL).write_bytes(storage.model_bytes(changed, run.summary))
    return evenfed.load(folder)


def setting(index, value):
    def change(array):
        array[index] = value
        return array

    return change


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("trees.nodes", setting((1, CHILD), 0), "tree 1 has a branch that leads nowhere"),
        ("trees.nodes", setting((0, CHILD), 60_000), "tree 1 has a branch that leads nowhere"),
        ("trees.nodes", setting((-1, 5), 1), "tree 10 has a branch that leads nowhere"),
        ("trees.nodes", setting((0, COLUMN), 4), "tree 1 splits on a column that the model lacks"),
        ("trees.nodes", lambda nodes: nodes[:-1], "arrays do not match"),
        ("trees.nodes", lambda nodes: nodes.astype(np.int64), "arrays do not match"),
        ("trees.values", setting(-1, np.nan), "tree 10 has a value that is too large, or not a number"),
        ("intercepts", setting(0, 3e38), "a personal model has a value that is too large"),
        ("trees.starts", setting(3, -5), "arrays do not match"),
        ("trees.levels", setting(0, 200), "bins do not match"),
        ("trees.edges", lambda edges: edges[:2], "bins do not match"),
        ("trees.share", setting(0, np.nan), "share is not between 0 and 1"),
        ("nodes", setting((0, 1, 0, CHILD), 15), "clients' own trees, tree 2 has a branch"),
        ("intercepts", lambda table: table[:1], "personal models do not match"),
    ],
)
def test_a_damaged_tree_is_refused_by_name(saved, name, change, message):
    with pytest.raises(evenfed.InputError, match=f"model.safetensors: it is damaged: .*{message}"):
        load_with(saved, name, change)


def test_a_tree_too_deep_to_follow_is_refused(saved):
    forest = saved[0]._layout.trees(saved[0]._vector).forest
    for depth, damage in ((MOST_DEPTH, None), (MOST_DEPTH + 1, "tree 11 is deeper than 10 levels")):
        chain = np.zeros((2 * depth + 1, NODE_SIZE), np.uint16)
        chain[:, CHILD] = np.arange(len(chain))
        chain[:-1:2, CHILD] += 1
        assert forest.plus(chain, np.zeros((len(chain), 1), np.float32)).damage(4, 1) == damage


@given(st.sampled_from(["trees.nodes", "trees.starts", "trees.sizes", "trees.levels", "nodes"]), st.data())
def test_any_wrong_number_is_refused_or_predicts(saved, name, data):
    def change(array):
        limits = np.iinfo(array.dtype)
        place = data.draw(st.integers(0, array.size - 1))
        array.flat[place] = data.draw(st.integers(0, 20) | st.integers(limits.min, limits.max))
        return array

    with suppress(evenfed.InputError):
        assert np.isfinite(load_with(saved, name, change).predict(TABLE.head(50))).all()


def test_the_folder_has_format_2_and_its_page_shows_columns_as_text(saved):
    run, folder = saved
    assert json.loads((folder / "run.json").read_text())["format"] == 2
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "Which columns matter" in page
    assert "<b>noise" not in page
    for entry in run.summary["importance"]:
        assert f">{100 * entry['share']:.1f}</td>" in page


@pytest.mark.parametrize("model", ["auto", "trees"])
def test_a_run_that_is_stopped_again_and_again_ends_with_the_same_bits(model, tmp_path, monkeypatch):
    data, options = read(with_own_effects(600), "amount"), {"model": model, "rounds": 25, "report": False}
    whole, exchange, made = evenfed.train(data, **options), Engine._exchange, []

    def interrupted(*arguments):
        made.append(None)
        if len(made) % 13 == 0:
            raise KeyboardInterrupt
        return exchange(*arguments)

    monkeypatch.setattr(checkpoint, "SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_SHARE_OF_TIME", np.inf)
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr(Engine, "_exchange", interrupted)
    run = None
    while run is None:
        with suppress(KeyboardInterrupt):
            run = evenfed.train(data, out=tmp_path / "run", resume=bool(made), **options)
        assert len(made) < 1.3 * whole.summary["rounds"]
    assert run.summary["model"] in ("trees", "blend")
    assert (run.summary["clients"], run.history) == (whole.summary["clients"], whole.history)
    assert_array_equal(run._vector, whole._vector)

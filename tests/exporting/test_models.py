"""onnxruntime against `predict`, for each kind of model."""

from dataclasses import replace

import numpy as np
import onnx
import polars as pl
import pytest

import evenfed
from evenfed.exchange.model import Personal
from evenfed.runs.run import Run
from tests.backends.trees.tables import TARGETS, read, with_own_effects
from tests.exporting.runtime import answers, assert_exports, metadata, opened

RANDOM = np.random.default_rng(0)
TABLE = with_own_effects(800).with_columns(
    grade=pl.Series(RANDOM.integers(1, 41, 800)),
    age=pl.when(pl.int_range(800) % 300 == 5).then(99_999).otherwise("age"),
)
TABLE = TABLE.with_columns(amount=pl.col("amount") + 9 * (pl.col("grade") * 7 % 5))
SMALL = {"set": {"trees": 12, "depth": 4}, "threads": 1}
QUICK = {"algorithm": "ditto", "rounds": 10, "threads": 1}


def spoiled(table):
    """Its rows, and again with missing, marked, wild, unseen and respelled cells."""
    odd = {
        "age": [None, -1.0, 1e7, -1e7, 500.0],
        "dose": [None, -1.0, 1e9],
        "noise": [None, 3.0],
        "ward": [None, "NA", "unseen", "B", " d ", "-1"],
        "grade": [None, 99, -1],
    }
    copies = [
        table.head(40).with_columns(pl.lit(cell, table[name].dtype).alias(name))
        for name, cells in odd.items()
        for cell in cells
    ]
    return pl.concat([table, *copies])


ROWS = spoiled(TABLE)


def trained(target, **options):
    return evenfed.train(read(TABLE, target, categorical="grade", missing="-1"), **options)


def changed(run, personal, **tensors):
    stored = replace(run._stored, tensors=run._stored.tensors | tensors, personal=personal)
    return Run(run.summary, run.history, stored, run._layout)


@pytest.fixture(scope="module", params=TARGETS)
def trees(request):
    return trained(request.param, model="trees", **SMALL)


@pytest.mark.parametrize(
    ("target", "model", "backend"),
    [
        ("yes", "logistic", "compiled"),
        ("kind", "logistic", "torch"),
        ("yes", "svm", "torch"),
        ("yes", "svm", "compiled"),
        ("kind", "svm", "compiled"),
        ("amount", "linear", "compiled"),
    ],
)
def test_linear_models(target, model, backend, tmp_path):
    if backend == "torch":
        pytest.importorskip("torch")
    run = trained(target, model=model, backend=backend, **QUICK | {"rounds": 2})
    assert run._stored.encoder.bounds and run._stored.encoder.flagged
    shared, own = (assert_exports(run, tmp_path, ROWS, client) for client in (None, "site 2"))
    assert any((shared[name] != own[name]).any() for name in shared)


def test_trees(trees, tmp_path):
    for client in (None, "site 1", "site 2"):
        assert_exports(trees, tmp_path, ROWS, client)


@pytest.mark.parametrize("tables", [(), ("leaves", "nodes"), ("alone", "nodes"), ("alone",)])
def test_a_blend_with_each_kind_of_personal_model(trees, tables, tmp_path):
    """Whatever training would choose for these rows."""
    layout, random, forest = (
        trees._layout,
        np.random.default_rng(1),
        trees._layout.trees(trees._vector).forest,
    )

    def drawn(*shape):
        return random.normal(0, 0.2, shape).astype(np.float32)

    own = {"intercepts": drawn(2, layout.tree_width)}
    if "alone" in tables:
        own["alone"] = np.ones(2, bool)
    if "leaves" in tables:
        own["leaves"] = drawn(2, len(forest.leaves), layout.tree_width)
    if "nodes" in tables:
        own["nodes"] = np.zeros((2, 3, 15, forest.nodes.shape[1]), np.uint16)
        own["nodes"][..., 1], own["leaf_values"] = np.arange(15), drawn(2, 3, 15, layout.tree_width)
        own["nodes"][:, :2, 0] = forest.nodes[forest.starts[:4]].reshape(2, 2, -1)  # the third is one leaf
    entries = np.arange(2 * layout.width)
    personal = Personal(entries, np.array([1, 3]), drawn(2, len(entries)), own)
    linear = {name: drawn(*trees._stored.tensors[name].shape) for name in ("weight", "bias")}
    blend = changed(trees, personal, **linear, **{"trees.share": np.array([0.3])})
    layout.check_personal(blend._vector, personal)
    for client in ("site 2", "site 3"):
        assert_exports(blend, tmp_path, ROWS, client)


@pytest.mark.parametrize("standardize", [True, False])
def test_cells_on_and_beside_every_threshold(standardize, tmp_path):
    run = trained("amount", model="trees", standardize=standardize, **SMALL)
    forks = {
        (node["column"], node["threshold"])
        for tree in run.model["trees"]
        for node in tree
        if "threshold" in node
    }
    steps = np.array([0, 1e-15, 1e-9, 1e-8, 3e-8, 6e-8, 1e-7, 1e-6])
    rows = [
        TABLE.head(30).join(pl.DataFrame({"at": edge * (1 + np.append(steps, -steps))}), how="cross")
        .with_columns(pl.col("at").alias(column))
        for column, edge in sorted(forks)
        if np.isfinite(edge)
    ]  # fmt: skip
    assert len(rows) > 10
    assert_exports(run, tmp_path, pl.concat(rows))


def test_a_shared_file_is_the_same_whatever_the_personal_models(tmp_path):
    run = evenfed.train(read(with_own_effects(), "amount"), model="trees", **SMALL)
    assert "nodes" in run._stored.personal.tables
    assert_exports(run, tmp_path, ROWS, "site 1")
    first = evenfed.export(run, tmp_path / "a.onnx").read_bytes()
    assert first == evenfed.export(changed(run, None), tmp_path / "b.onnx").read_bytes()
    assert b"site " not in first


@pytest.mark.parametrize("kept", [["age"], ["ward"]])
@pytest.mark.parametrize("options", [QUICK, SMALL | {"model": "trees"}])
def test_one_kind_of_column_and_any_number_of_rows(kept, options, tmp_path):
    run = evenfed.train(read(TABLE.select("site", "yes", *kept)), **options)
    assert_exports(run, tmp_path, ROWS)
    session, model = opened(tmp_path / "model.onnx"), onnx.load(tmp_path / "model.onnx")
    assert (model.ir_version, model.opset_import[0].version) == ((8, 15) if kept == ["age"] else (9, 20))
    for count in (0, 1):
        shapes = {name: found.shape for name, found in answers(session, TABLE.head(count)).items()}
        assert shapes == {"prediction": (count,), "probabilities": (count, 2)}


@pytest.mark.parametrize(
    ("labels", "options"),
    [((3, 10), SMALL | {"model": "trees"}), ((False, True), QUICK), ((0.5, 1.5), QUICK)],
)
def test_flat_arrays_and_the_types_of_their_classes(labels, options, tmp_path):
    X = TABLE.select("age", "dose", "noise").to_numpy()
    y = np.array(labels)[(TABLE["yes"] == "yes").to_numpy().astype(int)]
    data = evenfed.Federation.from_arrays(X, y, TABLE["site"].to_numpy(), task="classification")
    assert_exports(evenfed.train(data, **options), tmp_path, pl.DataFrame(X, ["x0", "x1", "x2"]), "site 0", X)
    assert metadata(opened(tmp_path / "model.onnx"))["classes"] == list(labels)


def test_images_are_one_input(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 3, 4))
    run = evenfed.train(evenfed.Federation.from_arrays(X, X[:, 1, 2] > 0, np.arange(200) % 2), **QUICK)
    (found,) = opened(evenfed.export(run, tmp_path / "a.onnx")).run(["probabilities"], {"x": X})
    np.testing.assert_allclose(found, run.predict_proba(X), atol=1e-5)


def test_a_private_run_clips_to_its_schema(tmp_path):
    schema = tmp_path / "schema.toml"
    schema.write_text(
        "[columns]\nage = {min = 40, max = 60}\ndose = {min = -1, max = 1}\n"
        'ward = {values = ["A", "b", "c", "NA"]}\nyes = {values = ["no", "yes"]}\n'
    )
    run = evenfed.train(TABLE, client="site", target="yes", epsilon=5, schema=schema, rounds=5, threads=1)
    assert run._stored.encoder.ranges
    assert_exports(run, tmp_path, ROWS)

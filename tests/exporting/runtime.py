"""Exported files as a consumer uses them: by what the session says of its inputs."""

import json

import numpy as np
import onnx
import onnxruntime
import polars as pl

import evenfed
from evenfed.exporting.graph import Graph


def opened(model):
    """A session for a file or a model that passes the checker."""
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def metadata(session):
    return {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


def answers(session, table):
    columns = {one["name"]: table[one["column"]] for one in metadata(session)["inputs"]}
    feed = {
        one.name: columns[one.name].cast(pl.Float64).to_numpy()[:, None]
        if one.type == "tensor(double)"
        else columns[one.name].cast(pl.String).fill_null("").to_numpy()[:, None]
        for one in session.get_inputs()
    }
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, feed), strict=True))


def assert_agrees(run, path, table, client=None, rows=None):
    """The file gives what `predict` does for that client, or with the shared model. Returns its outputs."""
    found, rows = answers(opened(path), table), table if rows is None else rows
    expected = run.predict(rows, client, shared=client is None)
    assert found["prediction"].dtype.kind == expected.dtype.kind.replace("U", "O")
    if run.classes is None:
        np.testing.assert_allclose(found["prediction"], expected, rtol=1e-5, atol=1e-5)
    else:
        assert found["prediction"].tolist() == expected.tolist()
    if run.classes is None or run.summary["model"] == "svm":
        assert list(found) == ["prediction"]
    else:
        expected = run.predict_proba(rows, client, shared=client is None)
        np.testing.assert_allclose(found["probabilities"], expected, rtol=0, atol=1e-5)
    return found


def assert_exports(run, folder, table, client=None, rows=None):
    path = evenfed.export(run, folder / "model.onnx", client=client, overwrite=True)
    return assert_agrees(run, path, table, client, rows)


def reader(build, dtype, shape):
    """A function of a list of text, from one that adds nodes to a graph."""
    graph = Graph({"cells"})
    graph.output("read", build(graph, graph.input("cells", object, [1], "")), dtype, shape)
    session = opened(graph.model("", {}))
    return lambda cells: session.run(None, {"cells": np.array(cells, object).reshape(-1, 1)})[0].ravel()

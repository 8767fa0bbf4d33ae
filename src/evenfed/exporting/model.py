"""The whole graph: raw columns, the encoding, a model's outputs, and what `predict` makes of them."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import ModelProto

from evenfed.data.encoder import Encoder
from evenfed.exporting.encoding import Encoded, Input, encode, inputs_of
from evenfed.exporting.graph import Graph
from evenfed.exporting.parameters import Parameters
from evenfed.exporting.trees import by_column, leaf_sums
from evenfed.labels import as_text

PREDICTION, PROBABILITIES = "prediction", "probabilities"


def onnx_model(
    name: str, encoder: Encoder, parameters: Parameters, metadata: Mapping[str, object]
) -> tuple[ModelProto, list[Input]]:
    """The model called `name`, and its inputs. Each entry of its metadata is JSON."""
    task = encoder.task
    outputs = [PREDICTION, *[PROBABILITIES] * task.loss(name).gives_probabilities]
    inputs = inputs_of(encoder, outputs)
    graph = Graph({one.name for one in inputs})
    exposures = [one for one in inputs if one.column.role == "exposure"]
    features = [one for one in inputs if one not in exposures]
    scores = _scores(graph, encoder, encode(graph, encoder, features), parameters)
    if task.classes:
        labels = _labels(task.classes)
        chosen = graph.op("Gather", labels, graph.op("ArgMax", scores, axis=1, keepdims=0))
        graph.output(PREDICTION, chosen, labels.dtype, ())
    else:
        shift, scale = task.units
        number = graph.op("Add", graph.op("Mul", scores, scale), shift)
        number = graph.op("Exp", number) if task.has_exposure else number
        for one in exposures:
            number = graph.op("Mul", number, graph.input(one.name, float, one.shape, one.about))
        graph.output(PREDICTION, graph.op("Squeeze", number, [1]), float, ())
    if PROBABILITIES in outputs:
        graph.output(PROBABILITIES, graph.op("Softmax", scores, axis=1), float, (task.outputs,))
    described = {
        "model": name,
        "target": next(iter(encoder.schema.names("target")), None),
        "classes": task.classes,
        "inputs": [
            {"name": one.name, "column": one.column.name, "role": one.column.role, "cells": one.about}
            for one in inputs
        ],
        "missing": encoder.schema.missing,
        **metadata,
    }
    entries = {key: json.dumps(value, ensure_ascii=False) for key, value in described.items()}
    return graph.model("It takes raw columns. Its metadata says how to give them.", entries), inputs


def _scores(graph: Graph, encoder: Encoder, encoded: Encoded, parameters: Parameters) -> str:
    op, terms = graph.op, []
    bias, numbers, marks, levels = np.split(
        parameters.weights, np.cumsum([1, len(encoder.mean), len(encoder.flagged)])
    )
    if encoded.numbers:
        terms.append(op("MatMul", encoded.numbers, numbers))
    if encoded.missing and encoder.flagged:
        flagged = op("Gather", graph.cast(encoded.missing, float), encoder.flagged, axis=1)
        terms.append(op("MatMul", flagged, marks))
    tables = by_column(encoder, levels)
    terms += [op("Gather", table, codes) for table, codes in zip(tables, encoded.codes, strict=True)]
    if parameters.bins and parameters.forests:
        sums = leaf_sums(graph, encoder, encoded, parameters.bins, parameters.forests)
        terms.append(op("MatMul", sums, parameters.mixing))
    return op("Sum", *terms, bias)


def _labels(classes: Sequence[object]) -> np.ndarray:
    """Numbers and booleans keep their type, where ONNX has it."""
    labels = np.array(classes)
    return labels if labels.dtype.kind in "biuf" else np.array(list(map(as_text, classes)), object)

"""A graph's inputs, and what the run's `Encoder` makes of them."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.data.schema import FEATURE_ROLES, Column
from evenfed.exporting.categories import category_codes
from evenfed.exporting.dates import date_days
from evenfed.exporting.graph import Graph

_ORDERS = {"dmy": " or 31/01/2024", "mdy": " or 01/31/2024"}


@dataclass(frozen=True)
class Input:
    """One input of the graph, and the column that it takes."""

    name: str
    column: Column
    shape: tuple[int, ...] = (1,)

    @property
    def about(self) -> str:
        """How its cells are given."""
        role, form = self.column.role, self.column.form
        if role == "number":
            unit = "" if not form else " as a fraction, 0.125 for 12.5%" if form == "%" else f" in {form}"
            return f"A number{unit}. NaN is missing."
        if role == "exposure":
            return "The exposure, a number above 0. With 1, the prediction is a rate."
        if role == "date":
            return f"Text such as 2024-01-31{_ORDERS.get(form, '')}, with any time. Empty text is missing."
        return "A category as text. Empty text, or a value that training never saw, is missing."


@dataclass(frozen=True)
class Encoded:
    """Values of a graph. A model without number columns has only codes."""

    numbers: str | None  # scaled, in float64, with the mean for a missing cell
    missing: str | None  # which of those were
    codes: list[str]  # for each category column: its level from 1, or 0


def inputs_of(encoder: Encoder, outputs: Collection[str]) -> list[Input]:
    """One for each column, by its name, unless an output has that. Rows such as images are one input."""
    shape = encoder.source_shape
    if encoder.schema.kind == "array" and len(shape) > 1:
        return [Input("x", Column("x", "number"), shape)]
    if encoder.schema.kind == "array":
        return [Input(f"x{place}", Column(f"x{place}", "number")) for place in range(math.prod(shape))]

    def free(name: str) -> str:
        return free(f"{name}_") if name in outputs or name in encoder.schema.features else name

    columns = [column for column in encoder.schema.columns if column.role in FEATURE_ROLES]
    columns += [column for column in encoder.schema.columns if column.role == "exposure"]
    return [Input(free(one.name) if one.name in outputs else one.name, one) for one in columns]


def encode(graph: Graph, encoder: Encoder, inputs: Sequence[Input]) -> Encoded:
    marks, levels = encoder.schema.missing, iter(encoder.categories)
    numbers, codes = [], []
    for one in inputs:
        role = one.column.role
        cells = graph.input(one.name, float if role == "number" else object, one.shape, one.about)
        if role == "category":
            codes.append(category_codes(graph, cells, next(levels), marks))
        elif role == "date":
            numbers.append(date_days(graph, cells, one.column, marks))
        else:
            flat = cells if one.shape == (1,) else graph.op("Flatten", cells)
            numbers.append(_without_marks(graph, flat, marks))
    if not numbers:
        return Encoded(None, None, codes)
    return Encoded(*_scaled(graph, encoder, graph.beside(numbers)), codes)


def _without_marks(graph: Graph, cells: str, marks: Sequence[str]) -> str:
    for mark in marks:
        with suppress(ValueError):  # a word is never among numbers
            cells = graph.op("Where", graph.op("Equal", cells, float(mark)), np.nan, cells)
    return cells


def _scaled(graph: Graph, encoder: Encoder, numbers: str) -> tuple[str, str]:
    """The encoder's steps in its own order and precision, so that a cell on a threshold stays on it."""
    op, missing = graph.op, graph.op("IsNaN", numbers)
    if encoder.bounds:
        low, high = encoder.bounds_array()
        is_wild = op("Or", op("LessOrEqual", numbers, low), op("GreaterOrEqual", numbers, high))
        missing = op("Or", missing, is_wild)
    if encoder.ranges:
        low, high = np.transpose(encoder.ranges).astype(float)
        numbers = op("Min", op("Max", numbers, low), high)
    mean, gain = np.array(encoder.mean, float), np.array(encoder.gain, float)
    numbers = op("Where", missing, mean, numbers)
    return op("Mul", op("Sub", numbers, mean), gain) if encoder.standardize else numbers, missing

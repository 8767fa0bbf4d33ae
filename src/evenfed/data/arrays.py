"""Inputs, a target and a split from arrays in memory."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from evenfed.data.keywords import as_records, schema_of
from evenfed.data.lazy import LazyRows, blocks
from evenfed.data.parts import TEST
from evenfed.data.schema import Features, Schema
from evenfed.data.text import word_features
from evenfed.errors import InputError, shown, some_names
from evenfed.labels import (
    as_array,
    as_column,
    as_numbers,
    as_text,
    distinct,
    one_type,
    positions,
    sorted_codes,
)
from evenfed.registry import TASKS

NO_EXPOSURE = "is no exposure, which must be above 0. Fix it, or leave the row out."
MOST_CLASSES = 100_000
_FEW_VALUES = 20


def read_inputs(X: Any) -> tuple[Schema, Features]:
    """Rows of numbers of any shape, a dict of such, or a piece of text for each row."""
    texts = as_texts(X)
    features = array_features(X) if texts is None else word_features(texts)
    if 0 in features.values.shape:
        raise InputError(f"X has shape {features.values.shape}, so there is nothing to learn from.")
    if features.values.dtype.names:
        return schema_of(features.values.dtype), features
    return Schema("array" if texts is None else "words"), features


class ArrayTarget:
    """A `TargetColumn` in memory. `classes` lists every label, where the user gave them."""

    def __init__(
        self, y: Any, rows: int, task: str | None, classes: Any = None, parts: Any = None, name: str = "y"
    ) -> None:
        self.task, self.classes, self.parts, self.name = task, classes, parts, name
        shape = (given := as_array(y, name)).shape
        self.is_shaped = len(shape) > 1 and shape[0] == rows and given.size > rows
        self._given, self._beside = given, None
        takes_two = task is not None and task in TASKS and TASKS[task].has_second_column()
        if takes_two and (given.dtype.names or (self.is_shaped and shape[1:] != (2,))):
            pair = (
                "a time, and an event as 0 or 1"
                if TASKS[str(task)].has_events
                else "a count and its exposure"
            )
            has = "named fields" if given.dtype.names else f"shape {shape}"
            raise InputError(f"{name} has {has}, and the task {task} takes two plain columns: {pair}.")
        if takes_two and self.is_shaped:
            self._beside = ArrayTarget(given[:, 1], rows, task, name=f"{name}[:, 1]")
            y, self.name, self.is_shaped = given[:, 0], f"{name}[:, 0]", False
        if self.is_shaped:
            return
        column = as_column(y, name, rows)
        if column.dtype.kind == "O" and not any(isinstance(cell, str | bytes) for cell in column):
            cells = [float(cell) if isinstance(cell, Decimal) else cell for cell in column]
            column = as_column(cells, name, rows)
        self.column = column
        if column.dtype.kind == "f":
            self.refuse(~np.isfinite(column), "")

    def holds_labels(self) -> bool:
        """Fractions are a quantity, and so are many whole numbers unless they look like numbered classes."""
        column = self.column if self.parts is None else self.column[self.parts != TEST]
        if self.classes is not None or column.dtype.kind not in "iuf" or not len(column):
            return True
        if column.dtype.kind == "f" and (column != np.round(column)).any():
            return False
        values = np.unique(column)
        numbered = values[0] >= 0 and values[-1] < 2 * len(values) and 2 * len(values) <= len(column)
        from_start = values[0] <= 1 or column.dtype.kind != "f"
        return bool(len(values) <= _FEW_VALUES or (numbered and from_start))

    def labels(self) -> tuple[tuple[Any, ...], np.ndarray]:
        self._refuse_shaped()
        (values, index), stated = distinct(self.column, self.name), self.classes
        if stated is None:
            if len(values) > MOST_CLASSES:
                raise InputError(
                    f"{self.name} has {len(values):,} classes, and the limit is {MOST_CLASSES:,}."
                )
            return sorted_codes(one_type(values), index)
        stated = stated if hasattr(stated, "shape") or not isinstance(stated, Iterable) else list(stated)
        labels = tuple(sorted(set(one_type(distinct(stated, "classes")[0]))))
        found = positions(map(as_text, values), map(as_text, labels))
        if (found < 0).any():
            strays = some_names(as_text(values[position]) for position in np.flatnonzero(found < 0))
            raise InputError(f"{self.name} has {strays}, which classes does not list.")
        return labels, found[index]

    def numbers(self) -> np.ndarray:
        self._refuse_shaped()
        if self.classes is not None:
            raise InputError(f"classes cannot be given for a {self.task}.")
        if self.column.dtype.kind not in "biuf":
            raise InputError(f"A {self.task} needs numbers, but {self.name} holds other values.")
        return self.column.astype(np.float64)

    def array(self) -> np.ndarray:
        if self.classes is not None:
            raise InputError(f"classes is for one label in each row, so leave it out for this {self.name}.")
        if self._given.dtype.kind not in "biuf":
            raise InputError(f"{self.name} must hold numbers, since a loss takes it as a tensor.")
        _refuse_infinite(self._given, self.name)
        return self._given

    def events(self) -> np.ndarray:
        if self._beside is None:
            raise InputError(
                f"The task {self.task} needs two columns in {self.name}: a time, and an event as 0 or 1."
            )
        events = self._beside.numbers()
        self._beside.refuse(~np.isin(events, (0, 1)), "is no event. Give 1 for the event, and 0 if censored.")
        return events

    def exposures(self) -> np.ndarray:
        if self._beside is None:
            return np.ones(len(self.column))
        self._beside.refuse((exposures := self._beside.numbers()) <= 0, NO_EXPOSURE)
        return exposures

    def _refuse_shaped(self) -> None:
        if self.is_shaped:
            raise InputError(
                f"{self.name} has shape {self._given.shape}, but a {self.task} has one value in each row. "
                "Leave out task, and pass loss= when you train."
            )

    def refuse(self, rows: np.ndarray, problem: str) -> None:
        if rows.any():
            row, advice = rows.argmax(), f", which {problem}" if problem else ". Leave such rows out."
            raise InputError(f"{self.name} is {self.column[row]} in row {row}{advice}")


def as_texts(X: Any) -> list[str] | None:
    """The rows of `X` if each is one piece of text."""
    if isinstance(X, LazyRows) or not (isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1):
        return None
    return list(X) if len(X) and all(isinstance(row, str) for row in X) else None


def array_features(X: Any) -> Features:
    """Numeric inputs of any shape, or a dict of such, as they are."""
    read = as_records if isinstance(X, Mapping) else as_numbers
    values = X if isinstance(X, LazyRows) else read(X, "X")
    if not values.shape:
        raise InputError(f"X must be an array with a row for each example, not {type(X).__name__}.")
    if isinstance(values, np.ndarray):
        _refuse_infinite(values, "X")
    return Features(values, np.empty((len(values), 0), np.int32))


def _refuse_infinite(values: np.ndarray, name: str) -> None:
    for key in values.dtype.names or ():
        _refuse_infinite(values[key], f"{name}[{shown(key)}]")
    for block in blocks(len(values), values.shape[1:]) if values.dtype.kind in "fc" else ():
        if np.isinf(values[block]).any():
            row, *cell = np.argwhere(np.isinf(values[block]))[0].tolist()
            raise InputError(f"{name}{[block.start + row, *cell]} is infinite. Use NaN for a missing value.")

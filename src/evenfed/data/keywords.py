"""Inputs that a module takes by keyword. A row is a NumPy record, so rows are picked as an array's are."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from evenfed.data.schema import Column, Schema
from evenfed.errors import InputError, shown, some_names
from evenfed.labels import as_array, as_numbers
from evenfed.packing import join_fields

TOKENISE = 'tokenizer(texts, padding=True, truncation=True, return_tensors="pt")'


def as_records(inputs: Mapping[Any, Any], name: str) -> np.ndarray:
    """A record for each row of some arrays of one length."""
    arrays = _arrays(inputs, name)
    first = next(iter(arrays))
    for key, values in arrays.items():
        if not values.ndim:
            raise InputError(f"{name}[{shown(key)}] is a single value. Give an array with one for each row.")
        if len(values) != len(arrays[first]):
            raise InputError(
                f"{name}[{shown(key)}] has {len(values):,} rows, but {name}[{shown(first)}] has "
                f"{len(arrays[first]):,}. Give every input the same rows."
            )
    return join_fields(arrays, (len(arrays[first]),))


def as_record(inputs: Mapping[Any, Any], name: str) -> np.ndarray:
    """The record of one row, as an array without axes."""
    return join_fields(_arrays(inputs, name), ())


def schema_of(records: np.dtype) -> Schema:
    return Schema("keywords", tuple(Column(key, "input") for key in records.names or ()))


def require(wanted: Iterable[str], given: Iterable[str], name: str) -> None:
    if lacking := sorted(set(wanted).difference(given)):
        raise InputError(f"{name} has no {some_names(lacking)}, which the module was trained on.")


def outline(row: np.dtype) -> str:
    """A record's fields for a message: `input_ids: int64 (32,), age: float32 ()`."""
    return ", ".join(f"{key}: {row[key].base} {row[key].shape}" for key in row.names or ())


def _arrays(inputs: Mapping[Any, Any], name: str) -> dict[str, np.ndarray]:
    if not inputs:
        raise InputError(f"{name} is a dict with no inputs, so there is nothing to learn from.")
    for key in inputs:
        if not isinstance(key, str) or not key:
            raise InputError(f"{name} has the key {key!r}, but inputs reach the module by keyword. Use text.")
    return {key: _numbers(inputs[key], f"{name}[{shown(key)}]") for key in sorted(inputs)}


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        array = as_array(values, name)
    except InputError as error:
        is_ragged = isinstance(values, list | tuple)
        raise InputError(f"{error}{f' Pad them, as in {TOKENISE}.' * is_ragged}") from error
    if array.dtype.kind in "OSU" and array.size and isinstance(array.flat[0], str | bytes):
        raise InputError(f"{name} holds text, and a module takes numbers. Leave it out, or pass {TOKENISE}.")
    array = as_numbers(array, name)
    if array.dtype.kind == "O":
        raise InputError(f"{name} must be an array or a tensor, not {type(values).__name__}.")
    return array

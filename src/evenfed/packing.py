"""Nested plain data to and from safetensors bytes, for checkpoints and messages. Nothing is pickled."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

Record = TypeVar("Record", bound=type)
MESSAGES: list[type] = []


def message(record: Record) -> Record:
    """Mark a dataclass as one that may be unpacked from a message or a checkpoint."""
    MESSAGES.append(record)
    return record


def pack(value: Any) -> bytes:
    """Serialise arrays, scalars, text, lists, tuples, dicts and dataclasses of those, bit for bit."""
    arrays: dict[str, np.ndarray] = {}

    def outline(item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.dtype.names and item.ndim == 1:
            return {"columns": {name: outline(item[name]) for name in item.dtype.names}}
        if isinstance(item, np.ndarray):
            if item.dtype.kind not in "biuf" or item.dtype.itemsize > 8:
                raise TypeError(f"an array of {item.dtype} cannot be stored")
            arrays[str(len(arrays))] = np.asarray(item, order="C")
            return {"array": str(len(arrays) - 1)}
        if isinstance(item, np.generic):  # its type decides how later sums round and overflow
            is_number = item.dtype.kind in "biuf"
            return {"scalar": item.item(), "type": item.dtype.name} if is_number else outline(item.item())
        if isinstance(item, dict):
            return {"dict": [[outline(key), outline(entry)] for key, entry in item.items()]}
        if isinstance(item, tuple):
            return {"tuple": [outline(entry) for entry in item]}
        if isinstance(item, list):
            return [outline(entry) for entry in item]
        if is_dataclass(item):
            parts = {field.name: outline(getattr(item, field.name)) for field in fields(item)}
            return {"record": type(item).__name__, "fields": parts}
        if item is None or isinstance(item, str | int | float):
            return item
        raise TypeError(f"a {type(item).__name__} cannot be stored")

    text = json.dumps(outline(value)).encode()
    return save({**arrays, "outline": np.frombuffer(text, np.uint8)})


def unpack(payload: bytes, records: Iterable[type] = ()) -> Any:
    """Undo `pack`. Only the dataclasses in `records` are built; anything else is a `ValueError`."""
    allowed = {record.__name__: record for record in records}

    def build(item: Any) -> Any:
        match item:
            case {"array": key}:
                return arrays[key].copy()
            case {"columns": dict(named)} if named:
                columns = {name: arrays[entry["array"]] for name, entry in named.items()}
                return join_fields(columns, next(iter(columns.values())).shape[:1])
            case {"scalar": int() | float() as number, "type": str(name)} if np.dtype(name).kind in "biuf":
                return np.dtype(name).type(number)
            case {"dict": pairs}:
                return {build(key): build(entry) for key, entry in pairs}
            case {"tuple": entries}:
                return tuple(build(entry) for entry in entries)
            case {"record": name, "fields": parts}:
                return allowed[name](**{key: build(entry) for key, entry in parts.items()})
            case list():
                return [build(entry) for entry in item]
        return item

    try:
        arrays = load(payload)
        return build(json.loads(arrays["outline"].tobytes()))
    except (SafetensorError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"not packed data ({error})") from error


def join_fields(arrays: Mapping[str, np.ndarray], rows: tuple[int, ...]) -> np.ndarray:
    """A structured array of shape `rows`, with a field for each of the arrays."""
    if any(one.shape[: len(rows)] != rows for one in arrays.values()):
        raise ValueError("the fields differ in length")
    joined = np.empty(rows, [(key, one.dtype.name, one.shape[len(rows) :]) for key, one in arrays.items()])
    for key, values in arrays.items():
        joined[key] = values
    return joined


def records_in(value: Any, kind: type) -> list[Any]:
    """The dataclasses of one kind within lists and other dataclasses, in order."""
    if isinstance(value, kind):
        return [value]
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    return [one for entry in value for one in records_in(entry, kind)] if isinstance(value, list) else []


def digests(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Of those attributes that are plain data."""
    found = {}
    for name, value in attributes.items():
        with suppress(TypeError, RecursionError):
            found[name] = digest(value)
    return found


def digest(value: Any) -> str:
    """A short name that differs between values."""
    return sha256(pack(value)).hexdigest()[:16]

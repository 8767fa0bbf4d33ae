"""Arrays, clients' names and class labels, from values of any type."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.errors import InputError


def as_array(values: Any, name: str) -> np.ndarray:
    """A NumPy view of an array, list, tensor or series."""
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if str(values.dtype).endswith("bfloat16") else values
    try:
        array = np.asarray(values)
        is_nested = array.dtype.kind == "O" and array.ndim == 1 and len(array)  # as a column of lists is
        return np.array(list(array)) if is_nested and isinstance(array[0], list | np.ndarray) else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array whose rows all have one shape.") from error


def as_numbers(X: Any, name: str) -> np.ndarray:
    """`X` as a numeric array, in its own type where it has one."""
    values = as_array(X, name)
    if values.dtype.kind in "biufc" or (values.ndim == 0 and values.dtype.kind == "O"):
        return values
    try:
        if values.dtype.kind == "O":
            values = np.where(np.vectorize(is_missing, [bool])(values), np.nan, values)
        return values.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{name} holds values that are not numbers. Read a table with categories with evenfed.read."
        ) from error


def as_column(values: Any, name: str, rows: int | None = None) -> np.ndarray:
    """One value for each row, as a flat array."""
    column = as_array(values, name)
    if column.dtype.kind == "U" and isinstance(values, list | tuple):
        column = np.array(values, object)  # or a NaN among text would turn into "nan"
    if column.ndim > 1 and column.size == len(column):
        column = column.reshape(-1)
    if column.ndim != 1 or (rows is not None and len(column) != rows):
        wanted = "must be a flat list" if rows is None else f"needs one value for each of the {rows:,} rows"
        raise InputError(f"{name} has shape {column.shape}, but {wanted}.")
    return column


def as_text(value: Any) -> str:
    """How a name or label is written, so that 7, 7.0 and "7" are the same."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN or one of pandas' missing values."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def folded(text: str) -> str:
    """What spellings of one column name or category have in common."""
    return " ".join(text.split()).casefold()


def class_key(label: Any, kind: str) -> str:
    """What identifies a class across files. Only a table's labels may differ in case and spacing."""
    return folded(as_text(label)) if kind == "table" else as_text(label)


def distinct(cells: Any, name: str, rows: int | None = None) -> tuple[list[Any], NDArray[np.int32]]:
    """A column's distinct values as plain Python values, and each row's index into them."""
    column = as_column(cells, name, rows)
    index: np.ndarray
    if column.dtype.kind == "O":
        seen: dict[Any, int] = {}
        try:
            index = np.fromiter((seen.setdefault(cell, len(seen)) for cell in column), np.int32, len(column))
        except TypeError as error:
            raise InputError(f"{name} must hold one number or text for each row.") from error
        values = [value.item() if isinstance(value, np.generic) else value for value in seen]
    else:
        found, index = np.unique(column, return_inverse=True)
        values = (found.astype(str) if found.dtype.kind in "Mm" else found).tolist()
    for position, value in enumerate(values):
        if is_missing(value):
            raise InputError(f"{name} is missing in row {np.argmax(index == position)}. Leave such rows out.")
    return values, index.astype(np.int32, copy=False)


def sorted_codes(values: list[Any], index: NDArray[np.int32]) -> tuple[tuple[Any, ...], NDArray[np.int32]]:
    """`values` sorted and without repeats, and `index` renumbered to match."""
    ordered = tuple(sorted(set(values)))
    return ordered, positions(values, ordered)[index]


def positions(values: Iterable[Any], table: Iterable[Any], absent: int = -1) -> NDArray[np.int32]:
    """Where each of `values` stands in `table`."""
    where = {value: position for position, value in enumerate(table)}
    return np.array([where.get(value, absent) for value in values], np.int32)


def read_clients(clients: Any, rows: int | None = None) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """The clients' sorted names, and each row's index into them."""
    if isinstance(clients, list | tuple) and clients and isinstance(clients[0], tuple):
        clients = ["/".join(map(as_text, client)) for client in clients]
    values, index = distinct(clients, "clients", rows)
    return sorted_codes([as_text(value) for value in values], index)


def one_type(labels: list[Any]) -> list[Any]:
    """Class labels that can be sorted and saved: all numbers, or else all text."""
    numeric = all(isinstance(label, int | float) for label in labels)
    return labels if numeric else [as_text(label) for label in labels]


def plain_name(name: str) -> str:
    """A column's name without letter case, spaces or underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())

"""Rows to predict for, from any source, read as the training rows were."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evenfed.data.arrays import array_features, as_texts
from evenfed.data.federation import Federation
from evenfed.data.keywords import require
from evenfed.data.lazy import with_fields
from evenfed.data.leaf import leaf_path, load_users, stacked_rows
from evenfed.data.schema import NUMBER_ROLES, Features, Schema
from evenfed.data.sets import TABLES, built_in_name, load_frame, load_set
from evenfed.data.sums import aligned
from evenfed.data.text import MOST_CHARACTERS, character_features, word_features
from evenfed.errors import InputError, some_names
from evenfed.labels import as_array, as_text, folded, is_missing
from evenfed.options.data import FileOptions

if TYPE_CHECKING:
    import polars as pl

    from evenfed.data.tables import Table

_KINDS = {
    "table": "a table",
    "array": "arrays of numbers",
    "keywords": "a dict of inputs",
    "characters": "characters",
    "words": "words",
}


@dataclass(frozen=True, eq=False)
class Rows:
    """Features in the source's order, with each row's client and the table, where the source has those."""

    features: Features
    clients: "pl.Series | None" = None
    table: "Table | None" = None
    exposures: np.ndarray | None = None  # of a count; without them, each is 1

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"Row {row}" if self.table is None else self.table.place(row)


def load_new_rows(
    source: Any, schema: Schema, options: FileOptions, *, seed: int = 0, data_dir: Path | None = None
) -> Rows:
    """Read a table, array, list of text, LEAF JSON, federation or built-in set, which `seed` generates."""
    if source is None:
        raise InputError("There are no rows to predict for. Give a table, an array or a list of text.")
    if name := built_in_name(source, data_dir):
        source = load_frame(name, data_dir)[0] if name in TABLES else load_set(name, data_dir, seed)
    if isinstance(source, Federation):
        return _federation_rows(source, schema)
    if path := leaf_path(source):
        users, _ = load_users(path)
        inputs, owners = stacked_rows(users)
        return Rows(_features(inputs, schema, options), _names([user.name for user in users], owners))
    is_file = isinstance(source, str | os.PathLike)
    is_records = isinstance(source, list) and bool(source) and isinstance(source[0], dict)
    if schema.kind == "table" and (is_records or isinstance(source, Mapping)):
        source = _frame(source)
    if schema.kind == "table" and (is_file or hasattr(source, "columns")):
        from evenfed.data.tables import read_new_rows

        return Rows(*read_new_rows(source, schema, options))
    if schema.names("exposure"):
        name = some_names(schema.names("exposure"))
        raise InputError(f"The model needs each row's exposure too. Give a table with the column {name}.")
    if schema.kind == "keywords":
        return _keyword_rows(source, schema)
    if isinstance(source, Mapping):
        return _federation_rows(Federation.from_datasets(source), schema)
    if is_file or (hasattr(source, "columns") and (schema.kind != "array" or "client" in source.columns)):
        return _unnamed_table_rows(source, schema, options)
    return Rows(_features(source, schema, options))


def _keyword_rows(source: Any, schema: Schema) -> Rows:
    """As with a table's columns, inputs that the module was not trained on are left out."""
    names = schema.names("input")
    if not isinstance(source, Mapping):
        raise InputError(f"The module was trained on a dict of {some_names(names)}. Give it such a dict.")
    if source and all(map(_holds_items, source.values())) and source.keys().isdisjoint(names):
        return _federation_rows(Federation.from_datasets(source), schema)
    require(names, source, "X")
    return Rows(array_features({name: source[name] for name in names}))


def _holds_items(rows: Any) -> bool:
    """Whether this is a client's data set, and no array of an input."""
    first = rows[0] if hasattr(rows, "__len__") and hasattr(rows, "__getitem__") and len(rows) else None
    return isinstance(first[0] if isinstance(first, tuple | list) and first else first, Mapping)


def _frame(source: Any) -> "pl.DataFrame":
    import polars as pl

    try:
        return pl.DataFrame(source, strict=False, infer_schema_length=None)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(
            "Give a dict of columns of one length, or a list of one dict for each row."
        ) from error


def _names(names: Sequence[str], owners: np.ndarray) -> "pl.Series":
    import polars as pl

    return pl.Series("client", names, pl.String).gather(owners)


def _federation_rows(federation: Federation, schema: Schema) -> Rows:
    own = federation.schema
    if own.kind != schema.kind:
        raise InputError(
            f"{federation.source} holds {_KINDS[own.kind]}, but the model takes {_KINDS[schema.kind]}."
        )
    for roles in (NUMBER_ROLES, ("category",)):
        present = set(map(folded, own.names(*roles)))
        if lacking := [name for name in schema.names(*roles) if folded(name) not in present]:
            raise InputError(f"{federation.source} has no {roles[0]} column {some_names(lacking)}.")
    features = aligned(federation.features, own, schema)
    if names := schema.names("input"):
        require(names, own.names("input"), federation.source)
        features = replace(features, values=with_fields(features.values, names))
    if schema.names("exposure") and not own.names("exposure"):
        raise InputError(f"{federation.source} was read without its exposure. Pass exposure to evenfed.read.")
    exposures = federation.target[:, 1] if federation.learning_task.has_exposure else None
    return Rows(features, _names(federation.clients, federation.owners), None, exposures)


def _unnamed_table_rows(source: Any, schema: Schema, options: FileOptions) -> Rows:
    """A table for a model whose inputs have no names: its columns in order, but for one called "client"."""
    from evenfed.data.tables import load_table

    table = load_table(source, options)
    client = table.find("client")
    columns = [column for column in table.columns if column != client]
    if not columns:
        raise InputError(f"{table.name} has no columns of inputs.")
    if schema.kind == "array":
        inputs: Any = np.column_stack([table.numbers(column) for column in columns])
    elif text := table.find("text") or (len(columns) == 1 and columns[0]):
        inputs = table.text(text).fill_null("").to_list()
    else:
        raise InputError(f'{table.name}: the model takes text, so name the column that holds it "text".')
    return Rows(_features(inputs, schema, options), table.text(client) if client else None, table)


def _features(X: Any, schema: Schema, options: FileOptions) -> Features:
    if schema.kind == "table":
        return _table_features(X, schema, options)
    texts = as_texts(X)
    if schema.kind == "keywords" or (texts is None) != (schema.kind == "array"):
        wanted = {"array": "an array", "keywords": "such a dict"}.get(schema.kind, "a list of text")
        raise InputError(f"The model was trained on {_KINDS[schema.kind]}. Give it {wanted}.")
    if texts is None:
        return array_features(X)
    if schema.kind == "words":
        return word_features(texts)
    return character_features(texts, min(max(1, *map(len, texts)), MOST_CHARACTERS))


def _table_features(X: Any, schema: Schema, options: FileOptions) -> Features:
    """An array whose columns are the table's feature columns, in order."""
    names = schema.features
    cells = np.array(X, object) if isinstance(X, list | tuple) else as_array(X, "X")
    if cells.shape[1:] != (len(names),):
        raise InputError(
            f"The model takes rows of shape {(len(names),)}, which are {some_names(names, 12)}, "
            f"but these have shape {cells.shape[1:]}."
        )
    if cells.dtype.kind in "biuf" and not (schema.names("category") or schema.missing):
        return array_features(cells)
    import polars as pl

    numeric = set(schema.names("number")) if cells.dtype.kind in "iuf" else set()
    frame = pl.DataFrame(
        pl.Series(name, column, nan_to_null=True)
        if name in numeric
        else pl.Series(name, [None if is_missing(cell) else as_text(cell) for cell in column], pl.String)
        for name, column in zip(names, cells.T, strict=True)
    )
    return load_new_rows(frame, schema, options).features

"""New rows with their target, read the way a training table was."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenfed.data.checks.cells import new_cell_warnings
from evenfed.data.checks.targets import target_warnings
from evenfed.data.checks.unseen import unseen_categories
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.new_rows import load_new_rows
from evenfed.data.schema import Schema
from evenfed.data.tables.labels import Labels, label_keys, read_clients
from evenfed.data.tables.new_rows import own_names
from evenfed.data.tables.numbers import read_numbers
from evenfed.data.tables.reading import read_groups
from evenfed.data.tables.table import Table
from evenfed.data.tables.targets import TableTarget
from evenfed.errors import InputError, counted, did_you_mean, shown, some_names
from evenfed.labels import as_text, folded
from evenfed.options.adapt import AdaptOptions
from evenfed.options.data import FileOptions
from evenfed.tasks.task import Task


def read_labelled(source: Any, encoder: Encoder, reading: FileOptions, options: AdaptOptions) -> Federation:
    """The rows that have a client and a target, under the schema and the task of a trained model."""
    schema = encoder.schema
    rows = load_new_rows(source, schema, reading, data_dir=options.data_dir)
    if (table := rows.table) is None:
        raise InputError("These rows have no target. Give a table that has the target's column too.")
    own, (name,) = own_names(table, schema), schema.names("target")
    if name not in own:
        advice = did_you_mean(name, set(table.columns) - set(own.values())) or f" {table.listing()}"
        raise InputError(f"{table.name} has no column {shown(name)}, which is the run's target.{advice}")
    client = next((own[one] for one in schema.names("client") if one in own), table.stem_column)
    everyone = _clients(table, client, options.name, source)
    cells = replace(table.blanking(schema.missing, but=[client]), is_part=True)
    target = TableTarget(cells, own[name], True, table.every_row(), everyone.codes >= 0)
    target.beside = rows.exposures
    values = _target(target, encoder.task)
    if not target.known.any():
        raise InputError(
            f"No row of {table.name} has a client and a value in {shown(own[name])}. Fill it in."
        )
    if (lacking := ~target.known).any():
        what = "client or target" if (everyone.codes < 0).any() else "target"
        first = table.place(int(lacking.argmax()))
        table.warn(f"Left out {counted(lacking.sum(), 'row')} with no {what} (first at {first}).")
    group = table.require(options.group, "--group") if options.group else None
    for trained in () if group else schema.names("group"):
        if (group := own.get(trained)) is None:
            table.warn(
                f"The run kept rows of one {shown(trained)} together, and {table.name} has no such column. "
                "If several rows are of one person, the gain is flattered: name that column with --group."
            )
    clients, kept = everyone.only(target.known), np.flatnonzero(target.known)
    features = replace(rows.features, values=rows.features.values[kept], codes=rows.features.codes[kept])
    present = tuple(one for one in schema.columns if one.name in own or (one.role == "client" and client))
    found = Federation(
        clients=tuple(clients.names.to_list()),
        owners=clients.codes,
        features=features,
        target=values,
        learning_task=encoder.task,
        schema=replace(schema, columns=present),
        source=table.name,
        groups=read_groups(cells, group)[kept] if group else None,
        warnings=(
            *table.warnings,
            *unseen_categories(features, schema, encoder.categories),
            *new_cell_warnings(rows.features, encoder, rows.place),
        ),
        lines=table.line_numbers()[kept],
        files=table.file_labels(),
        file_of_row=None if table.file_of_row is None else table.file_of_row[kept],
    )
    # As of arrays, whose remedies name no flag of training. The classes are the run's, so they need no check.
    bare = replace(found, schema=Schema("array"), classes_stated=bool(found.classes))
    return replace(found, warnings=(*found.warnings, *target_warnings(bare, np.arange(len(kept)))))


def _clients(table: Table, column: str | None, name: str | None, source: Any) -> Labels:
    if column is not None and name is None:
        return read_clients(table, column, table.every_row())
    if column is not None and column != table.stem_column:
        raise InputError(f"{table.subject(column)} names the clients, so --name cannot. Leave it out.")
    stem = Path(source).name.partition(".")[0] if isinstance(source, str | Path) else ""
    return Labels(pl.Series([(name or stem).strip() or "new client"]), np.zeros(len(table), np.int32))


def _target(column: TableTarget, task: Task) -> np.ndarray:
    """The known rows' numbers, or their indexes into the classes of `task`."""
    try:
        own, values = type(task).read(column)
    except InputError:
        if not task.classes:  # the same refusal, without the flags of training as a remedy
            read_numbers(column.table, column.column, column.fit_rows, "Fix the cell, or leave it empty.")
        raise
    if not (task.classes and own.classes):
        return values
    trained, given = ([as_text(label) for label in labels] for labels in (task.classes, own.classes))
    exact = {folded(label): place for place, label in enumerate(trained)}
    loose = {key: place for place, key in enumerate(label_keys(pl.Series(trained)))}
    keys = zip(map(folded, given), label_keys(pl.Series(given)), strict=True)
    values = np.array([exact.get(typed, loose.get(key, -1)) for typed, key in keys], np.int32)[values]
    unseen = np.zeros(len(column.known), bool)
    unseen[column.known] = values < 0
    if unseen.any():
        problem = f"is not a class of the run, which has {some_names(trained, 12)}. Correct it, or empty it."
        raise column.table.refusal(column.column, unseen, problem)
    return values

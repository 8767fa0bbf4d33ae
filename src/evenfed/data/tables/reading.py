"""A table as a federation."""

from typing import Any

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.parts import TEST, TRAIN
from evenfed.data.schema import Column, Role, Schema
from evenfed.data.tables.cells import Mask, shown
from evenfed.data.tables.column_checks import ColumnChecks
from evenfed.data.tables.features import FeatureReader, stack_features
from evenfed.data.tables.folder import STEM
from evenfed.data.tables.labels import Labels, read_clients
from evenfed.data.tables.loading import load_table
from evenfed.data.tables.roles import NO_PART, given_roles, read_groups, read_parts
from evenfed.data.tables.table import Table
from evenfed.data.tables.targets import TableTarget, warn_of_odd_classes
from evenfed.errors import InputError, counted, some_names
from evenfed.options.data import DataOptions
from evenfed.tasks.task import read_target, usual_task

_ID_ADVICE = (
    "few rows share a value. Pass --drop for an id, or --group to keep one person's rows "
    "on one side of the split"
)


def read_table(source: Any, options: DataOptions) -> Federation:
    """The federation in a file, a folder of files or a data frame.

    Rows that a split column marks as test rows decide nothing about how the others are read.
    """
    expected = [
        name for name in (options.client, options.target, options.split_column, options.group) if name
    ]
    table = source if isinstance(source, Table) else load_table(source, options, expected)
    roles = given_roles(table, options)
    named = {role: column for column, role in roles.items()}
    table = table.blanking(options.missing, but=[named["client"], named.get("split")])
    parts = read_parts(table, named["split"]) if "split" in named else None
    fit_rows = table.every_row() if parts is None else parts != TEST

    everyone = read_clients(table, named["client"], fit_rows)
    has_client = everyone.codes >= 0
    _check_filled_down(table, named["client"], everyone)
    as_classes = named["target"] in map(table.find, options.categorical)
    stated = options.task or (usual_task(has_labels=True).name if as_classes else None)
    target = TableTarget(table, named["target"], bool(stated), fit_rows & has_client, has_client)
    task, values = read_target(target, stated)
    clients = everyone.only(target.known)
    _count_left_out(table, named, everyone, clients, target.known)
    table, fit_rows = table.only(target.known), fit_rows[target.known]
    if parts is not None:
        parts = parts[target.known]
        _check_parts(table, named["split"], parts)

    warn_of_odd_classes(table, named["target"], task.classes or (), values, fit_rows)
    reader = FeatureReader(table, fit_rows, ColumnChecks(values, target.is_labels, fit_rows))
    notes = {"client": counted(len(clients.names), "client"), "target": task.note}
    columns = tuple(
        Column(
            column, roles[column], notes.get(roles[column], ""), STEM if column == table.stem_column else ""
        )
        if roles.get(column, "category") != "category"
        else reader.read(column, categorical=column in roles)
        for column in table.columns
    )
    _check_features(reader)
    groups = read_groups(table, named["group"]) if "group" in named else None
    name, warnings, height = table.name, tuple(table.warnings), len(table)
    numbers, categories = reader.numbers, reader.categories
    del table, reader, target  # a text file's cells take more room than their numbers
    return Federation(
        clients=tuple(clients.names.to_list()),
        owners=clients.codes,
        features=stack_features(numbers, categories, height),
        target=values,
        learning_task=task,
        schema=Schema("table", columns, options.missing),
        source=name,
        parts=parts,
        groups=groups,
        split=options.split,
        warnings=warnings,
    )


def _check_filled_down(table: Table, column: str, clients: Labels) -> None:
    named = np.count_nonzero(clients.codes >= 0)
    if 1 < named == len(clients.names) < len(table) / 2:
        raise table.refusal(
            column,
            clients.codes < 0,
            "names no client, and each client is named only once. "
            "If cells were merged, unmerge them and fill each name down.",
        )


def _count_left_out(
    table: Table, named: dict[Role, str], everyone: Labels, clients: Labels, kept: Mask
) -> None:
    has_client = everyone.codes >= 0
    lacking: dict[Role, Mask] = {"client": ~has_client, "target": has_client & ~kept}
    for role, rows in lacking.items():
        if not kept.any() and rows.any() and (role == "target" or rows.all()):
            raise InputError(
                f"No row of {table.name} has a {role} in column {shown(named[role])}. Check --{role}."
            )
        if rows.any():
            marks = table.text(named[role]).filter(rows).drop_nulls().unique(maintain_order=True).to_list()
            table.warn(
                f"Left out {counted(rows.sum(), 'row')} with no {role} in column {shown(named[role])} "
                f"(first at {table.place(int(rows.argmax()))})."
                + (f" Read as missing: {some_names(marks)}. If that is a class, rename it." if marks else "")
            )
    if len(clients.names) < len(everyone.names):
        lost = everyone.names.filter(~everyone.names.is_in(clients.names.implode()))
        table.warn(f"Left out {counted(len(lost), 'client')} with no target in any row: {some_names(lost)}.")


def _check_parts(table: Table, column: str, parts: np.ndarray) -> None:
    if (unknown := parts == NO_PART).any():
        raise table.refusal(column, unknown, "is not train, validation or test. Put one of those there.")
    if not (parts == TRAIN).any():
        raise InputError(f'{table.subject(column)} marks no row as "train". Mark some.')


def _check_features(reader: FeatureReader) -> None:
    table = reader.table
    if not reader.numbers and not reader.categories:
        reasons = "".join(f" {warning}" for warning in table.warnings if warning.startswith("Column"))
        raise InputError(
            f"{table.name} has no column left to learn from. Add one, or drop fewer. "
            f"{table.listing()}{reasons}"
        )
    for columns, one, many in (
        (reader.empty, "is empty, and was left out", "are empty, and were left out"),
        (
            reader.constant,
            "is constant, and tells the model nothing",
            "are constant, and tell the model nothing",
        ),
        (reader.ids, f"looks like an id: {_ID_ADVICE}", f"look like ids: {_ID_ADVICE}"),
    ):
        if columns:
            names = some_names(columns, 10)
            table.warn(f"Column {names} {one}." if len(columns) == 1 else f"Columns {names} {many}.")

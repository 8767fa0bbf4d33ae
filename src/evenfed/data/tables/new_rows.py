"""Rows to predict, read the way a training table was, however they were saved."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.schema import NUMBER_ROLES, Column, Features, Schema
from evenfed.data.tables.cells import NOT_AVAILABLE, Distinct
from evenfed.data.tables.dates import DateParser, compact_dates, serial_dates, typed_dates
from evenfed.data.tables.events import read_exposures
from evenfed.data.tables.features import stack_features, typical_size
from evenfed.data.tables.folder import STEM
from evenfed.data.tables.labels import read_levels
from evenfed.data.tables.loading import load_every_row, without_empty_rows
from evenfed.data.tables.numbers import NumberParser, plain_numbers, read_numbers
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, did_you_mean, shown, some_names
from evenfed.options.data import FileOptions

_REMEDY = "Fix the cell, or leave it empty."


def read_new_rows(
    source: Any, schema: Schema, options: FileOptions
) -> tuple[Features, pl.Series | None, Table, NDArray[np.float64] | None]:
    """The features in the order and roles of `schema`, any clients, the table, and any exposures."""
    features = schema.features
    table = load_every_row(
        source, options, [*features, *schema.names("client", "target", "exposure")], schema
    )
    own = own_names(table, schema)
    if lacking := [name for name in features if name not in own]:
        advice = did_you_mean(lacking[0], set(table.columns) - set(own.values())) or f" {table.listing()}"
        raise InputError(
            f"{table.name} has no column {some_names(lacking)}, which the model was trained on.{advice}"
        )
    # In a file of features alone, a row of empty cells is a row whose features are all missing.
    if len(table.columns) > len(features):
        table = without_empty_rows(table)
    client = next((own[name] for name in schema.names("client") if name in own), table.stem_column)
    as_written, table = table, table.blanking(schema.missing, but=[client])
    numbers = [
        (_numbers if column.role == "number" else _dates)(table, own[column.name], column)
        for column in schema.columns
        if column.role in NUMBER_ROLES
    ]
    # An older run may have "#NULL!" as a category. To any other it is an unseen one, and so missing.
    categories = [
        read_levels(table, own[name], Distinct.of(table.read(own[name])), table.every_row(), NOT_AVAILABLE)
        for name in schema.names("category")
    ]
    clients = None if client is None else table.text(client).str.normalize("NFC")
    return (
        stack_features(numbers, categories, len(table)),
        clients,
        as_written,
        _exposures(table, own, schema),
    )


def _exposures(table: Table, own: dict[str, str], schema: Schema) -> NDArray[np.float64] | None:
    for name in schema.names("exposure"):
        if name not in own:
            raise InputError(
                f"{table.name} has no column {shown(name)}, which is the model's exposure. "
                "Add it; with 1 in every row, the predictions are rates."
            )
        exposures = read_exposures(table, own[name])
        if np.isnan(exposures).any():
            raise table.refusal(own[name], np.isnan(exposures), "is no exposure. Fill it in.")
        return exposures
    return None


def own_names(table: Table, schema: Schema) -> dict[str, str]:
    """The table's name for each of the schema's columns that it has. Without a header, positions tell."""
    features = schema.features
    trained_headerless = all(name.startswith("column_") for name in (*features, *schema.names("target")))
    by_name = {column.name: found for column in schema.columns if (found := table.find(column.name))}
    if not table.headerless and (not trained_headerless or by_name.keys() >= set(features)):
        return by_name
    present = [column for column in table.columns if column != table.stem_column]
    outcome = "target", "event"
    omissions: tuple[tuple[str, ...], ...] = ((), outcome, ("client",), ("client", *outcome))
    in_file = [column for column in schema.columns if column.form != STEM]
    choices = [[column.name for column in in_file if column.role not in roles] for roles in omissions]
    for choice in (*choices, list(features)):
        if len(choice) == len(present):
            if choice != choices[0]:
                absent = some_names(name for name in choices[0] if name not in choice)
                table.warn(
                    f"{table.name} was taken to hold the training columns in their order, without {absent}."
                )
            return dict(zip(choice, present, strict=True))
    if not table.headerless:
        return by_name
    raise InputError(
        f"{table.name} has no header and {len(present)} columns, but the model was trained on "
        f"{len(in_file)}: {some_names(choices[0], 30)}. Add a header, or keep those columns in that order."
    )


def _numbers(table: Table, own: str, column: Column) -> NDArray[np.float64]:
    if table.read(own).dtype == pl.Boolean:
        return table.read(own).cast(pl.Float64).to_numpy()
    numbers = read_numbers(table, own, table.every_row(), _REMEDY)
    units = {numbers.form, column.form}
    if "" not in units and len(units) > 1:
        trained = f"but the model was trained on {column.form}"
        raise InputError(f"{table.subject(own)} is in {numbers.form}, {trained}. Convert it.")
    if units != {"", "%"} or not column.typical:
        if numbers.form not in ("", column.form):
            table.warn(
                f"Column {shown(own)} is in {numbers.form}, which was taken to be the unit of training."
            )
        return numbers.values
    # Without its sign, 12.5% is written as 0.125 or as 12.5. The size of the training values tells which.
    scale = 100 if numbers.form else 0.01
    size = typical_size(numbers.values)
    if not size or abs(np.log(size * scale / column.typical)) >= abs(np.log(size / column.typical)):
        return numbers.values
    reading = "12.5% was read as 12.5" if numbers.form else "12.5 was read as 12.5%"
    table.warn(f"In column {shown(own)}, a cell such as {reading}, to match the training values.")
    return numbers.values * 100 if numbers.form else numbers.values / 100


def _dates(table: Table, own: str, column: Column) -> NDArray[np.float64]:
    cells = table.read(own)
    if typed := typed_dates(cells):
        return typed.values
    distinct, rows = Distinct.of(cells), table.every_row()
    date_parser = DateParser(distinct, rows, table.options.date_order)
    if date_parser.invalid.any() and not (number_parser := NumberParser(distinct, rows)).invalid.any():
        numbers = (plain_numbers(table, own, cells) or number_parser.read(table, own, _REMEDY)).values
        compact = compact_dates(numbers)
        days = np.fmin(compact, serial_dates(numbers))
        if (np.isnan(days) == np.isnan(numbers)).all():
            if np.isnan(compact).all():
                table.warn(
                    f"Numbers in column {shown(own)} were read as a spreadsheet's dates: 45292 is 2024-01-01."
                )
            return days
    return date_parser.read(table, own, _REMEDY, usual=column.form).values

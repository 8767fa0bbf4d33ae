"""The column beside a target: whether a time ends in the event, or a count's exposure."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.arrays import NO_EXPOSURE
from evenfed.data.tables.labels import label_keys
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, shown, some_names
from evenfed.labels import as_text

_PLAIN = dict.fromkeys(("1", "yes", "y", "true"), "1") | dict.fromkeys(("0", "no", "n", "false"), "0")
_CENSORED = re.compile("cens|alive|surviv(ed|or)", re.IGNORECASE)


def read_exposures(table: Table, column: str) -> NDArray[np.float64]:
    """NaN where a cell is missing."""
    exposures = table.numbers(column)
    if (exposures <= 0).any():
        raise table.refusal(column, exposures <= 0, NO_EXPOSURE)
    return exposures


def read_events(table: Table, column: str, positive: object) -> NDArray[np.float64]:
    """1 for the event, 0 for a censored time, and NaN where a cell is missing."""
    cells = table.labels(column)
    if cells.is_null().all():
        raise InputError(f"{table.subject(column)} is empty. Check --event.")
    keys = _keys(cells)
    counts = keys.drop_nulls().value_counts(name="rows").sort(["rows", "key"], descending=[True, False])
    held, written = counts["key"].to_list(), some_names(map(as_text, cells.drop_nulls().unique().sort()))
    if len(held) > 2:
        usual = ["0", "1"] if {"0", "1"} <= {*held} else held[:2]
        raise table.refusal(
            column,
            (~keys.is_in(usual)).fill_null(False).to_numpy(),
            f"is a third value, where a time either ends in the event or is censored. The column has "
            f"{written}. Fix the cell, or name it in --missing. Write a competing event as censored.",
        )
    if positive is None and not {*held} <= {"0", "1"}:
        raise InputError(
            f"{table.subject(column)} has {written}, and it is not plain which marks the event. "
            "Name that value with --positive."
        )
    event = "1" if positive is None else _keys(pl.Series([as_text(positive)]))[0]
    if positive is not None and event not in held and not (table.is_part and len(held) == 1):
        raise InputError(
            f"{table.subject(column)} has {written}, and not {shown(positive)}. Check --positive."
        )
    if held == [event] and keys.has_nulls():
        table.warn(
            f"Column {shown(column)} has only {written} and empty cells, so no time counts as censored. "
            "If an empty cell means censored, fill it in: else survival comes out too short."
        )
    if positive is None and _CENSORED.search(column):
        table.warn(
            f"In column {shown(column)}, 1 or yes was taken to mark the event. If it marks a censored time, "
            "pass --positive 0; if not, --positive 1 ends this warning."
        )
    return (keys == event).cast(pl.Float64).to_numpy()


def _keys(cells: pl.Series) -> pl.Series:
    distinct = cells.drop_nulls().unique()
    return cells.replace_strict(distinct, label_keys(distinct).replace(_PLAIN), default=None).alias("key")

"""Single cells far from the rest of their column, and texts that are too long."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from evenfed.data.bounds import Bounds, wild_cells
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.schema import Features, Schema
from evenfed.data.sums import own_bounds, training_bounds
from evenfed.data.text import cut_warnings
from evenfed.errors import counted

_MOST_WARNINGS = 10
_EPOCH, _LAST_DAY = np.datetime64("1970-01-01"), 3e6


def cell_warnings(federation: Federation, training: NDArray[np.int64], encoder: Encoder) -> list[str]:
    """Name a run's own cut texts and wild cells. An encoder that does not standardise keeps the latter."""
    if encoder.schema.kind == "words":
        return cut_warnings(federation.features.values, encoder.source_shape[0], federation._place)
    if not federation._has_columns or not encoder.mean:
        return []
    values, schema = federation.features.values, federation.schema
    if encoder.standardize:
        bounds, fate = own_bounds(encoder.bounds_array(), encoder.schema, schema), "read as missing"
    else:
        bounds, fate = training_bounds(federation, training), "kept"
    return far_cells(values, bounds, _subjects(schema, values), federation._place, fate, schema)


def new_cell_warnings(features: Features, encoder: Encoder, place: Callable[[int], str]) -> list[str]:
    """Name the cut texts and wild cells of rows to predict for, which the encoder has accepted."""
    if encoder.schema.kind == "words":
        return cut_warnings(features.values, encoder.source_shape[0], place)
    if not encoder.bounds:
        return []
    values, subjects = features.values, _subjects(encoder.schema, features.values)
    return far_cells(values, encoder.bounds_array(), subjects, place, "read as missing", encoder.schema, True)


def _subjects(schema: Schema, values: np.ndarray) -> list[str]:
    return [f'column "{name}"' for name in schema.number_names(values.shape[1:])]


def far_cells(
    values: np.ndarray,
    bounds: Bounds,
    subjects: Sequence[str],
    place: Callable[[int], str],
    fate: str,
    schema: Schema,
    are_new: bool = False,
) -> list[str]:
    """A warning for each column that has wild cells, with the first one's place and their `fate`."""
    counts, firsts = np.zeros(len(subjects), np.int64), np.full(len(subjects), len(values))
    for rows, columns in wild_cells(values, bounds):
        counts += np.bincount(columns, minlength=len(counts))
        np.minimum.at(firsts, columns, rows)
    found, dates, warnings = np.flatnonzero(counts), [f'column "{name}"' for name in schema.names("date")], []
    typical = {f'column "{one.name}"': one.typical for one in schema.columns}
    for column in found[:_MOST_WARNINGS]:
        cell, others = values[firsts[column], column], int(counts[column]) - 1
        is_date = subjects[column] in dates and abs(cell) < _LAST_DAY
        text = str(_EPOCH + int(cell)) if is_date else f"{cell:.15g}" if cell.itemsize > 4 else str(cell)
        more = f" So {'was' if others == 1 else 'were'} {counted(others, 'more cell')}." * bool(others)
        remedy = "Correct the cell"
        if schema.kind == "table" and not is_date and not are_new:
            remedy += f", or pass --missing={text} if it means missing"
        if are_new and abs(cell) / 2 < 1000 * typical.get(subjects[column], 0) < abs(cell) * 2:
            remedy += ", or pass --decimal if a decimal mark was misread"
        if fate != "kept":
            remedy += f". If it is right, {'train with' if are_new else 'pass'} --no-standardize to keep it"
        warnings.append(
            f"{place(int(firsts[column]))}: {text} in {subjects[column]} is far from "
            f"{'the training' if are_new else 'its other'} values, and was {fate}.{more} {remedy}."
        )
    if rest := len(found) - len(warnings):
        warnings.append(f"Such cells were {fate} in {counted(rest, 'more column')}.")
    return warnings

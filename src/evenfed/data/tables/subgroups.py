"""The columns that --subgroup names."""

from collections.abc import Sequence

import numpy as np

from evenfed.data.subgroups import Subgroups
from evenfed.data.tables.cells import Mask
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.labels import read_subgroup
from evenfed.errors import InputError, shown

MOST_VALUES = 50


def read_subgroups(table: Grid, names: Sequence[str], fit_rows: Mask) -> Subgroups | None:
    """Any column may serve, whatever its other role."""
    columns = tuple(dict.fromkeys(table.require(name, "--subgroup") for name in names))
    if not columns:
        return None
    found = [read_subgroup(table, column, fit_rows) for column in columns]
    for column, labels in zip(columns, found, strict=True):
        if len(labels.names) > MOST_VALUES:
            raise InputError(
                f"{table.subject(column)} has {len(labels.names):,} values, and --subgroup takes "
                f"{MOST_VALUES} at most. Add a column that sorts them into a few bands, and name that."
            )
        if labels.names.is_empty():  # no error, since it may be only this site that lacks it
            table.warn(f"Column {shown(column)} is empty, so --subgroup finds no groups in it to compare.")
    values = tuple(tuple(labels.names.to_list()) for labels in found)
    return Subgroups(columns, values, np.column_stack([labels.codes for labels in found]))

"""The column that --id names."""

import numpy as np
import polars as pl

from evenfed.data.keys import Keys, client_keys
from evenfed.data.tables.cells import MISSING, is_one_of, mask
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.labels import label_keys

_THOUSANDS = r"^[0-9]{1,3}([\s.,'’][0-9]{3})+$"


def read_keys(table: Grid, column: str, group: str | None, owners: np.ndarray) -> Keys:
    """A hash of each row's id, or of its group where it has one. 01000, 1,000 and 1000.0 have the same."""
    ids = table.text(column)
    if (empty := _are_missing(ids)).any():
        raise table.refusal(column, empty, "names no row. Give every row an id, or leave out --id.")
    rows = pl.DataFrame({"owner": owners, "id": ids})
    if (repeated := ~mask(rows.select(pl.struct(pl.all()).is_first_distinct()).to_series())).any():
        row = int(repeated.argmax())
        first = table.place(int((mask(ids == ids[row]) & (owners == owners[row])).argmax()))
        raise table.refusal(
            column,
            repeated,
            f"is also the id of the same client's row at {first}. Give each row its own, or use --group for "
            "a person with several rows.",
        )
    if group is not None:
        groups = table.text(group)
        ids = ids.zip_with(pl.Series(_are_missing(groups)), groups)
    ungrouped = ids.str.replace_all(r"\D", "").zip_with(ids.str.contains(_THOUSANDS), ids)
    return client_keys(label_keys(ungrouped), 0)


def _are_missing(cells: pl.Series) -> np.ndarray:
    return cells.is_null().to_numpy() | is_one_of(cells, MISSING)

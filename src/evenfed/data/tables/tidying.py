"""Rows and columns of a saved sheet that are not data: empty columns, repeated headers and totals."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.cells import Mask, mask
from evenfed.data.tables.layout import Layout
from evenfed.data.tables.table import Table
from evenfed.errors import counted, shown
from evenfed.options.data import FileOptions

_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"}


def tidy_table(
    name: str,
    layout: Layout,
    columns: list[pl.Series],
    lines: NDArray[np.int32],
    options: FileOptions,
    warnings: list[str],
    delimiter: str | None,
) -> Table:
    """The table of some text columns. Empty rows above its last row stay, for the caller to judge."""
    cells = dict(zip(layout.columns, columns, strict=True))
    filled = [index for index, column in enumerate(columns) if column.null_count() < len(lines)]
    # A header's blank cell over an empty column is padding. Without a header, only the edges are.
    kept = set(range(filled[0], filled[-1] + 1) if filled and layout.header is None else filled)
    names = tuple(name for index, name in enumerate(cells) if index in kept or name not in layout.unnamed)
    if layout.header is None:
        cells = {f"column_{number}": cells[column] for number, column in enumerate(names, start=1)}
        names = tuple(cells)
    unnamed = frozenset(names) if layout.header is None else layout.unnamed.intersection(names)
    table = Table(name, names, len(lines), cells.__getitem__, options, lines, delimiter, unnamed)
    table = replace(table, is_sheet=delimiter is None, warnings=warnings, repeats=layout.repeats)

    written = np.flatnonzero(table.written_rows())
    if len(written) and (label := _totals_label(table, int(written[-1]))):
        warnings.append(f"{table.place(int(written[-1]))}: skipped the row of totals, {shown(label)}.")
        written = written[:-1]
    keep = np.arange(len(lines)) <= written.max(initial=-1)
    if layout.header and (again := _repeats(columns, layout.header)).any():
        warnings.append(
            f"{table.place(int(again.argmax()))}: skipped {counted(again.sum(), 'repeat')} of the header."
        )
        keep &= ~again
    return table.only(keep)


def _totals_label(table: Table, row: int) -> str | None:
    """The word that starts a last row of sums."""
    cells = [(column, cell) for column in table.columns if (cell := table.read(column)[row])]
    (column, label), sums = cells[0], [cell for _, cell in cells[1:]]
    if label.lower().rstrip(":") not in _TOTALS or (table.read(column) == label).sum() > 1:
        return None
    return label if row > 1 and all(any(map(str.isdigit, cell)) for cell in sums) else None


def _repeats(columns: list[pl.Series], header: list[str | None]) -> Mask:
    same = np.full(len(columns[0]), len(columns) > 1)
    for cells, name in zip(columns, header, strict=True):
        if name and same.any():
            same &= mask(cells == name)
    return same

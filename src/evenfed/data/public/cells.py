"""A table's cells, each read by itself. None is refused or remarked on, as that would give it away."""

from hashlib import blake2b

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.public.schema import PublicColumn
from evenfed.data.tables import Table
from evenfed.data.tables.cells import MISSING, Distinct, is_one_of, mask
from evenfed.data.tables.dates import DateParser, compact_dates, serial_dates, typed_dates
from evenfed.data.tables.labels import label_keys
from evenfed.data.tables.numbers import both_readings
from evenfed.labels import folded, positions

Values = NDArray[np.float64]
NO_GROUP = -1


def codes(table: Table, own: str, keys: list[str] | tuple[str, ...]) -> NDArray[np.int32]:
    """Each cell's place among `keys`, or -1."""
    distinct = Distinct.of(table.read(own))
    found = positions(label_keys(distinct.text).to_list(), keys)
    return distinct.spread(np.where(is_one_of(distinct.text, MISSING), np.int32(-1), found), -1)


def numbers(table: Table, own: str, column: PublicColumn) -> Values:
    """Clipped to the column's range, and NaN for a cell that is no number or date."""
    found = (_days if column.is_date else _numbers)(table, own, column)
    return found.clip(column.low, column.high)


def groups(table: Table, own: str) -> NDArray[np.int64]:
    """A number for each row's group that follows from its name alone."""
    distinct = Distinct.of(table.read(own))
    hashes = (blake2b(name.encode(), digest_size=7).digest() for name in distinct.text.str.to_lowercase())
    found = np.array([int.from_bytes(one) for one in hashes], np.int64)
    return distinct.spread(np.where(is_one_of(distinct.text, MISSING), NO_GROUP, found), NO_GROUP)


def clients(table: Table, own: str) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """Their names, and each row's index into them or -1. Case and spacing never tell two apart."""
    distinct = Distinct.of(table.read(own))
    spellings = distinct.text.str.normalize("NFC").to_list()
    names = {folded(name): name for name in sorted(spellings, reverse=True)}
    ordered = tuple(sorted(names.values()))
    return ordered, distinct.spread(positions(map(folded, spellings), map(folded, ordered)), -1)


def _numbers(table: Table, own: str, column: PublicColumn) -> Values:
    """1,234 is read as --decimal says, or else as the range allows, or else as the delimiter suggests."""
    cells = table.read(own)
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64).to_numpy()
    distinct = Distinct.of(cells)
    point, comma = both_readings(distinct.text.str.replace("(?i)^true$", "1").str.replace("(?i)^false$", "0"))
    found = comma if table.options.decimal == "comma" else point
    if table.options.decimal is None:
        fits = [(column.low <= one) & (one <= column.high) for one in (point, comma)]
        delimiter = None if table.files else table.delimiter  # a folder's is that of any one file
        usual = {",": point, ";": comma}.get(delimiter or "", np.nan)
        has_comma = mask(distinct.text.str.contains(","))
        found = np.where(fits[0] == fits[1], np.where(has_comma & (point != comma), usual, point), point)
        # Outside a text file, 1.234 may be a typed number that one other cell has turned into text.
        found = np.where(fits[1] & ~fits[0] & (has_comma | bool(delimiter)), comma, found)
    found = np.where(np.isnan(point), comma, np.where(np.isnan(comma), point, found))
    return distinct.spread(found, np.nan)


def _days(table: Table, own: str, column: PublicColumn) -> Values:
    cells, order = table.read(own), table.options.date_order or column.order
    if typed := typed_dates(cells):
        return typed.values
    distinct = Distinct.of(cells)
    parser = DateParser(distinct, table.every_row(), order)
    first, second = (parser.day_first, parser.month_first)[:: -1 if order == "mdy" else 1]
    dotted = mask(distinct.text.str.contains(r"^[0-9]{1,2}\."))
    unsure = (np.abs(first - second) > 0) & ~dotted & (not order)
    plain = distinct.text.cast(pl.Float64, strict=False).to_numpy()
    with np.errstate(invalid="ignore"):
        days = np.fmin(compact_dates(plain), serial_dates(plain))
    for reading in (second, first):
        days = np.where(np.isnan(reading), days, reading)
    return distinct.spread(np.where(unsure, np.nan, days), np.nan)

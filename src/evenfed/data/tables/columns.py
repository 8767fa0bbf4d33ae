"""What a column holds: numbers, dates or categories."""

import numpy as np
import polars as pl

from evenfed.data.tables.cells import Distinct, Mask
from evenfed.data.tables.dates import DateParser, Dates, compact_dates, may_be_dates, typed_dates
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.numbers import NumberParser, Numbers, plain_numbers

_SAMPLE = 2000


def read_values(table: Grid, column: str, steering: Mask, remedy: str) -> Numbers | Dates | Distinct:
    """A column's numbers or dates, or else its distinct words. Only the `steering` rows decide which."""
    cells = table.read(column)
    if typed := typed_dates(cells):
        return typed
    if plain := plain_numbers(table, column, cells):
        return _compact_dates(plain, steering) or plain
    distinct = Distinct.of(cells)
    seen = distinct.text.filter(distinct.counts(steering) > 0)
    if not seen.str.contains(r"\d").any():
        return distinct
    if may_be_dates(seen) and (dates := DateParser(distinct, steering, table.options.date_order)).are_dates():
        return dates.read(table, column, remedy)
    if len(seen) > 10 * _SAMPLE and _mostly_words(seen.gather_every(len(seen) // _SAMPLE)):
        return distinct
    if (parser := NumberParser(distinct, steering)).are_numbers():
        numbers = parser.read(table, column, remedy)
        return _compact_dates(numbers, steering) or numbers
    return distinct


def _mostly_words(text: pl.Series) -> bool:
    """A quick look at some distinct cells, which spares a column of ids the full reading."""
    return bool(NumberParser(Distinct.of(text), np.ones(len(text), bool)).invalid.mean() > 0.75)


def _compact_dates(numbers: Numbers, steering: Mask) -> Dates | None:
    """The dates of a column whose numbers are all such as 20240131."""
    deciding = steering & ~np.isnan(numbers.values)
    first = deciding.argmax()
    if numbers.unit or not deciding[first] or not 1900_00_00 < numbers.values[first] < 2100_00_00:
        return None
    days = compact_dates(numbers.values)
    return None if np.isnan(days[deciding]).any() else Dates(days)

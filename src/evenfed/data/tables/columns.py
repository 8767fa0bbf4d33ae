"""What a column holds: numbers, dates or categories."""

import numpy as np
import polars as pl

from evenfed.data.tables.cells import Distinct, Mask
from evenfed.data.tables.dates import DateParser, compact_dates, may_be_dates, typed_dates
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.numbers import NumberParser, Numbers, plain_numbers
from evenfed.errors import shown

_SAMPLE = 2000


def read_values(table: Grid, column: str, fit_rows: Mask, remedy: str) -> Numbers | Distinct:
    """A column's numbers or dates, or else its distinct words. Only `fit_rows` decide which."""
    cells = table.read(column)
    if typed := typed_dates(cells):
        return typed
    if plain := plain_numbers(table, column, cells):
        return _dates_if_compact(plain, fit_rows)
    distinct = Distinct.of(cells)
    seen = distinct.text.filter(distinct.counts(fit_rows) > 0)
    if not seen.str.contains(r"\d").any():
        return distinct
    if may_be_dates(seen) and (dates := DateParser(distinct, fit_rows, table.options.date_order)).are_dates():
        return dates.read(table, column, remedy)
    if len(seen) > 10 * _SAMPLE and _mostly_words(seen.gather_every(len(seen) // _SAMPLE)):
        return distinct
    if (parser := NumberParser(distinct, fit_rows)).are_numbers():
        return _dates_if_compact(parser.read(table, column, remedy), fit_rows)
    return distinct


def read_feature(table: Grid, column: str, fit_rows: Mask) -> Numbers | Distinct:
    remedy = f"Fix the cell, name it in --missing, or pass --categorical {shown(column)}."
    return read_values(table, column, fit_rows, remedy)


def _mostly_words(text: pl.Series) -> bool:
    """A quick look at some distinct cells, which spares a column of ids the full reading."""
    return bool(NumberParser(Distinct.of(text), np.ones(len(text), bool)).invalid.mean() > 0.75)


def _dates_if_compact(numbers: Numbers, fit_rows: Mask) -> Numbers:
    """Dates, if the numbers are all such as 20240131; or else the numbers as they are."""
    deciding = fit_rows & ~np.isnan(numbers.values)
    first = deciding.argmax()
    if numbers.form or not deciding[first] or not 1900_00_00 < numbers.values[first] < 2100_00_00:
        return numbers
    days = compact_dates(numbers.values)
    return numbers if np.isnan(days[deciding]).any() else Numbers(days, are_dates=True)

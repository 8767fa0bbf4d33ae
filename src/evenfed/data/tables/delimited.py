"""A delimited text file as a table."""

import re
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from evenfed.data.tables import limits
from evenfed.data.tables.cells import Mask, mask
from evenfed.data.tables.decoding import find_encoding, first_bad_line, not_text, scan, text_blocks
from evenfed.data.tables.layout import HEAD_ROWS, Layout, Row, find_layout
from evenfed.data.tables.records import Records, detect_delimiter, named_delimiter, split_records
from evenfed.data.tables.table import Table
from evenfed.data.tables.tidying import tidy_table
from evenfed.errors import InputError, counted
from evenfed.labels import plain_name
from evenfed.options.data import FileOptions

_FOOTER_LINES = 10


def read_delimited(path: Path, options: FileOptions, expected: Collection[str]) -> Table:
    """The table in a text file, which is read a block at a time."""
    name = str(path)
    warnings: list[str] = []
    line_count, sample = scan(path)
    encoding = options.encoding or find_encoding(sample, path)
    if options.encoding is None and encoding == "cp1252":
        warnings.append(
            f"{path} is not UTF-8 (see line {first_bad_line(path, 'utf-8')}), and was read as Windows-1252. "
            "If that is wrong, fix the line or pass --encoding."
        )
    blocks = text_blocks(path, encoding)
    start, delimiter = _delimiter(next(blocks, "\n"), options, expected, name)
    batches = split_records(chain([start], blocks), delimiter, name)
    first = next(batches, None)
    rows, lines = _head(first) if first else ([], [])
    layout = find_layout(rows, lines, options.header, expected, name, "line")
    assert first is not None
    limits.check_shape(name, line_count - layout.first, len(layout.columns))
    body = _Body(layout, name, delimiter)
    for records in _after(chain([first], batches), lines[layout.first - 1] if layout.first else 0):
        body.add(records)
    warnings += layout.warnings
    if body.notes:
        warnings.append(
            f"{name}: skipped {counted(len(body.notes), 'line')} of notes, from line {body.notes[0]}."
        )
    columns = [pl.concat(pieces, rechunk=False) for pieces in body.pieces]
    return tidy_table(name, layout, columns, np.concatenate(body.lines), options, warnings, delimiter)


def _delimiter(start: str, options: FileOptions, expected: Collection[str], name: str) -> tuple[str, str]:
    """The first block without its `sep=` line, and the delimiter."""
    if len(re.findall("[\x01-\x08\x0e-\x19]", start[:4096])) > 0.03 * len(start[:4096]):
        raise not_text(name)
    if re.match(r'\s*(\{\s*"|\[\s*[\[{]|<(\?xml|!doctype|html|table))', start, re.IGNORECASE):
        raise InputError(f"{name} holds JSON, XML or HTML, not a table. Save it as CSV, Parquet or xlsx.")
    stated = re.match(r'"?sep=(.)"?[,;\t ]*(?=\n)', start, re.IGNORECASE)
    start = start[stated.end() :] if stated else start
    if given := options.delimiter or (stated and stated[1]):
        return start, named_delimiter(given)
    title, _, rest = start[:1000].partition("\n")
    if [plain_name(title)] == [*map(plain_name, expected)][:1] and re.fullmatch(r"[-0-9.,\s]*", rest):
        return start, ";"  # one column, whose commas are decimal marks
    return start, detect_delimiter(start)


def _head(records: Records) -> tuple[list[Row], list[int]]:
    starts, counts = records.starts[:HEAD_ROWS], records.counts[:HEAD_ROWS]
    cells = records.cells.head(int(counts.sum())).to_list()
    rows = [cells[start : start + count] for start, count in zip(starts, counts, strict=True)]
    return rows, records.lines[:HEAD_ROWS].tolist()


def _after(batches: Iterator[Records], line: int) -> Iterator[Records]:
    for records in batches:
        skipped = int(np.searchsorted(records.lines, line, side="right"))
        cells = records.cells.slice(int(records.counts[:skipped].sum()))
        if skipped < len(records.lines):
            yield Records(cells, records.counts[skipped:], records.lines[skipped:])


class _Body:
    """Gathers the data's columns, and refuses a row that has too few or too many cells."""

    def __init__(self, layout: Layout, name: str, delimiter: str) -> None:
        self.name, self.delimiter = name, delimiter
        self.width = len(layout.columns)
        named = [number for number, cell in enumerate(layout.header or [], start=1) if cell]
        self.needed = max(named, default=self.width)
        self.pieces = [[pl.Series(dtype=pl.String)] for _ in layout.columns]
        self.lines = [np.empty(0, np.int32)]
        self.height = 0
        self.notes: list[int] = []
        self.footer: list[int] = []  # lines of one cell, which no row may follow

    def add(self, records: Records) -> None:
        regular = not self.footer and (records.counts == self.width).all()
        rows = np.ones(len(records.counts), bool) if regular else self._data_rows(records)
        count = int(rows.sum())
        self.height += count
        limits.check_shape(self.name, self.height, self.width)
        offsets = np.arange(self.width)[:, None]
        index = pl.Series((records.starts[rows] + offsets).ravel())
        if not regular:
            present = pl.Series((offsets < records.counts[rows]).ravel())
            index = pl.select(pl.when(present).then(index)).to_series()
        cells = records.cells.gather(index)
        for number, pieces in enumerate(self.pieces):
            pieces.append(cells.slice(number * count, count))
        self.lines.append(records.lines[rows])

    def _data_rows(self, records: Records) -> Mask:
        starts, counts, lines = records.starts, records.counts, records.lines
        position = np.arange(len(records.cells)) - np.repeat(starts, counts) + 1
        reach = np.maximum.reduceat(position * mask(records.cells.is_not_null()), starts)
        short = counts < self.needed
        comment = short & mask(records.cells.gather(starts).str.starts_with("#"))
        footer = short & ~comment & (reach == 1) & (counts == 1) & (self.needed > 2)
        ragged = (reach > self.width) | (short & ~comment & ~footer & (reach > 0))
        self.footer += lines[footer].tolist()
        self.notes += lines[comment | footer].tolist()
        row_follows = self.footer and (lines[~short & (reach > 0)] > self.footer[0]).any()
        if ragged.any():
            raise self._ragged(lines[ragged][0], counts[ragged][0])
        if row_follows or len(self.footer) > _FOOTER_LINES:
            raise self._ragged(self.footer[0], 1)
        return ~short

    def _ragged(self, line: int, count: int) -> InputError:
        mark = {"\t": "tab", " ": "space"}.get(self.delimiter, f'"{self.delimiter}"')
        quote = f"Put quotes around a cell that holds a {mark}"
        remedy = quote if count > self.width else "Complete or remove it"
        return InputError(
            f"{self.name}, line {line} has {counted(count, 'cell')}, but the table has "
            f"{counted(self.width, 'column')}. {remedy}; "
            "or, if the file was misread, pass --delimiter or --header."
        )

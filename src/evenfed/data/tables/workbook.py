"""A sheet of an xlsx workbook as a table."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Literal

import fastexcel
import numpy as np
import polars as pl

from evenfed.data.tables import limits
from evenfed.data.tables.cells import as_text, trimmed
from evenfed.data.tables.layout import HEAD_ROWS, find_layout
from evenfed.data.tables.numbers import AMBIGUOUS_POINT
from evenfed.data.tables.table import Table
from evenfed.data.tables.tidying import tidy_table
from evenfed.errors import InputError, did_you_mean, shown, some_names
from evenfed.labels import plain_name
from evenfed.options.data import FileOptions

_BLOCK = 4_000_000
_FREE_CELLS = 2_000_000
_MOST_EMPTY_PER_CELL = 50
_TAG = r"<(?:[a-zA-Z0-9]+:)?"
# What the zip and xlsx readers raise on a damaged file.
_DAMAGE = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError)


def read_workbook(path: Path, options: FileOptions, expected: Collection[str]) -> Table:
    """The sheet that --sheet names; or else the only one that has data, or the expected columns."""
    try:
        _check_size(path)
        book = fastexcel.read_excel(path.read_bytes())
        sheet = _chosen_sheet(book, options.sheet, expected, path)
        columns = _columns(book, sheet)
    except _DAMAGE:
        raise InputError(f"{path} is a damaged or unfinished workbook. Copy or save it again.") from None
    name = f"{path}, sheet {shown(sheet)}" if len(book.sheet_names) > 1 else str(path)
    frame = pl.DataFrame(columns)
    limits.check_shape(name, *frame.shape)
    lines = np.arange(1, frame.height + 1, dtype=np.int32)
    rows = [list(row) for row in frame.head(HEAD_ROWS).rows()]
    layout = find_layout(rows, lines[:HEAD_ROWS].tolist(), options.header, expected, name, "row")
    body = [column.slice(layout.first) for column in columns]
    return tidy_table(name, layout, body, lines[layout.first :], options, layout.warnings, None)


def _chosen_sheet(
    book: fastexcel.ExcelReader, given: str | None, expected: Collection[str], path: Path
) -> str:
    sheets = book.sheet_names
    if given is not None:
        numbered = {str(number): sheet for number, sheet in enumerate(sheets, start=1)}
        known = numbered | {plain_name(sheet): sheet for sheet in sheets}
        if given in sheets or plain_name(given) in known:
            return given if given in sheets else known[plain_name(given)]
        advice = did_you_mean(given, sheets) or f" Its sheets are {some_names(sheets, 20)}."
        raise InputError(f"{path} has no sheet {shown(given)}.{advice}")
    if len(sheets) == 1:
        return sheets[0]
    matches = {}
    for sheet in sheets:
        head = book.load_sheet(sheet, header_row=None, n_rows=HEAD_ROWS, dtypes="string")
        if head.visible == "visible" and head.width:
            cells = {plain_name(cell) for row in pl.DataFrame(head).rows() for cell in row if cell}
            matches[sheet] = len(cells.intersection(map(plain_name, expected)))
    best = [sheet for sheet in matches if matches[sheet] == max(matches.values())]
    if not best:
        raise InputError(f"{path} has no visible sheet with data. To read a hidden one, pass --sheet.")
    if len(best) > 1:
        raise InputError(f"{path} has data in the sheets {some_names(best, 20)}. Choose one with --sheet.")
    return best[0]


def _columns(book: fastexcel.ExcelReader, sheet: str) -> list[pl.Series]:
    """Every cell as text, since one column may hold a title, numbers and words."""

    @cache
    def load(kind: Literal["string", "float", "boolean"]) -> pl.DataFrame:
        return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind))

    columns = []
    for text, number in zip(load("string"), load("float"), strict=True):
        # fastexcel writes numbers as text with nine decimals, and gives a time alone a date in 1899.
        rounded = ((text.cast(pl.Float64, strict=False) != number) & number.is_not_nan()).fill_null(False)
        exact = as_text(number).zip_with(rounded, text)
        if (unsure := exact.str.contains(AMBIGUOUS_POINT).fill_null(False)).any():
            # As text, 1.234 may be a thousand; as a number it never is. Only numbers load as booleans.
            exact = (exact + "0").zip_with(unsure & load("boolean")[text.name].is_not_null(), exact)
        cells = exact.str.strip_suffix(" 00:00:00").str.strip_prefix("1899-12-31 ")
        columns.append(trimmed(cells).alias(text.name))
    return columns


def _check_size(path: Path) -> None:
    """Refuse a small file that would fill the memory, before the xlsx reader sees it."""
    name, packed = str(path), path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if not any(member.filename.lower() == "xl/workbook.xml" for member in members):
            raise InputError(
                f"{path} is a zip archive, but not an xlsx workbook. Unpack it, or save it as xlsx."
            )
        unpacked = sum(member.file_size for member in members)
        limits.check_unpacked(name, packed, unpacked)
        remedy = "Save it as CSV or Parquet."
        limits.check(unpacked, limits.WORKBOOK_BYTES, name, "bytes once unpacked", remedy)
        shared = [member for member in members if member.filename.lower().endswith("sharedstrings.xml")]
        blocks = (block for member in shared for block in _blocks(archive, member, b"si>"))
        texts = (block.str.extract_all(rf"(?s){_TAG}si[ >].*?si>") for block in blocks)
        lengths = np.concatenate([[0], *(text.explode().drop_nulls().str.len_bytes() for text in texts)])[1:]
        for member in members:
            if member not in shared:
                _check_sheet(_blocks(archive, member, b"c>"), lengths, name, packed)


def _check_sheet(blocks: Iterator[pl.Series], shared_lengths: np.ndarray, name: str, packed: int) -> None:
    """The reader holds a full rectangle of cells, each with its own copy of a shared text."""
    count = height = width = text_bytes = 0
    for block in blocks:
        cells = block.str.extract_all(rf"{_TAG}c\s[^>]*[^/]>[^/]*").explode().drop_nulls()
        if cells.is_empty():
            continue
        count += len(cells)
        place = cells.str.extract(r"""\sr=["']([A-Za-z]+[0-9]+)""").drop_nulls()
        rows = place.str.extract("([0-9]+)").cast(pl.Float64)
        height = max(height, int(min(rows.to_numpy().max(initial=0), limits.ROWS)))
        width = max(width, 0, *map(_column_number, place.str.strip_chars_end("0123456789").unique()))
        uses = cells.str.extract(r"""\st=["']s["'].*>([0-9]{1,9})<""").drop_nulls().cast(pl.Int64).to_numpy()
        text_bytes += int(shared_lengths[uses[uses < len(shared_lengths)]].sum())
        limits.check_unpacked(name, packed, text_bytes)
    most = min(limits.SHEET_CELLS, _FREE_CELLS + _MOST_EMPTY_PER_CELL * count)
    remedy = "Delete stray cells far from the table, or save it as CSV."
    limits.check(height * width, most, f"A sheet of {name}", "cells from A1 to its last one", remedy)


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(letters.upper()[:-7:-1]))


def _blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, end: bytes) -> Iterator[pl.Series]:
    """A member's text in pieces that stop at `end`. Reading it whole also proves its stated size."""
    rest = b""
    with archive.open(member) as file:
        while block := file.read(_BLOCK):
            whole, mark, rest = (rest[-_BLOCK:] + block).rpartition(end)
            yield pl.Series([(whole + mark).decode(errors="replace")])

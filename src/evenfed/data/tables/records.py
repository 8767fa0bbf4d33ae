"""Delimited text as records of cells.

Polars' CSV reader pads short rows in silence, has no line numbers and fails on a stray quote. The csv module
joins rows at a stray quote, or if strict refuses `"a" ; "b"`. So Polars' string functions do the cutting.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables import limits
from evenfed.data.tables.cells import mask, trimmed
from evenfed.errors import InputError, shown
from evenfed.spreadsheet import unguarded

DELIMITERS = "\t;|,"  # on a tie the first wins, since it is the least likely to be in a cell
_QUOTED = r'"(?:[^"]|"")*"'
_END = "\0"  # decoded text holds none
_NUMBER = re.compile(r"\W{0,2}[0-9][0-9., ]*\W{0,2}")


@dataclass(frozen=True)
class Records:
    """Some lines that are not blank, cut into cells."""

    cells: pl.Series  # record after record
    counts: NDArray[np.int64]
    lines: NDArray[np.int32]

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.counts) - self.counts


def named_delimiter(given: str) -> str:
    """The character that --delimiter means."""
    names = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "bar": "|"}
    delimiter = names.get(given.lower(), given)
    if len(delimiter) != 1 or delimiter in '"\r\n' or delimiter.isalnum() or not delimiter.isascii():
        raise InputError(f"--delimiter must be one punctuation mark, tab or space, not {shown(given)}.")
    return delimiter


def detect_delimiter(text: str) -> str:
    """The delimiter that cuts the first lines into rows of one length and leaves the cleanest cells."""
    lines = [line for line in text.lstrip()[:200_000].split("\n", 60)[:-1] if line.strip()] or [text[:10_000]]
    scores = {delimiter: _score(lines, delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] >= 0.7 * len(lines):
        return best
    widths = {len(re.findall(r'"[^"]*"|\S+', line)) for line in lines}
    return " " if len(widths) == 1 and widths != {1} else best


def _score(lines: list[str], delimiter: str) -> float:
    try:
        rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if len(row) > 1]
    except csv.Error:
        return 0
    if not rows:
        return 0
    width, alike = Counter(map(len, rows)).most_common(1)[0]
    cells = [cell for row in rows[-10:] if len(row) == width for cell in row[:30]]
    others = set(DELIMITERS) - {delimiter}
    clean = sum(others.isdisjoint(cell) or bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return alike * (0.5 + clean / max(len(cells), 1))


def split_records(blocks: Iterable[str], delimiter: str, name: str) -> Iterator[Records]:
    """The records of each block of text. A quoted cell may span lines and blocks."""
    mark = f"\\x{ord(delimiter):02x}"
    padding = "" if delimiter == " " else " *"
    # A quote counts only around a whole cell, so 5'11" is just text.
    cell = rf"(?:{padding}{_QUOTED}{padding}|[^{mark}\n]*)"
    # A quote that is still open runs to the end of the block, which _END marks, and waits for the next.
    open_cell = rf'(?:{padding}"(?:[^"]|"")*{_END}|{cell})'
    record = rf"{open_cell}(?:{mark}{open_cell})*(?:\n|\z)"
    bare = rf'[^"{mark}\n]'
    needless_quotes = rf'\A(?:(?:"{bare}*"|{bare}*)[{mark}\n])*\z'
    line, carried = 1, ""
    for block in blocks:
        text, carried = carried + block, ""
        droppable = '"' in text and delimiter != " " and '\n""\n' not in f"\n{text}"
        if droppable and pl.Series([text]).str.contains(needless_quotes).item():
            text = text.replace('"', "")  # as R writes them; plain text is cut three times as fast
        if '"' in text:
            records = pl.Series([text + _END]).str.extract_all(record).explode()
            carried = records[-1].removesuffix(_END)
            records = records.head(-1)
            spans = records.str.count_matches("\n", literal=True).to_numpy().astype(np.int32)
            records = records.str.strip_suffix("\n")
        else:
            records = pl.Series([text]).str.split("\n").explode().head(-1)
            spans = np.ones(len(records), np.int32)
        lines = (line + np.cumsum(spans) - spans).astype(np.int32)
        line += int(spans.sum())
        if len(carried) > limits.LINE_LENGTH:
            break
        written = mask(records.str.contains(r"\S"))
        if written.any():
            yield _cut(records.filter(written), lines[written], delimiter, cell, name, '"' in text)
    if carried:
        raise InputError(
            f'{name}, line {line}: a quote (") opens a cell and is never closed. Remove or close it.'
        )


def _cut(
    records: pl.Series, lines: NDArray[np.int32], delimiter: str, cell: str, name: str, quoted: bool
) -> Records:
    if delimiter == " ":
        rows = records.str.extract_all(rf"{_QUOTED}|\S+")
    elif quoted:
        # With the delimiter alone at its end, this pattern loses cells in Polars 1.30.
        rows = (records + delimiter).str.extract_all(rf"{cell}(?:\x{ord(delimiter):02x}|\z)")
    else:
        rows = records.str.split(delimiter)
    counts = rows.list.len().to_numpy().astype(np.int64)
    limits.check_shape(f"{name}, line {lines[counts.argmax()]},", 1, int(counts.max()))
    cells = rows.explode()
    if quoted:
        cells = cells.str.strip_suffix(delimiter).str.strip_chars()
        inner = cells.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        cells = inner.zip_with(cells.str.contains(rf"^{_QUOTED}$"), cells)
        cells = cells.str.replace(r'^="([^"]*)"$', "${1}")  # how exports keep Excel from dropping zeros
    limits.check_cells(cells, lambda index: f"{name}, line {np.repeat(lines, counts)[index]}")
    return Records(unguarded(trimmed(cells)), counts, lines)

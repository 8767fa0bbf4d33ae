"""Any source of a table as a `Table`. A file's form is told by its first bytes, not by its suffix."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evenfed.data.schema import Schema
from evenfed.data.tables.delimited import read_delimited
from evenfed.data.tables.folder import read_folder
from evenfed.data.tables.frames import read_frame, read_parquet
from evenfed.data.tables.purpose import Purpose, purpose_of
from evenfed.data.tables.repeats import settle_repeats
from evenfed.data.tables.statistical import START_BYTES, read_statistical, statistical_form
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, did_you_mean
from evenfed.forks import check_polars
from evenfed.options.data import FileOptions

_OTHER_FORMS = {
    b"\xd0\xcf\x11\xe0": "an old xls workbook, or one with a password. Save it as xlsx, without one",
    b"BZh9": "packed with bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or use gzip",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"\x93NUMPY": "a NumPy array. Load it, and pass it to Federation.from_arrays",
    b"%PDF-": "a PDF. Save the table as CSV, Parquet or xlsx",
}


def load_table(source: Any, options: FileOptions, expected: Collection[str] = ()) -> Table:
    """The table in a file, a folder or a data frame.

    `expected` names columns that it should have, which helps to find its header and its sheet.
    """
    return without_empty_rows(load_every_row(source, options, expected))


def load_every_row(
    source: Any, options: FileOptions, expected: Collection[str], trained: Schema | None = None
) -> Table:
    """As `load_table`, but a single file keeps the rows whose cells are all empty.

    Rows to predict come with the schema that the model was `trained` on.
    """
    check_polars("read a table")
    purpose = purpose_of(options, expected, trained)
    if isinstance(source, str | os.PathLike):
        table = _read_path(Path(source), options, purpose)
    else:
        table = settle_repeats(read_frame(source, options), purpose)
    if not len(table) or not table.columns:
        raise InputError(f"{table.name} has no rows of data. Check that it was saved or copied whole.")
    return table


def without_empty_rows(table: Table) -> Table:
    """Empty rows of text files and sheets are layout. A frame's rows are all its own."""
    return table if table.lines is None or table.files else table.only(table.written_rows())


def _read_path(path: Path, options: FileOptions, purpose: Purpose) -> Table:
    def read(file: Path) -> Table:
        return settle_repeats(_read_file(file, options, purpose), purpose)

    try:
        path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown user)
        if path.is_dir():
            return read_folder(path, lambda file: without_empty_rows(read(file)))
        return read(path)
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror or error}.") from None


def _read_file(path: Path, options: FileOptions, purpose: Purpose) -> Table:
    if not path.exists():
        neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"{path} does not exist.{did_you_mean(path.name, neighbours)}")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the table to a file first.")
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    if start.startswith(b"PK\x03\x04"):
        from evenfed.data.tables.workbook import read_workbook

        return read_workbook(path, options, purpose.expected)
    for mark, form in _OTHER_FORMS.items():
        if start.startswith(mark):
            raise InputError(f"{path} is {form}.")
    if options.sheet is not None:
        raise InputError(f"--sheet is for xlsx workbooks, and {path} is not one.")
    if start.startswith(b"PAR1") and not start[:8].decode("latin-1").isprintable():
        return read_parquet(path, options)
    if kind := statistical_form(path, start):
        return read_statistical(path, kind, options, purpose)
    return read_delimited(path, options, purpose.expected)

"""A folder with one table for each client, as one table."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from evenfed.data.tables import limits
from evenfed.data.tables.cells import as_text
from evenfed.data.tables.statistical import CATALOG
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, counted, shown, some_names

STEM = "file name"  # the form of a column that is in no file
_NOTES = ("readme", "license", "licence", "desktop", "thumbs")
_OTHER_SUFFIX = re.compile(
    r"(?i)\.(md|rst|pdf|docx?|html|json|ya?ml|toml|names|log|png|jpg|svg|py|ipynb|r|sh|sps|spv|do|smcl|sas)"
)


def read_folder(folder: Path, read_file: Callable[[Path], Table]) -> Table:
    """Every table in the folder, one below the other, with a column of their stems."""
    paths, warnings = _table_files(folder)
    tables = {stem: read_file(path) for stem, path in paths.items()}
    if empty := [paths[stem].name for stem, table in tables.items() if not len(table)]:
        warnings.append(f"{folder}: there are no rows in {some_names(empty)}.")
    tables = {stem: table for stem, table in tables.items() if len(table)}
    if not tables:
        raise InputError(
            f"The folder {folder} holds no table with rows. Put one table for each client directly in it."
        )
    files = list(tables.values())
    widest = max(files, key=lambda table: len(set(table.columns) - table.unnamed) or len(table.columns))
    columns = _common_columns(files, widest, warnings)
    stem_column = next(name for name in ("client", "file", "file name", "(file)") if not widest.find(name))
    heights = [len(table) for table in files]
    limits.check_shape(str(folder), sum(heights), len(columns))
    file_of_row = np.repeat(np.arange(len(files), dtype=np.int32), heights)

    def read(column: str) -> pl.Series:
        if column == stem_column:
            return pl.Series(list(tables)).gather(file_of_row)
        return _stacked(files, column)

    delimiters = {table.delimiter for table in files} - {None}
    return Table(
        str(folder),
        (stem_column, *columns),
        sum(heights),
        cache(read) if delimiters else read,
        widest.options,
        np.concatenate([table.line_numbers() for table in files]),
        max(delimiters, default=None),  # type: ignore[type-var]
        frozenset(column for table in files for column in table.unnamed if column in columns),
        tuple(table.name for table in files),
        file_of_row,
        stem_column,
        all(table.is_sheet for table in files),
        warnings + _first_few([warning for table in files for warning in table.warnings]),
    )


def _table_files(folder: Path) -> tuple[dict[str, Path], list[str]]:
    paths: dict[str, Path] = {}
    skipped = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$", "_SUCCESS")) or path.suffix.lower() == CATALOG:
            continue
        stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
        stem = stem.encode(errors="replace").decode()
        if path.is_dir() or _OTHER_SUFFIX.fullmatch(path.suffix) or stem.lower() in _NOTES:
            skipped.append(path.name)
        elif paths.setdefault(stem, path) != path:
            raise InputError(
                f"{paths[stem]} and {path} are both the client {shown(stem)}. Remove or rename one."
            )
    return paths, [f"{folder}: skipped {some_names(skipped)}, as not tables."] if skipped else []


def _common_columns(files: list[Table], widest: Table, warnings: list[str]) -> tuple[str, ...]:
    """The columns of the widest file, and then any others. A file may lack a few."""
    extra = {column: None for table in files for column in table.columns if not widest.find(column)}
    for table in files:
        shared = sum(table.find(column) is not None for column in widest.columns)
        if shared <= len(widest.columns) / 2 or (table.headerless and shared < len(widest.columns)):
            raise InputError(
                f"{table.name} does not have the columns of {widest.name}. {table.listing()} "
                "Give every file the same columns, or move it out of the folder."
            )
    columns = (*widest.columns, *extra)
    unnamed = {column for table in files for column in table.unnamed}
    notes = []
    for column in columns:
        lacking = [Path(table.name).name for table in files if not table.find(column)]
        if lacking and column not in unnamed:
            notes.append(f"Column {shown(column)} is not in {some_names(lacking)}, so it is missing there.")
    warnings += _first_few(notes)
    return columns


def _stacked(files: list[Table], column: str) -> pl.Series:
    """The files' parts of a column, which is missing where a file lacks it."""
    pieces = [
        table.read(own) if (own := table.find(column)) else pl.repeat(None, len(table), eager=True)
        for table in files
    ]
    kinds = {piece.dtype for piece in pieces if piece.dtype != pl.Null}
    if len(kinds) > 1 and not all(kind.is_numeric() for kind in kinds):
        pieces = [as_text(piece) for piece in pieces]
    frames = [piece.to_frame("cell") for piece in pieces]
    return pl.concat(frames, how="vertical_relaxed", rechunk=True).to_series()


def _first_few(warnings: list[str], most: int = 5) -> list[str]:
    more = len(warnings) - most
    return [*warnings[:most], f"And {counted(more, 'more note')} of that kind."] if more > 1 else warnings

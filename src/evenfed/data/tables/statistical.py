"""SPSS, Stata and SAS files, read by pyreadstat."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from evenfed.data.tables import limits
from evenfed.data.tables.frames import typed_table
from evenfed.data.tables.purpose import Purpose
from evenfed.data.tables.readstat import read_apart
from evenfed.data.tables.table import Table
from evenfed.data.tables.time_formats import Clock, sas_clock, spss_clock, stata_clock
from evenfed.data.tables.value_labels import with_labels
from evenfed.errors import InputError, missing_extra
from evenfed.options.data import FileOptions

START_BYTES = 256
CATALOG = ".sas7bcat"
_SAS = b"\0" * 12 + b"\xc2\xea\x81"
_CARD = 80  # bytes, in which a transport file is written


@dataclass(frozen=True)
class Form:
    """A kind of file: how it starts, pyreadstat's function for it, and how it counts time."""

    name: str
    start: bytes
    reader: str
    clock: Callable[[str], Clock | None]


_SAV = Form("an SPSS file", rb"\$FL[23]@\(#\)", "read_sav", spss_clock)
_POR = Form("an SPSS portable file", rb"(?s).{40,42}ASCII SPSS PORT FILE", "read_por", spss_clock)
_DTA = Form("a Stata file", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta", stata_clock)
_SAS7BDAT = Form("a SAS file", _SAS + b"\x60", "read_sas7bdat", sas_clock)
_XPT = Form("a SAS transport file", rb"HEADER RECORD\*{7}LIB(RARY|V8)", "read_xport", sas_clock)


def statistical_form(path: Path, start: bytes) -> Form | None:
    """The form of a file with these first bytes, if it is one of those here."""
    if start.startswith(_SAS + b"\x63"):
        raise InputError(f"{path} is a SAS catalog, which holds only labels. Give the data set beside it.")
    if start.startswith(b"**COMPRESSED**"):
        raise InputError(f"{path} was written by SAS's PROC CPORT. Save it as sas7bdat, or with XPORT.")
    if start[8:17] == b"ENCRYPTED":
        raise InputError(f"{path} is an SPSS file with a password. Save it without one.")
    return next((form for form in (_SAV, _POR, _DTA, _SAS7BDAT, _XPT) if re.match(form.start, start)), None)


def read_statistical(path: Path, form: Form, options: FileOptions, purpose: Purpose) -> Table:
    """The table, with its value labels and dates. What the file declares missing is missing."""
    found = _read(path, form, options.encoding)
    names, formats, labels = found["names"], found["formats"], found["labels"]
    columns = list(map(_column, found["columns"], found["types"], map(form.clock, formats)))
    height = found["rows"] or max(map(len, columns), default=0)
    limits.check_shape(str(path), height, len(names))
    if any(len(column) != height for column in columns) or _ends_early(path, form):
        raise _damaged(path, form.name, "it ends too soon")
    if form.clock is sas_clock:
        catalog = {_format_name(name): own for name, own in found["catalog"].items()}
        labels = [catalog.get(_format_name(written), {}) for written in formats]
    header = [_as_in_the_file(name, names) for name in names]
    table = typed_table(str(path), header, height, columns.__getitem__, options)
    return with_labels(table, dict(zip(table.columns, labels, strict=True)), purpose)


def _read(path: Path, form: Form, encoding: str | None) -> dict[str, Any]:
    try:
        import_module("pyreadstat")
    except ImportError:
        raise missing_extra(f"{path} is {form.name}, which needs pyreadstat", "stats") from None
    if encoding and form is _POR:
        raise InputError(f"{path} is {form.name}, which lists its own characters. Leave out --encoding.")
    catalog = _catalog_of(path) if form.clock is sas_clock else None
    job = {"path": str(path), "reader": form.reader, "catalog": catalog and str(catalog)}
    found = read_apart(job | {"encoding": encoding, "most_rows": limits.ROWS, "most_cells": limits.CELLS})
    if "failure" not in found:
        return found
    path, kind = (catalog, "a SAS catalog") if catalog and found.get("in_catalog") else (path, form.name)
    if re.search("encoding|character set|codec", found["failure"]):
        raise InputError(
            f"{path} is {kind} whose text cannot be read as {encoding or 'the encoding that it states'}. "
            "Pass --encoding with the right one, such as cp1252. If the file is damaged, copy it again."
        )
    raise _damaged(path, kind, found["failure"])


def _column(cells: Any, stored_as: str, clock: Clock | None) -> pl.Series:
    if stored_as == "string":
        return pl.Series(cells, dtype=pl.String)
    numbers = pl.Series(cells, dtype=pl.Float64).fill_nan(None)
    if clock:
        return clock.read(numbers)
    # Stata's usual type has seven digits, so its 0.1 would otherwise be 0.10000000149.
    return numbers.cast(pl.Float32).cast(pl.String).cast(pl.Float64) if stored_as == "float" else numbers


def _ends_early(path: Path, form: Form) -> bool:
    """A cut that pyreadstat lets pass: two forms do not count their rows, and Stata's labels come last."""
    size = path.stat().st_size
    with path.open("rb") as file:
        is_tagged = file.read(1) == b"<"
        file.seek(max(size - _CARD, 0))
        end = file.read().rstrip(b"\r\n\x1a\0 ")
    if form is _XPT:
        return size % _CARD > 0
    return not end.endswith(b"Z" if form is _POR else b"</stata_dta>" if is_tagged else b"")


def _catalog_of(path: Path) -> Path | None:
    """The catalog of the data set's own name, or of SAS's usual one, or the only one in the folder."""
    beside = {other.stem.lower(): other for other in path.parent.iterdir() if other.suffix.lower() == CATALOG}
    only = next(iter(beside.values())) if len(beside) == 1 else None
    return beside.get(path.stem.lower()) or beside.get("formats") or only


def _format_name(written: str) -> str:
    return written.upper().rstrip("0123456789.")  # without its width


def _as_in_the_file(name: str, names: list[str]) -> str:
    first = re.sub(r"_duplicated\d+$", "", name)  # pyreadstat's name for a repeat
    return first if first in names else name


def _damaged(path: Path, kind: str, cause: str) -> InputError:
    return InputError(f"{path} is {kind} that is damaged or unfinished ({cause}). Copy or save it again.")

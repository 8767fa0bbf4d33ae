"""`evenfed schema`: a first schema from rows, for a person to correct."""

import json
import math
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.leaf import leaf_path
from evenfed.data.public.encoding import refuse_uncovered_task
from evenfed.data.public.schema import DRAFT, EPOCH, INPUTS, TARGET
from evenfed.data.sets import TABLES, built_in_name, load_frame
from evenfed.data.sources import load_source
from evenfed.data.tables import Table, load_table
from evenfed.data.tables.cells import Distinct
from evenfed.data.tables.columns import read_feature
from evenfed.data.tables.labels import read_classes
from evenfed.data.tables.numbers import Numbers
from evenfed.data.tables.targets import TableTarget
from evenfed.errors import InputError, counted, shown
from evenfed.files import write_out
from evenfed.options.data import DataOptions
from evenfed.tasks.task import read_target

FEWEST_ROWS = 5  # behind a value or an end of a range
CHECK = (
    "A person must check it: it was read from rows, and differential privacy takes all of it as public. "
    "Replace each range and list by what is known without the rows, as from a codebook."
)
_HEADING = f"""\
{DRAFT}. Delete this line once a person has checked what follows.
# It was read from rows, and differential privacy takes all of it as public.
# Replace each range and list by what is known without the rows, as from a codebook.
# Numbers outside a range are clipped, other values count as missing, and other columns are not used.
"""


def draft(source: Any, options: DataOptions) -> str:
    refuse_uncovered_task(options.task)
    name = built_in_name(source, options.data_dir)
    if name in TABLES:
        roles = DataOptions(**TABLES[name] | options.given())
        sections = _of_table(load_table(load_frame(name, options.data_dir)[0], DataOptions()), roles)
    elif name or source is None or leaf_path(source):
        sections = _of_arrays(load_source(source, options))
    else:
        expected = list(filter(None, (options.client, options.target, options.split_column, options.group)))
        sections = _of_table(load_table(source, options, expected), options)
    return "\n".join([_HEADING, *sections])


def save_draft(text: str, path: Path, overwrite: bool) -> None:
    if path.is_file() and not (overwrite and path.suffix.lower() == ".toml"):
        remedy = "or pass --overwrite" if path.suffix.lower() == ".toml" else "whose name ends in .toml"
        raise InputError(f"{path} exists already. Choose another --out, {remedy}.")
    write_out(path, text)


def _of_table(table: Table, options: DataOptions) -> Iterator[str]:
    unused = {"--client": [options.client], "--group": [options.group], "--drop": options.drop}
    unused["--split-column"] = [options.split_column]
    left_out = {table.require(name, flag) for flag, names in unused.items() for name in names if name}
    as_values = {table.require(name, "--categorical") for name in options.categorical}
    target = options.target and table.require(options.target, "--target")
    table, rows = table.blanking(options.missing, but=()), table.every_row()
    for column in (one for one in table.columns if one not in {*left_out, table.stem_column}):
        if column == target and column not in as_values:
            read = TableTarget(table, column, bool(options.task), rows, rows)
            task, values = read_target(read, options.task)
            yield _values(column, task.classes, values) if task.classes else _range(column, values)
            continue
        found = None if column in as_values else read_feature(table, column, rows)
        if not isinstance(found, Numbers):
            labels = read_classes(table, column, Distinct.of(table.read(column)), rows)
            yield _values(column, labels.names.to_list(), labels.codes)
            continue
        known = found.values[~np.isnan(found.values)]
        distinct, codes, counts = np.unique(known, return_inverse=True, return_counts=True)
        is_flag = np.count_nonzero(counts >= FEWEST_ROWS) == 2 and len(distinct) <= 3
        if is_flag and not found.are_dates and (distinct == distinct.round()).all():  # it may be the target
            yield _values(column, [int(one) for one in distinct], codes)
        else:
            yield _range(column, known, found.form if found.are_dates else None)


def _of_arrays(rows: Federation) -> Iterator[str]:
    values = np.asarray(rows.features.values[np.arange(len(rows.owners))]).ravel()
    if rows.features.vocabulary:
        yield _values(INPUTS, rows.features.vocabulary, values)
    else:
        yield _range(INPUTS, values[~np.isnan(values)])
    yield _values(TARGET, rows.classes, rows.target) if rows.classes else _range(TARGET, rows.target)


def _values(column: str, names: Any, codes: np.ndarray) -> str:
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    listed = [name for name, count in zip(names, counts, strict=True) if count >= FEWEST_ROWS]
    if 2 * counts[counts >= FEWEST_ROWS].sum() <= counts.sum():
        return f"# {_quoted(column)} is left out: few rows share a value, as with ids and free text.\n"
    rare = int(np.count_nonzero(counts)) - len(listed)
    remark = f"# Not listed: {counted(rare, 'value')} that fewer than {FEWEST_ROWS} rows have.\n" * (rare > 0)
    return f"[columns.{_quoted(column)}]\n{remark}values = [{', '.join(map(_quoted, listed))}]\n"


def _range(column: str, values: np.ndarray, date_order: str | None = None) -> str:
    """Round, and from inside the few most extreme rows, so that it quotes none."""
    if len(values) < 2 * FEWEST_ROWS:
        return f"# {_quoted(column)} is left out: it has too few cells.\n"
    ends = [FEWEST_ROWS - 1, -FEWEST_ROWS]
    low, high = np.partition(values, ends)[ends].astype(np.float64).tolist()
    if not 1e-29 < high - low < 1e29:
        return f"# {_quoted(column)} is left out: it hardly varies, or its numbers are too large.\n"
    if date_order is not None:
        try:
            first, last = (date.fromordinal(EPOCH.toordinal() + math.floor(end)).year for end in (low, high))
        except (ValueError, OverflowError):
            raise InputError(f"Column {shown(column)} has dates beyond the calendar. Pass --drop.") from None
        order = f'order = "{date_order}"\n' * bool(date_order)
        return f"[columns.{_quoted(column)}]\nmin = {date(first, 1, 1)}\nmax = {date(last, 12, 31)}\n{order}"
    step = 10.0 ** math.floor(math.log10((high - low) / 2))
    low, high = math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step
    return f"[columns.{_quoted(column)}]\nmin = {low:.12g}\nmax = {high:.12g}\n"


def _quoted(value: Any) -> str:
    """As TOML, with nothing that could act on a terminal."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in text)

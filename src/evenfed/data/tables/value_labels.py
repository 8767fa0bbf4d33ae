"""Columns of codes for which the file has labels, such as 1 = "male" and 99 = "refused"."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from evenfed.data.parts import PARTS, TEST
from evenfed.data.tables.cells import Distinct, as_text, blanked, mask
from evenfed.data.tables.numbers import NumberParser
from evenfed.data.tables.purpose import Purpose
from evenfed.data.tables.table import Table
from evenfed.errors import counted, shown
from evenfed.labels import folded

Labels = dict[Any, str]


def with_labels(table: Table, labels: Mapping[str, Labels], purpose: Purpose) -> Table:
    """The table with labels for codes, except in the columns that are numbers with a few labelled values."""

    def found(names: Collection[str | None]) -> set[str]:
        return {column for name in names if name and (column := table.find(name))}

    numbers, categories, dropped = map(found, (purpose.numbers, purpose.categories, purpose.dropped))
    split, names = found([purpose.split]), found([purpose.split, purpose.client])
    labels = {column: _of_values(own, table.read(column)) for column, own in labels.items() if own}
    for target in found([purpose.target]) & labels.keys():  # a program predicts codes, and labels none
        for column in found(purpose.predictions) - labels.keys():
            if set(table.read(column).drop_nulls().unique()) <= labels[target].keys():
                labels[column] = labels[target]
    deciding = table.every_row()
    for column in split:
        parts = _labelled(table.read(column), labels.get(column, {})).str.to_lowercase()
        deciding = ~mask(parts.is_in([name for name, part in PARTS.items() if part == TEST]))

    @cache
    def read(column: str) -> pl.Series:
        cells, own = table.read(column), labels.get(column)
        if not own:
            return cells
        if purpose.missing and column not in names:
            cells, own = _without_missing(cells, own, purpose.missing)
        if cells.dtype == pl.String or column in categories | names:
            return _labelled(cells, own)
        if _labels_most(cells.filter(deciding), own) and (column not in numbers or _are_numbers(own)):
            return _labelled(cells, own)
        if column not in dropped:
            _warn_of_codes(table, column, cells, own)
        return cells

    return replace(table, read=read)


def _of_values(labels: Labels, cells: pl.Series) -> dict[Any, str]:
    """The labels that say something about a value that the column can hold. No two are alike."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.String):
        return {}
    is_text = cells.dtype == pl.String
    own = {
        code.strip() if is_text else float(code): label.strip()
        for code, label in labels.items()
        if isinstance(code, str) == is_text and code == code  # a kind of missing, such as .a, is a letter
    }
    texts = dict(zip(own, as_text(pl.Series(list(own), dtype=cells.dtype)), strict=True))
    uses = Counter(map(folded, own.values()))
    return {
        code: f"{label} ({texts[code]})" if uses[folded(label)] > 1 else label
        for code, label in own.items()
        if label not in ("", texts[code])
    }


def _labelled(cells: pl.Series, labels: Labels) -> pl.Series:
    """A value without a label stays as it is written."""
    text = as_text(cells)
    return cells.replace_strict(labels, default=text, return_dtype=pl.String) if labels else text


def _without_missing(cells: pl.Series, labels: Labels, marks: tuple[str, ...]) -> tuple[pl.Series, Labels]:
    """--missing may name a code or its label."""
    codes = pl.Series(list(labels), dtype=cells.dtype)
    marked = blanked(codes, marks).is_null() | blanked(pl.Series(list(labels.values())), marks).is_null()
    kept = pl.select(pl.when(~cells.is_in(codes.filter(marked).implode())).then(cells)).to_series()
    return blanked(kept, marks), {code: labels[code] for code in codes.filter(~marked)}


def _labels_most(cells: pl.Series, labels: Labels) -> bool:
    """Whether the labels make a category: most cells have one, and few values lack one."""
    bare = cells.filter(~cells.is_in(list(labels))).drop_nulls()
    return bool(labels) and 2 * len(bare) <= cells.count() and bare.n_unique() < len(labels)


def _are_numbers(labels: Labels) -> bool:
    """Labels such as "10 mg" are the numbers that a model is trained on."""
    text = pl.Series(list(labels.values()))
    return NumberParser(Distinct.of(text), np.ones(len(text), bool)).are_numbers()


def _warn_of_codes(table: Table, column: str, cells: pl.Series, labels: Labels) -> None:
    """Name labelled values that stand apart from the others, as the ends of a scale do not."""
    values = cells.drop_nulls().unique().sort().to_numpy()
    bare = values[~np.isin(values, list(labels))]
    if len(bare) < 2:
        return
    step = max(np.diff(bare).max(), 1.0)
    apart = values[(values < bare[0] - step) | (values > bare[-1] + step) | (values < 0) & (bare[0] >= 0)]
    if len(apart):
        named = {text: labels[code] for text, code in zip(as_text(pl.Series(apart)), apart, strict=True)}
        meanings = ", ".join(f"{code} = {shown(label)}" for code, label in named.items())
        marks = ",".join(code if "," in label else label for code, label in named.items())
        rows = mask(cells.is_in(apart.tolist()))
        table.warn(
            f"Column {shown(column)} was read as numbers, with {meanings} in {counted(rows.sum(), 'row')} "
            f"(first at {table.place(int(rows.argmax()))}). "
            f'If that means missing, pass --missing="{marks}".'
        )

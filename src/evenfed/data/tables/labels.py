"""Cells that name something: categories, classes and clients, each under one spelling."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.cells import MISSING, NO_VALUE, Distinct, Mask, as_text, is_one_of, mask, positions
from evenfed.data.tables.grid import Grid
from evenfed.errors import counted, shown


@dataclass(frozen=True)
class Labels:
    """Distinct names, and each row's index into them; -1 where it has none."""

    names: pl.Series
    codes: NDArray[np.int32]

    def only(self, rows: Mask) -> "Labels":
        """The labels of some rows, without the names that they do not use."""
        if rows.all():
            return self
        kept = Distinct(self.names, self.codes[rows])
        used = kept.counts(np.ones(len(kept.codes), bool)) > 0
        return Labels(self.names.filter(used), kept.spread(np.cumsum(used, dtype=np.int32) - 1, -1))

    def cells(self) -> pl.Series:
        """Each row's name, or null."""
        return self.names.extend_constant(None, 1).gather(self.codes)


def label_keys(labels: pl.Series) -> pl.Series:
    """Text that is equal for two labels that are one: "Yes" and "yes.", or 1 and "1,0"."""
    return _folded(_levels(as_text(labels)))


def read_levels(
    table: Grid, column: str, distinct: Distinct, fit_rows: Mask, missing: tuple[str, ...] = MISSING
) -> Labels:
    """A column of categories, in an order and spelling that no dialect changes."""
    levels = _levels(distinct.text)
    return _merged(table, column, distinct, fit_rows, _keys(distinct.text, levels, missing), levels)


def read_classes(table: Grid, column: str, distinct: Distinct, fit_rows: Mask) -> Labels:
    """A column of words as sorted classes, each as it is most often typed."""
    keys = _keys(distinct.text, _levels(distinct.text))
    return _sorted(_merged(table, column, distinct, fit_rows, keys, distinct.text.str.normalize("NFC")))


def read_subgroup(table: Grid, column: str, fit_rows: Mask) -> Labels:
    """A column of sorted groups. Numbers are in their shortest form, so that 0 and 0.0 need no warning."""
    typed = Distinct.of(table.read(column))
    is_number = mask(_levels(typed.text).str.contains(r"^-?[0-9]+(\.[0-9]+)?$"))
    is_gap = is_one_of(typed.text, NO_VALUE)
    if is_number.any() and (is_number | is_gap).all():
        numbers = Distinct.of(_levels(typed.text).set(pl.Series(is_gap), None))
        return _sorted(Labels(numbers.text, typed.spread(numbers.codes, -1)))
    return _sorted(read_levels(table, column, typed, fit_rows))


def read_clients(table: Grid, column: str, fit_rows: Mask) -> Labels:
    """A column of sorted names, in which "NA" and "007" are names like any other."""
    cells = table.read(column)
    distinct = Distinct.of(cells)
    if cells.dtype != pl.String:
        return _sorted(Labels(distinct.text, distinct.codes))
    names = distinct.text.str.normalize("NFC")
    spaced = names.str.replace_all(r"\s+", " ")
    keys = _folded(spaced)
    if column == table.stem_column:
        keys = names
    elif _case_matters(spaced, keys):
        keys = spaced
    return _sorted(_merged(table, column, distinct, fit_rows, keys, names))


def _case_matters(names: pl.Series, keys: pl.Series) -> bool:
    """Whether names are codes such as "aB3x" and "Ab3X", and not one name typed in several ways."""
    typed = (names == names.str.to_lowercase()) | (names == names.str.to_uppercase())
    mixed = ~typed & names.str.contains(r"^\S*[\p{Ll}0-9]\p{Lu}\S*$")
    return bool((mixed & keys.is_duplicated()).sum() > 2 or keys.filter(mixed).is_duplicated().any())


def _levels(text: pl.Series) -> pl.Series:
    """Text without stray spaces or a last full stop, and numbers in their shortest form."""
    tidy = (
        text.str.normalize("NFKC")
        .str.replace_all(r"\s+", " ")
        .str.strip_chars()
        .str.replace(r"([^.])\.$", "${1}")
    )
    shortest = (
        tidy.str.replace(r"^(-?[1-9][0-9]{0,2}),([0-9]{3})$", "${1}${2}")
        .str.replace(",", ".", literal=True)
        .str.replace(r"(\.[0-9]*?)0*$", "${1}")
        .str.strip_suffix(".")
        .str.replace(r"^\+?(-?)0*([0-9])", "${1}${2}")
    )
    return shortest.zip_with(tidy.str.contains(r"^[+-]?[0-9]+(?:[.,][0-9]+)?$").fill_null(False), tidy)


def _folded(text: pl.Series) -> pl.Series:
    return text.str.to_uppercase().str.to_lowercase()  # upper case first, so that ß is ss


def _keys(text: pl.Series, levels: pl.Series, missing: tuple[str, ...] = MISSING) -> pl.Series:
    """The folded levels, with null where the text marks a missing cell."""
    return _folded(levels).set(pl.Series(is_one_of(text, missing)), None)


def _merged(
    table: Grid, column: str, distinct: Distinct, fit_rows: Mask, keys: pl.Series, names: pl.Series
) -> Labels:
    """One label for each key that is not null, under the name that most of `fit_rows` give it."""
    counts = distinct.counts(fit_rows)
    frame = pl.DataFrame({"key": keys, "name": names, "typed": distinct.text, "count": counts})
    frame = frame.drop_nulls("key").with_columns(pl.col("count").sum().over("name"))
    frame = frame.sort("key", "count", "name", descending=[False, True, False])
    chosen = frame.filter(pl.col("key").is_first_distinct())
    others = frame.filter(~pl.col("key").is_first_distinct())
    if others.height:
        key, _, typed, _ = others.row(0)
        usual = chosen.filter(pl.col("key") == key)["typed"][0]
        more = f" So were {counted(others.height - 1, 'other spelling')}." if others.height > 1 else ""
        table.warn(f"In column {shown(column)}, {shown(typed)} was read as {shown(usual)}.{more}")
    return Labels(chosen["name"], distinct.spread(positions(keys, chosen["key"]), -1))


def _sorted(labels: Labels) -> Labels:
    ranks = labels.names.rank("ordinal").to_numpy().astype(np.int32) - 1
    return Labels(labels.names.sort(), Distinct(labels.names, labels.codes).spread(ranks, -1))

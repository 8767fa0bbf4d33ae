"""Numbers as people write them: either decimal mark, thousands marks, signs, percent, currency and units."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.ambiguity import Evidence, evidence_from, resolve
from evenfed.data.tables.cells import NO_VALUE, Distinct, Mask, is_one_of, mask
from evenfed.data.tables.grid import Grid
from evenfed.errors import shown

_POINT, _COMMA = 1, -1
_FEW = 20  # different numbers, up to which they can be codes
_FEWEST_FRACTIONS = 5
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|Fr\.|Rs\.?|kr\.?|zł)"
_DECORATED = (
    rf"^(?P<lead>[(+-]*) ?(?P<before>{_CURRENCY})? ?(?P<sign>[(+-]?)"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?(?:[eE][+-]?[0-9]+)?)"
    r"(?P<trail>[)-]?)(?P<gap> ?)(?P<after>[%°\p{Sc}\p{L}][^\s0-9()]{0,9}[23]?)?(?P<close>\)?)$"
)
_SINGULAR = r"^(minute|hour|hr|day|night|week|month|year|yr|lb)$"
_SURELY_DECIMAL = r"^[+-]?(?:0|[0-9]{4,})?\.[0-9]|\.(?:[0-9]{1,2}|[0-9]{4,})$"
AMBIGUOUS_POINT = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"


@dataclass(frozen=True)
class Numbers:
    """A column's numbers, or its dates as days since 1970, with NaN for a missing cell."""

    values: NDArray[np.float64]
    form: str = ""  # how the cells were written, as in `Column.form`
    are_dates: bool = False


def read_numbers(table: Grid, column: str, fit_rows: Mask, remedy: str) -> Numbers:
    """A column that must hold numbers. Only `fit_rows` decide how it is read."""
    cells = table.read(column)
    plain = plain_numbers(table, column, cells)
    return plain or NumberParser(Distinct.of(cells), fit_rows).read(table, column, remedy)


def plain_numbers(table: Grid, column: str, cells: pl.Series) -> Numbers | None:
    """The fast path: a column of typed numbers, or of text that has only one reading as numbers."""
    if cells.dtype == pl.String:
        for part in (cells.head(100), cells):
            numbers = part.cast(pl.Float64, strict=False)
            has_words = numbers.null_count() > part.null_count()
            if has_words and not is_one_of(part.filter(numbers.is_null()).drop_nulls(), NO_VALUE).all():
                return None
        if _may_hold_thousands(table, cells, numbers):
            return None
    elif cells.dtype.is_numeric():
        numbers = cells.cast(pl.Float64)
    else:
        return None
    return Numbers(_finite(table, column, numbers.to_numpy()))


def _may_hold_thousands(table: Grid, cells: pl.Series, numbers: pl.Series) -> bool:
    """Whether points might be thousands marks, as in 1.234."""
    if not (table.files or table.is_sheet) and cells.head(100).str.contains(_SURELY_DECIMAL).any():
        return False
    has_points = (numbers != numbers.round()).any() or cells.str.contains(".", literal=True).any()
    return bool(has_points and cells.str.contains(AMBIGUOUS_POINT).any())


def _finite(table: Grid, column: str, values: NDArray[np.float64]) -> NDArray[np.float64]:
    if (infinite := np.isinf(values)).any():
        raise table.refusal(column, infinite, "is infinite. Put a number there, or leave the cell empty.")
    return values


def both_readings(text: pl.Series) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each cell by itself, with a decimal point and with a decimal comma; NaN where it rules that out."""
    return _readings(_undecorated(text)[0])


class NumberParser:
    """The distinct cells of a text column, each read with a decimal point and with a decimal comma."""

    def __init__(self, distinct: Distinct, fit_rows: Mask) -> None:
        self.distinct, self.fit_rows = distinct, fit_rows
        self.counts = distinct.counts(fit_rows)
        self.blank = is_one_of(distinct.text, NO_VALUE)
        digits, units = _undecorated(distinct.text)
        self.point, self.comma = _readings(digits)
        self.lower = np.fmin(self.point, self.comma)  # NaN only where neither reading fits
        numeric = ~np.isnan(self.lower)
        self.unit, agrees = _common_unit(units, self.counts * numeric, np.abs(self.lower))
        self.invalid = ~self.blank & ~(numeric & agrees)

    def are_numbers(self) -> bool:
        """Whether the column is meant as numbers, and not as codes of which some are words."""
        seen = (self.counts > 0) & ~self.blank
        good, words = seen & ~self.invalid, seen & self.invalid
        values = np.unique(self.lower[good])
        if not words.any() and not _is_word(self.unit):
            return bool(good.any())
        cells, fractions = self.counts[good].sum(), np.count_nonzero(values != np.round(values))
        most_codes = _FEW // 2 if self.counts[words].sum() <= cells / 20 else _FEW
        many = len(values) > most_codes or fractions > 5 or len(values) > max(4, cells / 2)
        return bool(many and len(values) >= words.sum())

    def read(self, table: Grid, column: str, remedy: str) -> Numbers:
        """Each row's number."""
        spread = self.distinct.spread
        if (invalid := spread(self.invalid, False)).any():
            kind = f"a number in {self.unit}" if self.unit else "a number"
            raise table.refusal(column, invalid, f"is not {kind}. {remedy}")
        values = spread(np.where(np.isnan(self.point), self.comma, self.point), np.nan)
        two_ways = (self.point != self.comma) & ~np.isnan(self.point) & ~np.isnan(self.comma)
        if (ambiguous := spread(two_ways, False)).any():
            commas = self._marks(table, column, ambiguous, two_ways) == _COMMA
            values = np.where(ambiguous & commas, spread(self.comma, np.nan), values)
            if table.options.decimal is None:
                values = self._with_both_marks(table, column, values, ambiguous)
        return Numbers(_finite(table, column, values), self.unit)

    def _with_both_marks(self, table: Grid, column: str, values: np.ndarray, ambiguous: Mask) -> np.ndarray:
        """Read 1,495 as 1.495 among numbers such as 1.508, as when sites' files were joined."""
        text, spread = self.distinct.text, self.distinct.spread
        as_decimal = spread(np.where(np.abs(self.point) < np.abs(self.comma), self.point, self.comma), np.nan)
        grouped = ambiguous & (values != as_decimal)
        deciding, others = grouped & self.fit_rows, ~grouped & self.fit_rows & ~np.isnan(values)
        if not deciding.any() or np.count_nonzero(values[others] % 1) < _FEWEST_FRACTIONS:
            return values
        row = int(deciding.argmax())
        cell = text[int(self.distinct.codes[row])]
        mark, other = (",", "point") if "," in cell else (".", "comma")
        has_mark = spread(mask(text.str.contains(mark, literal=True)), False) & others
        surely_decimal = spread(np.isnan(self.point if mark == "," else self.comma), False)
        sizes, typical = np.abs(values[others]), np.median(np.abs(as_decimal[deciding]))
        stands_apart = sizes.min() <= typical <= sizes.max() < np.abs(values[deciding]).min() / 10
        if (has_mark & ~surely_decimal).any() or not (stands_apart or has_mark.sum() >= _FEWEST_FRACTIONS):
            return values
        table.warn(
            f"{table.place(row)}: column {shown(column)} has both decimal marks, so {shown(cell)} was read "
            f"as {as_decimal[row]:g}, like its other values. If it marks thousands, pass --decimal {other}."
        )
        return np.where(grouped, as_decimal, values)

    def _marks(self, table: Grid, column: str, ambiguous: Mask, two_ways: Mask) -> Evidence:
        """Each row's decimal mark."""
        evidence_of = _sheet_evidence if table.is_sheet else _text_evidence
        own = evidence_of(self.distinct.text) if table.is_sheet else evidence_from(self.point, self.comma)
        evidence = self.distinct.spread(own, 0)
        given = {"point": _POINT, "comma": _COMMA, None: 0}[table.options.decimal]
        if given and not (evidence * self.fit_rows == -given).any():
            return np.full(len(table), given, np.int8)
        marks = resolve(table, evidence, ambiguous, self.fit_rows, evidence_of)
        unresolved = ambiguous & (marks == 0)
        if unresolved.any() and table.delimiter != ",":
            has_comma = self.distinct.spread(two_ways & mask(self.distinct.text.str.contains(",")), False)
            if (refused := unresolved & has_comma).any():
                problem = "has a comma that may mark decimals or thousands."
                raise table.refusal(column, refused, f"{problem} Pass --decimal comma or --decimal point.")
            if table.delimiter == ";" or table.is_sheet:
                table.warn(
                    f"Points in column {shown(column)} were read as decimal marks. "
                    "If they mark thousands, pass --decimal comma."
                )
        return marks


def _undecorated(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell as a sign and digits, with percent as an exponent; and its currency, unit or percent sign."""
    if (mask(text.str.contains(r"^[+-]?[0-9.,]+$")) | is_one_of(text, NO_VALUE)).all():
        return text, pl.repeat(None, len(text), dtype=pl.String, eager=True)
    tidy = text.str.normalize("NFKC").str.replace_many(["−", "–", "’"], ["-", "-", "'"])
    parts = tidy.str.extract_groups(_DECORATED).struct.unnest()
    signs = pl.concat_str("lead", "sign", "trail", "close")
    percent = pl.col("after").eq_missing("%")
    digits = pl.concat_str(
        signs.replace_strict({"": "", "+": "", "-": "-", "()": "-"}, default=None),
        pl.col("digits"),
        pl.when(percent).then(pl.lit("e-2")).otherwise(pl.lit("")),
    )
    infinite = pl.lit(tidy.str.contains(r"(?i)^[+-]?(?:inf|infinity|∞)$"))
    found = parts.select(
        digits=pl.when(infinite).then(pl.lit("1e999")).otherwise(digits),
        unit=pl.when(pl.col("before").is_not_null() | pl.col("after").is_not_null()).then(
            pl.concat_str("before", "after", ignore_nulls=True)
        ),
    )
    return found["digits"], found["unit"].str.replace(_SINGULAR, "${1}s")


def _readings(digits: pl.Series) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The numbers if the decimal mark is a point, and if it is a comma; NaN where a cell rules that out."""
    readings = []
    for decimal, group in (".,", ",."):
        # Groups of three, or of two as in India.
        whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}}"
        fits = mask(digits.str.contains(rf"^[+-]?(?:{whole})(?:[{decimal}][0-9]*)?(?:[eE][+-]?[0-9]+)?$"))
        plain = digits.str.replace_many([group, "'", " ", decimal], ["", "", "", "."])
        readings.append(np.where(fits, plain.cast(pl.Float64, strict=False).to_numpy(), np.nan))
    return readings[0], readings[1]


def _text_evidence(text: pl.Series) -> Evidence:
    return evidence_from(*both_readings(text))


def _sheet_evidence(cells: pl.Series) -> Evidence:
    """In a sheet, 12.5 may be a typed number, which tells nothing of how its text was written."""
    return _text_evidence(cells) * mask(cells.cast(pl.Float64, strict=False).is_null())


def _common_unit(units: pl.Series, counts: NDArray[np.int64], sizes: NDArray[np.float64]) -> tuple[str, Mask]:
    """The column's unit, and the cells that agree with it. One "12 kg" among bare numbers does not."""
    bare = mask(units.is_null())
    totals = pl.DataFrame({"unit": units, "count": counts}).drop_nulls().group_by("unit").sum()
    if not totals["count"].sum():
        return "", bare
    unit, count = totals.sort("count", "unit", descending=True).row(0)
    whole_percents = bare & (sizes > 1) if unit == "%" else np.zeros_like(bare)  # 12 beside 13%
    if count <= counts[bare if _is_word(unit) else whole_percents].sum():
        return "", bare
    return unit, mask(units == unit) | (bare & ~whole_percents)


def _is_word(unit: str) -> bool:
    return bool(unit) and not pl.Series([unit]).str.contains(rf"^(?:%|{_CURRENCY})$").item()

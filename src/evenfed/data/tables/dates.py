"""Dates and times in the usual spellings, as days since 1970.

Polars reads the dates. It cannot tell a cell's form or whether the day comes first, it takes 1.2.10 for a
date and 55 for 2055, and its times stop at 24 hours.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenfed.data.tables.ambiguity import Evidence, evidence_from, resolve
from evenfed.data.tables.cells import NO_VALUE, Distinct, Mask, is_one_of, mask
from evenfed.data.tables.grid import Grid
from evenfed.data.tables.numbers import Numbers
from evenfed.errors import shown

Days = NDArray[np.float64]

_DAY_FIRST, _MONTH_FIRST = 1, -1
_MICROSECONDS = 86_400e6
_SERIAL_OF_1970 = 25_569
_TIME = (
    r"(?P<hour>[0-9]{1,3}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-6][0-9](?:[.,][0-9]+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<zone_sign>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?"
)
_TIMESTAMP = rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>.*?)(?:(?:^|t|:|,? (?:at )?){_TIME})?$"
_DAY, _YEAR, _NAME, _GAP = "[0-9]{1,2}", "[0-9]{4}|[0-9]{2}", "[a-z]{3,9}", "[-/., ]{0,2}"
_UNAMBIGUOUS_FORMS = (
    rf"(?P<year>[0-9]{{4}})[-/.年] ?(?P<month>{_DAY}|{_NAME})[-/.月] ?(?P<day>{_DAY})[日.]?",
    r"(?P<year>(?:19|20)[0-9]{2})[-/](?P<month>[0-9]{2})(?P<day>)",
    r"(?P<month>[0-9]{2})[-/](?P<year>(?:19|20)[0-9]{2})(?P<day>)",
    rf"(?P<day>{_DAY})(?:st|nd|rd|th)?{_GAP}(?P<month>{_NAME}){_GAP}(?P<year>{_YEAR})",
    rf"(?P<month>{_NAME}){_GAP}(?:(?P<day>{_DAY})(?:st|nd|rd|th)?[-/, ]{{1,2}})?(?P<year>[0-9]{{4}})",
    rf"(?P<month>{_NAME}){_GAP}(?P<day>{_DAY})[-/, ]{{1,2}}(?P<year>[0-9]{{2}})",
)
# With points and a short year, only 01.02.03 is a date; 1.2.10 is a version.
_AMBIGUOUS_FORM = (
    rf"^(?:{_DAY}[-/]{_DAY}[-/](?:{_YEAR})|{_DAY}\. ?{_DAY}\. ?[0-9]{{4}}|(?:[0-9]{{2}}\.){{2}}[0-9]{{2}})$"
)


def typed_dates(cells: pl.Series) -> Numbers | None:
    """The days of a column whose type is date or datetime."""
    if cells.dtype not in (pl.Date, pl.Datetime):
        return None
    days = _floats(cells) if cells.dtype == pl.Date else _floats(cells.dt.epoch("us")) / _MICROSECONDS
    return Numbers(days, are_dates=True)


def compact_dates(numbers: Days) -> Days:
    """The days of numbers such as 20240131; NaN for any other."""
    known = np.where((numbers >= 1900_01_01) & (numbers < 2100_00_00) & (numbers % 1 == 0), numbers, 0)
    digits = pl.Series(known).cast(pl.Int32).cast(pl.String)
    return _floats(digits.str.to_date("%Y%m%d", strict=False))


def serial_dates(numbers: Days) -> Days:
    """The days of a spreadsheet's serial numbers, which count from 1900."""
    return np.where((numbers > 60) & (numbers < 100_000), numbers - _SERIAL_OF_1970, np.nan)


def may_be_dates(text: pl.Series) -> bool:
    """A quick look at some cells, which spares most columns the full reading."""
    sample = text.gather_every(len(text) // 200 + 1)
    return bool(
        sample.str.contains(r"[0-9].*[-/.:年 ].*[0-9]|[0-9]{1,2}[A-Za-z]{3}[0-9]|[A-Za-z]{3}.[0-9]{4}").any()
    )


class DateParser:
    """The distinct cells of a text column, each read with the day first and with the month first."""

    def __init__(self, distinct: Distinct, fit_rows: Mask, order: str | None) -> None:
        self.distinct, self.fit_rows = distinct, fit_rows
        self.blank = is_one_of(distinct.text, NO_VALUE)
        self.day_first, self.month_first, self.ordered = _readings(distinct.text, year_first=order == "ymd")
        self.invalid = ~self.blank & np.isnan(self.day_first) & np.isnan(self.month_first)

    def are_dates(self) -> bool:
        """Whether the column is meant as dates."""
        counts = self.distinct.counts(self.fit_rows) * ~self.blank
        dates, words = counts[~self.invalid], counts[self.invalid]
        many = np.count_nonzero(dates) > max(20, int(np.count_nonzero(words)))
        return bool(many or dates.sum() > words.sum())

    def read(self, table: Grid, column: str, remedy: str, usual: str = "") -> Numbers:
        """Each row's days. `usual` is the order to assume where nothing in the file tells."""
        spread = self.distinct.spread
        day_first, month_first = spread(self.day_first, np.nan), spread(self.month_first, np.nan)
        orders = self._orders(table, column, usual)
        values = np.where(orders == _MONTH_FIRST, month_first, day_first)
        values = np.where((orders == 0) & np.isnan(values), month_first, values)
        if (invalid := np.isnan(values) & ~spread(self.blank, True)).any():
            raise table.refusal(column, invalid, f"is not a date like the others. {remedy}")
        used = orders[spread(self.ordered, False) & self.fit_rows]
        order = {_DAY_FIRST: "dmy", _MONTH_FIRST: "mdy"}.get(int(np.sign(used.sum())), "")
        return Numbers(values, order, are_dates=True)

    def _orders(self, table: Grid, column: str, usual: str) -> Evidence:
        known = {"dmy": _DAY_FIRST, "mdy": _MONTH_FIRST, "ymd": _DAY_FIRST}
        if table.options.date_order:
            return np.full(len(table), known[table.options.date_order], np.int8)
        ambiguous = self.distinct.spread(np.abs(self.day_first - self.month_first) > 0, False)
        evidence = self.distinct.spread(evidence_from(self.day_first, self.month_first), 0)
        orders = resolve(table, evidence, ambiguous, self.fit_rows, _text_evidence)
        dotted = self.distinct.spread(mask(self.distinct.text.str.contains(r"^[0-9]{1,2}\.")), False)
        orders[dotted & (orders == 0)] = _DAY_FIRST  # nobody writes month.day.year by custom
        if (unresolved := ambiguous & (orders == 0)).any():
            if not usual:
                problem = "may have the day or the month first. Pass --date-order dmy or --date-order mdy."
                raise table.refusal(column, unresolved, problem)
            orders[unresolved] = known[usual]
            table.warn(
                f"Dates in column {shown(column)} were read in the order {usual}, as in training. "
                "If that is wrong, pass --date-order."
            )
        return orders


def _text_evidence(text: pl.Series) -> Evidence:
    return evidence_from(*_readings(text, False)[:2]) if may_be_dates(text) else np.zeros(len(text), np.int8)


def _readings(text: pl.Series, year_first: bool) -> tuple[Days, Days, Mask]:
    """Days with the day first and with the month first, and the cells whose form leaves the order open."""
    tidy = text.str.normalize("NFKC").str.to_lowercase()
    stamps = tidy.str.extract_groups(_TIMESTAMP).struct.unnest()
    dates = Distinct.of(stamps["date"])  # far fewer than the moments
    sure = np.where(mask(dates.text == ""), 0.0, np.nan)  # a time alone
    for form in _UNAMBIGUOUS_FORMS:
        parts = dates.text.str.extract_groups(f"^{form}$").struct.unnest()
        day = parts["day"].replace("", "1").fill_null("1")
        sure = np.fmin(sure, _days(parts["year"], parts["month"], day))
    ordered = mask(dates.text.str.contains(_AMBIGUOUS_FORM))
    a, b, c = dates.text.str.extract_groups(r"^([0-9]+)\D+([0-9]+)\D+([0-9]+)$").struct.unnest()
    day_first, month_first = (_days(a, b, c),) * 2 if year_first else (_days(c, b, a), _days(c, a, b))
    clock = _time_of_day(stamps)
    day_first, month_first = (
        (dates.spread(np.where(ordered, days, sure), np.nan) * _MICROSECONDS + clock) / _MICROSECONDS
        for days in (day_first, month_first)
    )
    return day_first, month_first, dates.spread(ordered, False)


def _time_of_day(stamps: pl.DataFrame) -> Days:
    """Microseconds from midnight, in UTC where a zone is given."""
    hour, minute, second, zone_hour, zone_minute = (
        np.nan_to_num(_floats(stamps[part].str.replace(",", ".")))
        for part in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    hour = np.where(mask(stamps["half"].is_not_null()), hour % 12 + 12 * mask(stamps["half"] == "pm"), hour)
    zone = np.where(mask(stamps["zone_sign"] == "-"), -1, 1) * (zone_hour * 60 + zone_minute)
    return (hour * 60 + minute - zone) * 60e6 + np.round(second * 1e6)


def _floats(cells: pl.Series) -> Days:
    return cells.cast(pl.Float64, strict=False).to_numpy()


def _days(year: pl.Series, month: pl.Series, day: pl.Series) -> Days:
    """Days since 1970, or NaN where there is no such date. Years of two digits are 1950 to 2049."""
    year = year.str.replace("^[0-4][0-9]$", "20${0}").str.replace("^[5-9][0-9]$", "19${0}")
    text = year.str.extract("^([1-9][0-9]{3})$") + " " + month.replace("sept", "sep") + " " + day
    numbered, named = (text.str.to_date(form, strict=False) for form in ("%Y %m %d", "%Y %B %d"))
    return _floats(numbered.fill_null(named))

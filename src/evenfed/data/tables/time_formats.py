"""SPSS, Stata and SAS hold a date as a count, and only the column's display format says of what."""

import re
from dataclasses import dataclass
from datetime import date

import polars as pl

_DAY = 86_400
_1960, _1582 = date(1960, 1, 1), date(1582, 10, 14)
_UNIX = date(1970, 1, 1)
_MOST_DAYS = 3_000_000  # past the year 9999

_SAS_DATES = (
    r"DATE|DAY|DOWNAME|JULDAY|JULIAN|MINGUO|NENGO|MONNAME|MONTH|MONYY|QTRR?|YEAR|YYMON|WEEK(DAT[EX]|DAY|[UVW])"
    r"|WORDDAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(B|E|IS)8601DA|NLDATE\w*|EURDF(D[DEN]|[MW]\w+)"
)
_SAS_MOMENTS = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM\w*|EURDFDT"
)
_SAS_TIMES = r"TIME|TIMEAMPM|HHMM|HOUR|MMSS|TOD|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM\w*"


@dataclass(frozen=True)
class Clock:
    """What a count means: so many seconds, or parts of a year, from an origin. Without one, a duration."""

    origin: date | None
    seconds: float = 1
    in_a_year: int = 0

    def read(self, counts: pl.Series) -> pl.Series:
        """Moments; or a duration in days, as a time alone is in any table."""
        if self.origin is None:
            return counts * self.seconds / _DAY
        seconds = self._periods(counts) if self.in_a_year else counts * self.seconds
        seconds += (self.origin - _UNIX).days * _DAY
        if (seconds.abs() > _MOST_DAYS * _DAY).any():  # not dates, whatever the format says
            return counts
        return (seconds * 1000).round().cast(pl.Int64).cast(pl.Datetime("ms"))

    def _periods(self, counts: pl.Series) -> pl.Series:
        """The seconds from 1960 to each period's first day. Stata's year has exactly 52 weeks."""
        counts = counts.clip(-1e6, 1e6).floor().cast(pl.Int64)
        year, part = counts // self.in_a_year + _1960.year, counts % self.in_a_year
        month, days = (1, part * 7) if self.in_a_year == 52 else (part * (12 // self.in_a_year) + 1, 0)
        day = pl.date(pl.lit(year.clip(-99_999, 99_999)), pl.lit(month), 1)
        first = pl.select(day).to_series().cast(pl.Float64)
        return (first + days - (_1960 - _UNIX).days) * _DAY


def spss_clock(written: str) -> Clock | None:
    name = written.rstrip("0123456789.")
    if re.fullmatch(r"[AEJS]?DATE|DATETIME|YMDHMS|MOYR|QYR|WKYR", name):
        return Clock(_1582)
    return Clock(None) if re.fullmatch(r"[DM]?TIME", name) else None


def sas_clock(written: str) -> Clock | None:
    clocks = {_SAS_DATES: Clock(_1960, _DAY), _SAS_MOMENTS: Clock(_1960), _SAS_TIMES: Clock(None)}
    name = written.upper().rstrip("0123456789.")
    return next((clock for names, clock in clocks.items() if re.fullmatch(names, name)), None)


def stata_clock(written: str) -> Clock | None:
    """A year, %ty, is its own number."""
    found = re.match(r"%-?(?:t([cCdwmqh])|d)", written)
    if found is None:
        return None
    unit = (found[1] or "d").lower()
    if unit == "c":
        return Clock(None if re.fullmatch(r"%-?t[cC][HhMmSs:._!aApP]+", written) else _1960, 0.001)
    return Clock(_1960, _DAY, {"w": 52, "m": 12, "q": 4, "h": 2}.get(unit, 0))

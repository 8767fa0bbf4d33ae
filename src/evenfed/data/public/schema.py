"""The schema file: each column's range or values, as they are known without looking at the rows."""

import math
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from evenfed.errors import InputError, did_you_mean, shown
from evenfed.files import read_toml
from evenfed.labels import plain_name
from evenfed.packing import message

DRAFT = "# DRAFT"  # starts a line of one that nobody has checked
INPUTS, TARGET = "x", "y"  # of rows that have no named columns
EPOCH = date(1970, 1, 1)
_LARGEST = 1e30
_FORM = 'Give it min and max, or values = ["a", "b"].'


@message
@dataclass(frozen=True)
class PublicColumn:
    """A range, of numbers or of days since 1970; or else `values`."""

    name: str
    low: float = 0.0
    high: float = 0.0
    values: tuple[Any, ...] = ()
    is_date: bool = False
    order: str = ""  # of a date's day and month, where a cell leaves that open

    @property
    def note(self) -> str:
        if self.values:
            return f"{len(self.values):,} listed"
        ends = (self.low, self.high)
        days = (date.fromordinal(EPOCH.toordinal() + int(end)) for end in ends)
        return " to ".join(map(str, days) if self.is_date else (f"{end:g}" for end in ends))


@message
@dataclass(frozen=True)
class PublicSchema:
    file: str  # its name, for messages
    columns: tuple[PublicColumn, ...]
    is_draft: bool = False

    def find(self, name: str) -> PublicColumn | None:
        """By any spelling that would find a table's column."""
        exact = {one.name: one for one in self.columns}
        loose = {plain_name(one.name): one for one in reversed(self.columns)}
        return exact.get(name) or loose.get(plain_name(name)) or exact.get(f"column_{name}")

    def require(self, name: str, what: str) -> PublicColumn:
        if (column := self.find(name)) is None:
            hint = did_you_mean(name, (one.name for one in self.columns))
            raise InputError(f"{self.file} has no column {shown(name)}, which is {what}. Add it.{hint}")
        return column


def read_schema(path: Path) -> PublicSchema:
    text, given = read_toml(path, "schema")
    if others := [key for key in given if key != "columns"]:
        raise InputError(
            f"{path} has {shown(others[0])} outside its columns. Start each with [columns.NAME]."
        )
    if not (isinstance(entries := given.get("columns"), dict) and entries):
        raise InputError(
            f"{path} has no columns. Start each with [columns.NAME]; evenfed schema drafts them."
        )
    columns = tuple(_column(f"{path}, column {shown(name)}", name, one) for name, one in entries.items())
    return PublicSchema(path.name, columns, any(line.startswith(DRAFT) for line in text.splitlines()))


def _column(place: str, name: str, entry: Any) -> PublicColumn:
    if not isinstance(entry, dict):
        raise InputError(f"{place}: it must be a section, [columns.NAME]. {_FORM}")
    for key, value in entry.items():
        if isinstance(value, dict):
            raise InputError(f'{place}: a name with a dot needs quotes, as in [columns."{name}.{key}"].')
        if key not in (known := ("min", "max", "values", "order")):
            raise InputError(f"{place}: there is no setting {shown(key)}.{did_you_mean(key, known)} {_FORM}")
    if entry.keys() == {"values"}:
        return PublicColumn(name, values=_values(place, entry["values"]))
    if entry.keys() - {"order"} != {"min", "max"}:
        raise InputError(f"{place}: it has {' and '.join(entry) or 'no setting'}. {_FORM}")
    ends = entry["min"], entry["max"]
    if is_date := all(isinstance(end, date) for end in ends):
        low, high = (end.toordinal() - EPOCH.toordinal() for end in ends)
    elif all(type(end) in (int, float) and abs(end) < _LARGEST for end in ends):
        low, high = ends
    else:
        raise InputError(f"{place}: min and max must be two finite numbers or two dates, without quotes.")
    if not float(high) - float(low) > 1 / _LARGEST:
        raise InputError(f"{place}: min must be below max. Widen the range, or remove the column.")
    if (order := entry.get("order", "")) not in ("", *("dmy", "mdy") * is_date):
        raise InputError(f'{place}: order is for dates, and must be "dmy" or "mdy".')
    return PublicColumn(name, float(low), float(high), is_date=is_date, order=order)


def _values(place: str, values: Any) -> tuple[Any, ...]:
    def is_sound(value: Any) -> bool:
        return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))

    if not (isinstance(values, list) and values and all(map(is_sound, values))):
        raise InputError(f'{place}: values must be a list of texts or numbers, such as ["a", "b"].')
    return tuple(dict.fromkeys(values))

"""A typed field with its help and limits, and the checking of a group of them."""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from evenfed.errors import InputError, choose_from, did_you_mean


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    choices: Collection[str] = (),
    metavar: str | None = None,
    python_only: bool = False,
    or_function: bool = False,
) -> Any:
    """Declare a field of an `Options` group. A default of None means "not given"."""
    limits = {"minimum": minimum, "above": above, "maximum": maximum, "choices": choices}
    limits["or_function"] = or_function
    shown = {"help": help, "metavar": metavar, "python_only": python_only}
    return field(default=default, metadata=limits | shown)


def flag(name: str) -> str:
    """The command's spelling of a keyword."""
    return "--" + name.replace("_", "-")


def kind_of(declared: Field[Any]) -> Any:
    """The field's type without `| None` or parameters: bool, int, float, str, Path, tuple, dict or Any."""
    kind = get_args(declared.type)[0] if isinstance(declared.type, UnionType) else declared.type
    return get_origin(kind) or kind


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options that converts and checks its values when it is made."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if callable(value) and declared.metadata.get("or_function"):
                continue
            if value is not None and "help" in declared.metadata:
                label = self.label(declared.name)
                value = _converted(value, kind_of(declared), label)
                _check_limits(value, declared.metadata, label)
                object.__setattr__(self, declared.name, value)

    def label(self, name: str) -> str:
        """How a message names one of the fields."""
        return flag(name)

    def given(self) -> dict[str, Any]:
        """The values that differ from their defaults."""
        pairs = ((declared, getattr(self, declared.name)) for declared in fields(self))
        return {declared.name: value for declared, value in pairs if value != declared.default}


def fields_of(*groups: type[Options]) -> dict[str, Field[Any]]:
    """By name, so that an option of two groups comes once."""
    return {entry.name: entry for group in groups for entry in fields(group)}


def sort_keywords(keywords: Mapping[str, Any], *groups: type[Options]) -> list[Any]:
    """One checked instance of each group from mixed keywords. `no_x=True` is `x=False`, as in the flags."""
    declared = fields_of(*groups)
    values = {}
    for name, value in keywords.items():
        positive = name.removeprefix("no_")
        if name not in declared and positive in declared and kind_of(declared[positive]) is bool:
            name, value = positive, False if value else None
        if name not in declared:
            raise InputError(f'There is no option "{name}".{did_you_mean(name, declared)}')
        if value is not None:
            values[name] = value
    return [
        group(**{entry.name: values[entry.name] for entry in fields(group) if entry.name in values})
        for group in groups
    ]


def _converted(value: Any, kind: Any, label: str) -> Any:
    if kind in (int, float):
        return checked_number(value, kind, label)
    if kind is bool:
        if value not in (True, False):
            raise InputError(f"{label} must be True or False, not {value!r}.")
        return bool(value)
    if kind is str and not isinstance(value, str):
        if not isinstance(value, Integral):  # a column may be named by its number
            raise InputError(f"{label} must be text, not {type(value).__name__}.")
        return str(value)
    if kind is Path:
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{label} must be a path, not {type(value).__name__}.")
        return Path(value)
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    if kind is tuple:
        entries = value if is_list else str(value).split(",")
        return tuple(name for name in (str(entry).strip() for entry in entries) if name)
    if kind is dict and not isinstance(value, Mapping):
        return dict(_assignment(entry, label) for entry in (value if is_list else [value]))
    return value


def checked_number(value: Any, kind: type, label: str) -> float:
    try:
        number = float(value) if isinstance(value, str | Real) and not isinstance(value, bool) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise InputError(f"{label} must be a {'whole' if kind is int else 'finite'} number, not {value!r}.")
    number = kind(value if isinstance(value, Integral) else number)
    if kind is int and abs(number) >= 2**63:
        raise InputError(f"{label} must be below 2^63, not {value}.")
    return number


def _assignment(entry: str, label: str) -> tuple[str, str]:
    name, equals, value = str(entry).partition("=")
    if not equals or not name.strip():
        raise InputError(f'{label} takes NAME=VALUE, not "{entry}".')
    return name.strip(), value.strip()


def _check_limits(value: Any, limits: Mapping[str, Any], label: str) -> None:
    if limits["choices"] and value not in limits["choices"]:
        raise InputError(f'{label} cannot be "{value}".{choose_from(value, limits["choices"])}')
    if limits["minimum"] is not None and value < limits["minimum"]:
        raise InputError(f"{label} must be at least {limits['minimum']:,}, not {value}.")
    if limits["above"] is not None and value <= limits["above"]:
        raise InputError(f"{label} must be above {limits['above']:,}, not {value}.")
    if limits["maximum"] is not None and value > limits["maximum"]:
        raise InputError(f"{label} must be at most {limits['maximum']:,}, not {value}.")

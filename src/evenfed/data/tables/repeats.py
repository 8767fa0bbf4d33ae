"""Columns that share a name. The second is NAME#2, and the user must say which is meant."""

from collections.abc import Collection
from dataclasses import replace

from evenfed.data.schema import FEATURE_ROLES
from evenfed.data.tables.grid import Repeat
from evenfed.data.tables.purpose import Purpose
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, shown
from evenfed.labels import plain_name


def settle_repeats(table: Table, purpose: Purpose) -> Table:
    """The table, unless a repeated name leaves open which column is to be used."""
    for repeat in table.repeats:
        first, *later = repeat.columns
        if purpose.trained is not None:
            _check_for_predicting(table, repeat, purpose)
            continue
        chosen = [*purpose.expected, *purpose.categories, *purpose.predictions, purpose.client or ""]
        if _is_among(table, first, chosen):
            other = ", and --drop the other unless it is a feature" * purpose.learns
            raise InputError(
                f"{repeat}. Say which you mean, as {shown(f'{first}#1')} or {shown(later[0])}{other}."
            )
        if _is_among(table, first, purpose.dropped):
            unwanted = set(later) - set(map(table.find, [*chosen, *purpose.dropped]))
            table = replace(table, columns=tuple(name for name in table.columns if name not in unwanted))
        elif len(set(repeat.columns) - set(map(table.find, [*chosen, *purpose.dropped]))) > 1:
            if purpose.learns:
                raise InputError(
                    f"{repeat}. Pass --drop {shown(','.join(later))} to keep the first, "
                    f"--drop {shown(','.join([f'{first}#1', *later[:-1]]))} to keep the last, "
                    f"or --drop {shown(first)} to keep none."
                )
            table.warn(f"{repeat}. Only the first answers to that name.")
    return table


def _is_among(table: Table, first: str, names: Collection[str]) -> bool:
    """Whether the bare name is there, without a number."""
    return any(table.find(name) == first and plain_name(name) == plain_name(first) for name in names)


def _check_for_predicting(table: Table, repeat: Repeat, purpose: Purpose) -> None:
    """A model that was trained on a file with this repeat knows which to take."""
    assert purpose.trained is not None
    first, *later = repeat.columns
    used = map(table.find, purpose.trained.names(*FEATURE_ROLES, "client"))
    known = {table.find(column.name) for column in purpose.trained.columns}
    if first in used and any(
        column not in known and not table.text(column).equals(table.text(first)) for column in later
    ):
        raise InputError(f"{repeat}, and the model takes one. Remove or rename the others.")

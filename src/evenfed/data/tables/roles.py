"""The roles that options give to columns, and the columns that fix the split."""

import numpy as np
from numpy.typing import NDArray

from evenfed.data.parts import PARTS
from evenfed.data.schema import Role
from evenfed.data.tables.cells import MISSING, Distinct, is_one_of, shown
from evenfed.data.tables.grid import Grid
from evenfed.errors import InputError
from evenfed.options.data import DataOptions

NO_PART = -1


def given_roles(table: Grid, options: DataOptions) -> dict[str, Role]:
    """The role of each column that an option names."""
    client = options.client or table.stem_column
    if client is None and options.target is None:
        raise InputError(
            f"Say which column of {table.name} names each row's client, with --client, "
            f"and which to predict, with --target. {table.listing()}"
        )
    named: list[tuple[Role, str, str | None]] = [
        ("client", "--client", client),
        ("target", "--target", options.target),
    ]
    named += [("split", "--split-column", options.split_column)] if options.split_column is not None else []
    named += [("group", "--group", options.group)] if options.group is not None else []
    roles: dict[str, Role] = {}
    flags: dict[str, str] = {}
    for role, flag, name in named:
        column = table.require(name, flag)
        if column in roles:
            raise InputError(
                f"{flags[column]} and {flag} both name column {shown(column)}. Give each its own."
            )
        roles[column], flags[column] = role, flag
    for column in (table.require(name, "--drop") for name in options.drop):
        if roles.setdefault(column, "dropped") in ("client", "target"):
            raise InputError(f"{flags[column]} names column {shown(column)}, so --drop cannot.")
    for column in (table.require(name, "--categorical") for name in options.categorical):
        roles.setdefault(column, "category")
    if table.stem_column:
        roles.setdefault(table.stem_column, "dropped")
    return roles


def read_parts(table: Grid, column: str) -> NDArray[np.int8]:
    """Each row's part of the split; NO_PART where its cell names none."""
    distinct = Distinct.of(table.read(column))
    parts = distinct.text.str.to_lowercase().replace_strict(PARTS, default=NO_PART)
    return distinct.spread(parts.to_numpy().astype(np.int8), NO_PART)


def read_groups(table: Grid, column: str) -> NDArray[np.int64]:
    """A number for each row's group, whatever the rows' order. A row without one is its own group."""
    distinct = Distinct.of(table.read(column))
    ranks = distinct.text.str.to_lowercase().rank("dense").to_numpy().astype(np.int64) - 1
    groups = distinct.spread(np.where(is_one_of(distinct.text, MISSING), -1, ranks), -1)
    alone = groups < 0
    groups[alone] = len(ranks) + np.arange(alone.sum())
    return groups

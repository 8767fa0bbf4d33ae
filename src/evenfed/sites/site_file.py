"""A site's own file as a federation of one client."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from evenfed.data.federation import Federation
from evenfed.data.leaf import leaf_path
from evenfed.data.public.rows import read_public
from evenfed.data.public.schema import PublicSchema
from evenfed.data.sources import load_source
from evenfed.data.tables import read_table
from evenfed.data.tables.loading import load_table
from evenfed.data.tables.people import names_people
from evenfed.data.tables.subgroups import MOST_VALUES
from evenfed.data.tables.table import Table
from evenfed.errors import InputError, shown
from evenfed.labels import folded
from evenfed.options import DataOptions
from evenfed.sites.gate import RefusedError
from evenfed.sites.policy import FILE as POLICY

_SEE_THERE = "its own terminal says more"
_FEW_NAMES, _FEWEST_ROWS_A_NAME = 12, 5


def read_site_file(
    path: Path,
    name: str,
    options: DataOptions,
    share_names: tuple[str, ...],
    allowed: Sequence[str] | None = None,
    public: PublicSchema | None = None,
) -> Federation:
    """All of the file's rows, or those under the site's name where it holds several clients.

    Columns that are not `allowed` are not read, so that none of their faults can stop a run or name them.
    """
    columns: tuple[str, ...] = ()
    try:
        if leaf_path(path) and public is None:
            return _own_rows(load_source(path, options), name)
        needed = options.needed
        table = load_table(path, options, needed)
        if allowed is not None:
            read = {table.find(column) for column in (*allowed, *needed, options.client or "")}
            if not read - {None, *map(table.find, (*needed, options.client or ""))}:
                raise RefusedError(f"has a {POLICY} whose line for columns allows none to learn from")
            options = replace(
                options, drop=(*options.drop, *(one for one in table.columns if one not in read))
            )
        columns = tuple(set(table.columns) - set(options.drop))
        if public is not None:
            needed += [one.name for one in public.columns]
            return read_public(*_with_client(table, name, options, needed), public, name)
        rows = _own_rows(read_table(*_with_client(table, name, options, needed)), name)
        _refuse_ids(rows, {table.find(column) for column in share_names})
        return rows
    except RefusedError:
        raise
    except InputError as error:
        named = re.search(r'[Cc]olumn ("[^"]*")', str(error))
        if named and "--subgroup takes" in str(error):
            reason = f"has over {MOST_VALUES} values in column {named[1]}, too many for --subgroup"
            raise RefusedError(reason, str(error)) from error
        if named and named[1] in map(shown, columns):
            raise RefusedError(f"cannot use its column {named[1]}, and {_SEE_THERE}", str(error)) from error
        raise RefusedError(f"cannot read its file, and {_SEE_THERE}", str(error)) from error


def _with_client(
    table: Table, name: str, options: DataOptions, needed: list[str]
) -> tuple[Table, DataOptions]:
    if options.target is None:
        raise RefusedError("has a table, so the run needs --target")
    for column in (*needed, *options.categorical):
        if table.find(column) is None:
            lack = f"has no column {shown(column)}"
            raise RefusedError(lack, f"{table.name} {lack}, which the run needs. {table.listing()}")
    client = options.client and table.find(options.client)
    if client is None:
        client = options.client or next(one for one in ("client", "site", "(site)") if not table.find(one))
        names, read = pl.repeat(name, len(table), eager=True), table.read
        table = replace(
            table,
            columns=(client, *table.columns),
            read=lambda column: names if column == client else read(column),
            stem_column=client,
        )
    present = tuple(column for column in options.drop if table.find(column))
    return replace(table, is_part=True), replace(options, client=client, drop=present)


def _own_rows(federation: Federation, name: str) -> Federation:
    if len(federation.clients) > 1:
        own = [client for client in federation.clients if folded(client) == folded(name)]
        if not own:
            raise RefusedError("has a file with several clients in it, none of them under its own name")
        federation = federation.subset(own[:1])
    return replace(federation, clients=(name,))


def _refuse_ids(rows: Federation, shared: set[str | None]) -> None:
    """The names of categories and classes leave the site, and a patient's number reads like one."""
    named = dict(zip(rows.schema.names("category"), rows.features.codes.T, strict=True))
    named |= dict.fromkeys(rows.schema.names("target") if rows.classes else (), rows.target)
    if groups := rows.subgroups:
        named |= dict(zip(groups.columns, groups.codes.T, strict=True))
    for column, codes in named.items():
        count = len(np.unique(codes[codes >= 0]))
        most = _FEW_NAMES if names_people(column) else max(_FEW_NAMES, len(codes) / _FEWEST_ROWS_A_NAME)
        if column not in shared and count > most:
            group = f"--group {shown(column)} or " * (names_people(column) and count < len(codes))
            remedy = f"pass {group}--drop {shown(column)}"
            if groups and column in groups.columns:
                remedy = "leave it out of --subgroup"
            raise RefusedError(
                f"will not send the {count:,} values of column {shown(column)}, which look like ids: "
                f"{remedy}, or have the site join with --share-names {shown(column)}"
            )

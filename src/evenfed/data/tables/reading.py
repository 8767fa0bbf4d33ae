"""A table as a federation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.data.federation import Federation
from evenfed.data.parts import PARTS, TEST, TRAIN
from evenfed.data.schema import Column, Role, Schema
from evenfed.data.tables.cells import MISSING, Distinct, Mask, is_one_of
from evenfed.data.tables.censoring import warn_of_censoring
from evenfed.data.tables.column_checks import ColumnChecks
from evenfed.data.tables.events import read_events, read_exposures
from evenfed.data.tables.features import FeatureReader, stack_features
from evenfed.data.tables.folder import STEM
from evenfed.data.tables.ids import read_keys
from evenfed.data.tables.labels import Labels, read_clients
from evenfed.data.tables.loading import load_table
from evenfed.data.tables.people import PeopleCheck
from evenfed.data.tables.subgroups import read_subgroups
from evenfed.data.tables.table import Table
from evenfed.data.tables.targets import TableTarget, warn_of_odd_classes
from evenfed.errors import InputError, counted, shown, some_names
from evenfed.options.data import DataOptions
from evenfed.tasks.task import read_target, usual_task

NO_PART = -1
_FLAGS = {
    "client": "--client",
    "target": "--target",
    "event": "--event",
    "exposure": "--exposure",
    "split": "--split-column",
    "group": "--group",
    "id": "--id",
}


def read_table(source: Any, options: DataOptions) -> Federation:
    """The federation in a file, a folder of files or a data frame.

    Rows that a split column marks as test rows decide nothing about how the others are read.
    """
    given = (options.client, *options.needed)
    table = source if isinstance(source, Table) else load_table(source, options, list(filter(None, given)))
    roles = given_roles(table, options)
    named = {role: column for column, role in roles.items()}
    table = table.blanking(options.missing, but=[named["client"], named.get("split"), named.get("id")])
    parts = read_parts(table, named["split"]) if "split" in named else None
    fit_rows = table.every_row() if parts is None else parts != TEST

    everyone = read_clients(table, named["client"], fit_rows)
    has_client = everyone.codes >= 0
    _check_filled_down(table, named["client"], everyone)
    as_classes = named["target"] in map(table.find, options.categorical)
    stated = options.task or (usual_task(has_labels=True).name if as_classes else None)
    _check_times_stay(table, named, options.subgroup)
    beside = read_beside(table, named, options.positive)
    usable = has_client if beside is None else has_client & ~np.isnan(beside)
    target = TableTarget(table, named["target"], bool(stated), fit_rows & usable, usable)
    target.beside = beside
    task, values = read_target(target, stated)
    clients = everyone.only(target.known)
    _count_left_out(table, named, everyone, clients, usable, target.known)
    table, fit_rows = table.only(target.known), fit_rows[target.known]
    if parts is not None:
        parts = parts[target.known]
        _check_parts(table, named["split"], parts)

    warn_of_odd_classes(table, named["target"], task.classes or (), values, fit_rows)
    first = task.first(values)
    people = PeopleCheck(table, clients.codes, first, target.is_labels, parts, "group" in named)
    checks = [ColumnChecks(first, target.is_labels, fit_rows, clients.codes)]
    if task.has_events:
        checks.append(ColumnChecks(task.strata(values, "table"), True, fit_rows, clients.codes))
    reader = FeatureReader(table, fit_rows, checks, people)
    if not (task.classes or task.has_second_column()):
        warn_of_censoring(table, named["target"], values, fit_rows)
    notes = {"client": counted(len(clients.names), "client"), "target": task.note}
    if task.has_events:
        notes["event"] = counted(int(values[:, 1].sum()), "event")
    columns = []
    for column in table.columns:
        if (role := roles.get(column)) is None or role == "category":
            columns.append(reader.read(column, categorical=role is not None))
        else:
            if role == "dropped":
                people.check_dropped(column)
            form = STEM if column == table.stem_column else ""
            columns.append(Column(column, role, notes.get(role, ""), form))
    reader.finish()
    groups = read_groups(table, named["group"]) if "group" in named else None
    keys = read_keys(table, named["id"], named.get("group"), clients.codes) if "id" in named else None
    subgroups = read_subgroups(table, options.subgroup, fit_rows)
    positions = None if target.known.all() else np.flatnonzero(target.known)
    name, warnings, height = table.name, tuple(table.warnings), len(table)
    numbers, categories = reader.numbers, reader.categories
    lines, files, file_of_row = table.line_numbers(), table.file_labels(), table.file_of_row
    del table, reader, people, target  # a text file's cells take more room than their numbers
    return Federation(
        clients=tuple(clients.names.to_list()),
        owners=clients.codes,
        features=stack_features(numbers, categories, height),
        target=values,
        learning_task=task,
        schema=Schema("table", tuple(columns), options.missing),
        source=name,
        parts=parts,
        groups=groups,
        split=options.split,
        warnings=warnings,
        lines=lines,
        files=files,
        file_of_row=file_of_row,
        keys=keys,
        subgroups=subgroups,
        positions=positions,
    )


def given_roles(table: Table, options: DataOptions) -> dict[str, Role]:
    """The role of each column that an option names."""
    client = options.client or table.stem_column
    if client is None and options.target is None:
        raise InputError(
            f"Say which column of {table.name} names each row's client, with --client, "
            f"and which to predict, with --target. {table.listing()}"
        )
    named: dict[Role, str | None] = {"client": client, "target": options.target}
    optional: dict[Role, str | None] = {
        "event": options.event,
        "exposure": options.exposure,
        "split": options.split_column,
        "group": options.group,
        "id": options.id,
    }
    named |= {role: name for role, name in optional.items() if name is not None}
    roles: dict[str, Role] = {}
    for role, name in named.items():
        column = table.require(name, _FLAGS[role])
        if (other := roles.setdefault(column, role)) != role:
            raise InputError(
                f"{_FLAGS[other]} and {_FLAGS[role]} both name column {shown(column)}. Give each its own."
            )
    for column in (table.require(name, "--drop") for name in options.drop):
        if roles.setdefault(column, "dropped") in ("client", "target", "event", "exposure"):
            raise InputError(f"{_FLAGS[roles[column]]} names column {shown(column)}, so --drop cannot.")
    for column in (table.require(name, "--categorical") for name in options.categorical):
        roles.setdefault(column, "category")
    if table.stem_column:
        roles.setdefault(table.stem_column, "dropped")
    return roles


def _check_times_stay(table: Table, named: dict[Role, str], subgroups: tuple[str, ...]) -> None:
    """The names of groups leave a site."""
    if "event" in named and named["target"] in map(table.find, subgroups):
        raise InputError(
            f"Column {shown(named['target'])} holds the times, which never leave a client, so --subgroup "
            "cannot name it. Choose a column that is known at the start."
        )


def read_beside(table: Table, named: dict[Role, str], positive: object) -> np.ndarray | None:
    """Every row's event or exposure, if a column has that role."""
    if "event" in named:
        return read_events(table, named["event"], positive)
    return read_exposures(table, named["exposure"]) if "exposure" in named else None


def read_parts(table: Table, column: str) -> NDArray[np.int8]:
    """Each row's part of the split; NO_PART where its cell names none."""
    distinct = Distinct.of(table.read(column))
    parts = distinct.text.str.to_lowercase().replace_strict(PARTS, default=NO_PART)
    return distinct.spread(parts.to_numpy().astype(np.int8), NO_PART)


def read_groups(table: Table, column: str) -> NDArray[np.int64]:
    """A number for each row's group, whatever the rows' order. A row without one is its own group."""
    distinct = Distinct.of(table.read(column))
    ranks = distinct.text.str.to_lowercase().rank("dense").to_numpy().astype(np.int64) - 1
    groups = distinct.spread(np.where(is_one_of(distinct.text, MISSING), -1, ranks), -1)
    alone = groups < 0
    groups[alone] = len(ranks) + np.arange(alone.sum())
    return groups


def _check_filled_down(table: Table, column: str, clients: Labels) -> None:
    named = np.count_nonzero(clients.codes >= 0)
    if 1 < named == len(clients.names) < len(table) / 2:
        raise table.refusal(
            column,
            clients.codes < 0,
            "names no client, and each client is named only once. "
            "If cells were merged, unmerge them and fill each name down.",
        )


def _count_left_out(
    table: Table, named: dict[Role, str], everyone: Labels, clients: Labels, usable: Mask, kept: Mask
) -> None:
    has_client = everyone.codes >= 0
    if not kept.any() and has_client.any():
        _check_apart(table, named, has_client)
    lacking: dict[Role, Mask] = {"client": ~has_client, "target": usable & ~kept}
    lacking |= {role: has_client & ~usable for role in named if role in ("event", "exposure")}
    for role, rows in lacking.items():
        if not kept.any() and rows.any() and (role != "client" or rows.all()):
            raise InputError(
                f"No row of {table.name} has {'an' if role[0] == 'e' else 'a'} {role} in column "
                f"{shown(named[role])}. Check --{role}."
            )
        if rows.any():
            is_most = role == "client" and rows.sum() > kept.sum()
            marks = table.text(named[role]).filter(rows).drop_nulls().unique(maintain_order=True).to_list()
            table.warn(
                f"Left out {counted(rows.sum(), 'row')} with no {role} in column {shown(named[role])} "
                f"(first at {table.place(int(rows.argmax()))})."
                + (f" Read as missing: {some_names(marks)}. If that is a class, rename it." if marks else "")
                + (" If a record takes several rows, fill its client down." if is_most else "")
            )
    if len(clients.names) < len(everyone.names):
        lost = everyone.names.filter(~everyone.names.is_in(clients.names.implode()))
        table.warn(f"Left out {counted(len(lost), 'client')} with no target in any row: {some_names(lost)}.")


def _check_apart(table: Table, named: dict[Role, str], has_client: Mask) -> None:
    """Refuse a table whose clients and targets are on different rows, as REDCap exports repeated forms."""
    cells = table.text(named["target"])
    if (filled := ~has_client & cells.is_not_null().to_numpy() & ~is_one_of(cells, MISSING)).any():
        client, target = shown(named["client"]), shown(named["target"])
        raise InputError(
            f"No row of {table.name} has both a client in column {client} and a target in column {target}: "
            f"the first target is at {table.place(int(filled.argmax()))}, which names no client. If a record "
            f"takes several rows, as in a REDCap export, fill {client} down to all of its rows, "
            "and pass --group with the column of records."
        )


def _check_parts(table: Table, column: str, parts: np.ndarray) -> None:
    if (unknown := parts == NO_PART).any():
        raise table.refusal(column, unknown, "is not train, validation or test. Put one of those there.")
    if not (parts == TRAIN).any():
        raise InputError(f'{table.subject(column)} marks no row as "train". Mark some.')

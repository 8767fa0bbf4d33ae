"""The new clients' rows, read and encoded as the run's were."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.data.checks.unseen import unseen_categories
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.labelled import read_labelled
from evenfed.data.leaf import leaf_path
from evenfed.data.new_rows import load_new_rows
from evenfed.data.schema import Column, Role
from evenfed.data.sets import built_in_name
from evenfed.data.sources import load_source
from evenfed.errors import InputError, counted, shown, some_names
from evenfed.exchange import Indexes
from evenfed.labels import as_text
from evenfed.options.adapt import AdaptOptions
from evenfed.options.data import DataOptions, FileOptions
from evenfed.options.fields import flag
from evenfed.runs.run import Run
from evenfed.studies.adapt.folds import FOLDS

FEWEST_ROWS = 2 * FOLDS


def encoder_of(run: Run) -> Encoder:
    """The run's. That of a private run names only features and target, so its job says the other roles."""
    encoder, reading = run._stored.encoder, run.summary.get("job", {}).get("reading", {})
    schema = encoder.schema
    roles: tuple[Role, ...] = ("client", "group") if schema.kind == "table" else ()
    more = [Column(reading[role], role) for role in roles if reading.get(role) and not schema.names(role)]
    return replace(encoder, schema=replace(schema, columns=(*schema.columns, *more)))


def load_clients(
    source: Any, encoder: Encoder, reading: FileOptions, options: AdaptOptions, seed: int
) -> Federation:
    """The clients that have enough rows, with a group for every row."""
    if source is None:
        raise InputError("There are no rows to adapt to. Give the new client's table.")
    if encoder.schema.kind == "table" and not isinstance(source, Federation):
        found = read_labelled(source, encoder, reading, options)
    else:
        found = _federation(source, encoder, options, seed)
    return _large_enough(replace(found, groups=_groups(found)))


def _federation(source: Any, encoder: Encoder, options: AdaptOptions, seed: int) -> Federation:
    is_file = isinstance(source, str | os.PathLike) and os.path.lexists(source)
    is_table = is_file and not (leaf_path(source) or built_in_name(source, options.data_dir))
    if is_table or hasattr(source, "columns"):
        raise InputError(
            "The run was not trained on a table, so no column is known as its target. "
            "Give LEAF JSON, or in Python a Federation."
        )
    for name in options.given().keys() & {"name", "group"}:
        raise InputError(f"{flag(name)} is for a table, and this data is not one. Leave it out.")
    task, schema = encoder.task, encoder.schema
    found = load_source(source, DataOptions(task=task.name, data_dir=options.data_dir), seed)
    features = load_new_rows(found, schema, FileOptions()).features
    if task.classes and (unseen := task.align(found.learning_task, found.target, schema.kind)[0] < 0).any():
        labels = np.unique(found.learning_task.as_given(found.target[unseen])).tolist()
        raise InputError(
            f"{found._place(int(unseen.argmax()))}: the run has no class {some_names(map(as_text, labels))}. "
            "Correct such rows, or leave them out."
        )
    return replace(
        found, warnings=(*found.warnings, *unseen_categories(features, schema, encoder.categories))
    )


def _groups(rows: Federation) -> Indexes:
    """As in a split: a person's rows stay together, or else copies of a row, or windows that overlap."""
    if rows.starts is not None:
        ends = np.zeros(len(rows.clients), np.int64)
        np.maximum.at(ends, rows.owners, rows.starts + 1)
        return rows.starts * (2 * FOLDS) // ends[rows.owners]
    groups = rows._copies if rows.groups is None else rows.groups
    return np.arange(len(rows.owners)) if groups is None else groups


def _large_enough(rows: Federation) -> Federation:
    assert rows.groups is not None
    counts = np.bincount(rows.owners)
    units = np.bincount(np.unique([rows.owners, rows.groups], axis=1)[0])
    enough = (counts >= FEWEST_ROWS) & (units >= FOLDS)
    if enough.all():
        return rows
    is_grouped = bool((units < np.minimum(counts, FOLDS)).any())
    needs = f"{FEWEST_ROWS} rows" + f" in {FOLDS} groups" * is_grouped
    if not enough.any():
        most = int(counts.argmax())
        who = shown(rows.clients[most]) + ", the largest client," * (len(counts) > 1)
        has = counted(counts[most], "row") + f" in {counted(units[most], 'group')}" * is_grouped
        raise InputError(
            f"{rows.source}: {who} has {has}, and adapting needs {needs}. "
            "Collect more; until then, evenfed predict gives it the shared model."
        )
    names = np.array(rows.clients, object)
    warning = (
        f"Left out {counted((~enough).sum(), 'client')} without the {needs} that adapting needs: "
        f"{some_names(names[~enough])}. Their rows get the shared model."
    )
    return replace(rows.subset(names[enough]), warnings=(*rows.warnings, warning))

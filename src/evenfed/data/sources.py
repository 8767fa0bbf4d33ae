"""Whatever a user names as data, to a `Federation`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.data.arrays import ArrayTarget
from evenfed.data.federation import Federation
from evenfed.data.leaf import leaf_path, read_leaf
from evenfed.data.parts import read_shares
from evenfed.data.prepare import fingerprint
from evenfed.data.sets import NAMES, PUBLISHED, TABLES, built_in_name, load_frame, load_set
from evenfed.errors import InputError, did_you_mean
from evenfed.options.data import DataOptions
from evenfed.options.fields import flag
from evenfed.tasks.task import read_target, usual_task

TableReader = Callable[[Any, DataOptions], Federation]


def load_source(
    source: Any,
    options: DataOptions,
    seed: int = 0,
    read_table: TableReader | None = None,
) -> Federation:
    """The federation that `source` holds or names. None is the built-in Synthetic set.

    `read_table` reads a table in place of the usual way.
    """
    read_table = read_table or _read_table
    read_shares(options.split)
    if isinstance(source, Federation):
        _refuse_all_but(options, source.source, "task", *["subgroup"] * (source.schema.kind == "table"))
        source = _with_subgroups(source, options.subgroup)
        return _with_split(_with_task(source, options.task), options.split)
    if source is None and (options.client or options.target):
        raise InputError("--client and --target name a table's columns, but no data was given.")
    if name := "synthetic" if source is None else built_in_name(source, options.data_dir):
        return _with_split(_built_in(name, options, seed, read_table), options.split)
    if path := leaf_path(source):
        _refuse_all_but(options, "LEAF JSON", "task")
        return _with_split(read_leaf(path, options.task), options.split)
    if isinstance(source, Mapping) and options.client is None and options.target is None:
        _refuse_all_but(options, "data sets", "task")
        return Federation.from_datasets(source, split=options.split, task=options.task)
    if isinstance(source, np.ndarray | tuple) or hasattr(source, "detach"):
        raise InputError("Arrays need targets and clients: pass Federation.from_arrays(X, y, clients).")
    if isinstance(source, str) and source.replace("-", "").isalnum() and not os.path.lexists(source):
        raise InputError(
            f"{source} does not exist, and is not a built-in data set.{did_you_mean(source, NAMES)} "
            f"Those are {', '.join(NAMES)}."
        )
    if options.data_dir is not None:
        raise InputError(f"--data-dir is for the built-in data sets: {', '.join(PUBLISHED)}.")
    return read_table(source, options)


def _read_table(source: Any, options: DataOptions) -> Federation:
    from evenfed.data.tables import read_table

    return read_table(source, options)


def _built_in(name: str, options: DataOptions, seed: int, read_table: TableReader) -> Federation:
    if name not in TABLES:
        own_task = options.task == usual_task(has_labels=True).name
        _refuse_all_but(options, name, "data_dir", *["task"] * own_task)
        return load_set(name, options.data_dir, seed)
    of_columns = ("client", "target", "drop", "categorical", "missing", "group", "id", "subgroup")
    _refuse_all_but(options, name, "data_dir", "task", *of_columns)
    named = {role: column for role, column in options.given().items() if role in TABLES[name]}
    roles = replace(options, split=None, data_dir=None, **(TABLES[name] | named))
    frame, source = load_frame(name, options.data_dir)
    return replace(read_table(frame, roles), source=source)


def _refuse_all_but(options: DataOptions, what: str, *allowed: str) -> None:
    for name in options.given():
        if name not in ("split", *allowed):
            raise InputError(f"{flag(name)} does not apply to {what}. Leave it out.")


def refuse_subgroups(options: DataOptions, command: str) -> None:
    if options.subgroup:
        raise InputError(f"{command} does not report subgroups. Leave subgroup out, or pass it to train.")


def _with_subgroups(federation: Federation, names: tuple[str, ...]) -> Federation:
    """A federation does not keep its cells as they were typed, so its table is read again."""
    if not names or (federation.subgroups and federation.subgroups.columns == names):
        return federation
    remedy = "Pass subgroup to evenfed.read."
    if federation.read_from is None:
        raise InputError(f"This federation no longer has its table, which subgroup needs. {remedy}")
    source, options = federation.read_from
    again = load_source(source, replace(options, subgroup=names))
    now, before = fingerprint(again), fingerprint(federation)
    if any(now[aspect] != before[aspect] for aspect in ("clients", "rows", "target")):
        raise InputError(f"{federation.source} has changed since it was read. {remedy}")
    return replace(federation, subgroups=again.subgroups, warnings=again.warnings)


def _with_task(federation: Federation, task: str | None) -> Federation:
    if task in (None, federation.task):
        return federation
    y, name = federation.learning_task.as_given(federation.target), f"the target of {federation.source}"
    learning_task, target = read_target(ArrayTarget(y, len(y), task, name=name), task)
    return replace(federation, target=target, learning_task=learning_task, classes_stated=False)


def _with_split(federation: Federation, split: str | None) -> Federation:
    if split is None:
        return federation
    warnings = federation.warnings
    if federation.parts is not None:
        warnings += (f"--split {split} replaces the split that {federation.source} came with.",)
    return replace(federation, split=split, parts=None, warnings=warnings)

"""Any source as a federation whose rows keep to a public schema. Every client stays, even without rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder, Form
from evenfed.data.federation import Federation
from evenfed.data.public import cells
from evenfed.data.public.encoding import TableLayout, array_encoder, keys_of, levels_of, public_task, task_of
from evenfed.data.public.schema import TARGET, PublicSchema
from evenfed.data.schema import Features
from evenfed.data.sources import load_source
from evenfed.data.tables import Table, load_table
from evenfed.data.tables.reading import NO_PART, given_roles, read_parts
from evenfed.data.text import WORDS_A_STEP, first_words, to_width
from evenfed.errors import InputError, did_you_mean, shown
from evenfed.labels import as_text, folded, positions
from evenfed.options.data import DataOptions

_CHARACTERS = 80  # of a row, whatever the longest text


def load_public(
    source: Any, reading: DataOptions, public: PublicSchema, seed: int, by_row: bool
) -> Federation:
    refuse_uncovered(reading)
    if isinstance(source, Federation) and source.schema.kind == "table":
        return _read_again(load_source(source, reading), reading, public, seed, by_row)
    if isinstance(source, Federation) and by_row and source.groups is not None and source.parts is None:
        raise InputError(
            "A Federation numbers its groups by rank, so one row could move others across the split. "
            "Give each row's part as split."
        )
    found = load_source(source, reading, seed, lambda table, options: read_public(table, options, public))
    if found.schema.kind != "table":
        found = _with_public_target(found, public, reading.task)
    elif not by_row:  # no name is shown, and a client's draws must not follow from how another spells it
        found = replace(found, clients=tuple(map(folded, found.clients)))
    if not len(found.owners):
        raise InputError(
            f"No row of {found.source} has a target that {public.file} allows. "
            "List its values there as the data writes them."
        )
    return found


def refuse_uncovered(reading: DataOptions) -> None:
    for name in reading.given().keys() & {"id", "subgroup"}:
        raise InputError(f"The guarantee of --epsilon does not cover --{name}. Leave it out.")


def public_encoder(rows: Federation, public: PublicSchema, form: Form) -> Encoder:
    """For rows from `load_public`."""
    if rows.schema.kind != "table":
        return array_encoder(public, rows.schema, rows.features.values, form)
    features = tuple(public.require(name, "a feature") for name in rows.schema.features)
    target = public.require(rows.schema.names("target")[0], "the target")
    return TableLayout(features, target, rows.schema.missing).encoder(form)


def read_public(
    source: Any, options: DataOptions, public: PublicSchema, site: str | None = None
) -> Federation:
    """A table's rows. Those without a client, a listed class or a part of the split are left out.

    So are those of other clients than the `site`, if one is named.
    """
    refuse_uncovered(options)
    given = (options.client, *options.needed)
    table = source if isinstance(source, Table) else load_table(source, options, list(filter(None, given)))
    named = {role: column for column, role in given_roles(table, options).items()}
    layout = TableLayout.of(public, replace(options, client=named["client"], target=named["target"]))
    for name in (one.name for one in layout.features if table.find(one.name) is None):
        raise InputError(
            f"{table.name} has no column {shown(name)}, which {public.file} lists."
            + (did_you_mean(name, table.columns) or " Remove it there.")
        )
    own = {one: table.require(one.name, "--schema") for one in layout.features}
    table = table.blanking(options.missing, but=[named["client"], named.get("split")])
    (names, owners), task = cells.clients(table, named["client"]), task_of(layout.target)
    if site is not None:
        is_own = np.array([*(folded(name) == folded(site) for name in names), False])
        names, owners = (site,), is_own[owners].astype(np.int32) - 1
    if not names:
        raise InputError(f"{table.subject(named['client'])} names no client. Check --client.")
    target: np.ndarray
    if task.classes:
        target = cells.codes(table, named["target"], keys_of(task.classes))
    else:
        target = cells.numbers(table, named["target"], layout.target)
    parts = read_parts(table, named["split"]) if "split" in named else None
    kept = (owners >= 0) & (target >= 0 if task.classes else ~np.isnan(target))
    kept &= parts is None or parts != NO_PART
    levels = tuple(map(levels_of, layout.categories))
    numbers = [cells.numbers(table, own[one], one) for one in layout.numbers]
    codes = [cells.codes(table, own[one], keys) for one, keys in zip(layout.categories, levels, strict=True)]
    values = np.array(numbers, np.float64).reshape(-1, len(table)).T
    everyone = Federation(
        clients=names,
        owners=owners,
        features=Features(values, np.array(codes, np.int32).reshape(-1, len(table)).T, levels),
        target=target,
        learning_task=task,
        schema=layout.schema,
        source=table.name,
        parts=parts,
        groups=cells.groups(table, named["group"]) if "group" in named else None,
        split=options.split,
        classes_stated=True,
    )
    return everyone._only(np.flatnonzero(kept))


def _read_again(
    rows: Federation, reading: DataOptions, public: PublicSchema, seed: int, by_row: bool
) -> Federation:
    """From its source, since in the usual reading every row has a say in how the others are read."""
    if rows.read_from is None:
        raise InputError(
            "Under epsilon a table is read by its schema. Pass the file or the data frame itself."
        )
    source, options = rows.read_from
    again = load_public(source, replace(options, **reading.given()), public, seed, by_row)
    return replace(again, seed=rows.seed)


def _with_public_target(rows: Federation, public: PublicSchema, asked: str | None) -> Federation:
    if rows.learning_task.needs_own_loss:
        raise InputError("The guarantee of --epsilon needs one label or number in each row. Leave it out.")
    column = public.require(TARGET, "the target of rows without named columns")
    asked = rows.task if rows.learning_task.has_second_column() else asked
    task, given = public_task(public, column, asked), rows.learning_task.as_given(rows.target)
    if task.classes:
        labels, index = np.unique(given, return_inverse=True)
        target = positions(map(as_text, labels.tolist()), map(as_text, task.classes))[index]
    elif given.dtype.kind in "biuf":
        target = given.astype(np.float64).clip(column.low, column.high)
    else:
        raise InputError(f'{public.file}, column "{TARGET}": the target is text, so list its values.')
    if rows.schema.kind == "characters":
        windows = replace(rows.features, values=to_width(rows.features.values, _CHARACTERS))
        rows = replace(rows, features=windows, starts=None)
    if rows.schema.kind == "words":  # no text may have a say in the width
        rows = replace(rows, features=first_words(rows.features, WORDS_A_STEP))
    rows = replace(rows, target=target, learning_task=task, classes_stated=True, warnings=())
    return rows._only(np.flatnonzero(target >= 0)) if task.classes and (target < 0).any() else rows

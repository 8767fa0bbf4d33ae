"""The encoder and the task that follow from a public schema and the options alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from evenfed.data.encoder import Encoder, Form, are_tokens
from evenfed.data.public.schema import INPUTS, TARGET, PublicColumn, PublicSchema
from evenfed.data.schema import Column, Role, Schema
from evenfed.data.tables.labels import label_keys
from evenfed.errors import InputError, shown
from evenfed.labels import as_text, folded, one_type
from evenfed.options.data import DataOptions
from evenfed.registry import TASKS
from evenfed.tasks.task import Task, usual_task

MOST_INPUTS = 20_000  # of a table: noise would drown more


@dataclass(frozen=True)
class TableLayout:
    """The columns of a schema that a run uses."""

    features: tuple[PublicColumn, ...]
    target: PublicColumn
    missing: tuple[str, ...]

    @classmethod
    def of(cls, public: PublicSchema, reading: DataOptions) -> "TableLayout":
        if reading.target is None:
            raise InputError(f"Say which column of {public.file} to predict, with --target.")
        target = public.require(reading.target, "the target")
        named = (reading.client, reading.group, reading.split_column, reading.target, *reading.drop)
        unused = [public.find(name) for name in named if name]
        features = tuple(one for one in public.columns if one not in unused)
        for column in filter(None, map(public.find, reading.categorical)):
            if not column.values:
                raise InputError(
                    f"--categorical names {shown(column.name)}, and {public.file} gives it a range. "
                    "List its values there."
                )
        if not features:
            raise InputError(f"{public.file} has no column left to learn from. Add one, or drop fewer.")
        if (inputs := sum(len(one.values) or 2 for one in features)) > MOST_INPUTS:
            raise InputError(
                f"{public.file} makes {inputs:,} inputs, and the limit is {MOST_INPUTS:,}. List fewer values."
            )
        public_task(public, target, reading.task)
        return cls(features, target, reading.missing)

    @property
    def numbers(self) -> list[PublicColumn]:
        return [one for one in self.features if not one.values]

    @property
    def categories(self) -> list[PublicColumn]:
        return [one for one in self.features if one.values]

    @property
    def schema(self) -> Schema:
        def role(column: PublicColumn) -> Role:
            return "category" if column.values else "date" if column.is_date else "number"

        columns = [Column(one.name, role(one), one.note, one.order) for one in self.features]
        return Schema("table", (*columns, Column(self.target.name, "target", self.target.note)), self.missing)

    def encoder(self, form: Form = "flat") -> Encoder:
        categories = tuple(tuple(map(folded, levels_of(one))) for one in self.categories)
        plain = Encoder(self.schema, form, True, (len(self.numbers),), task_of(self.target))
        spellings = tuple((*map(as_text, one.values), "") for one in self.categories)
        return replace(_within(plain, self.numbers), categories=categories, spellings=spellings)


def keys_of(values: Any) -> list[str]:
    """What a table's cells must read as to be these values."""
    return label_keys(pl.Series([as_text(value) for value in values], dtype=pl.String)).to_list()


def levels_of(column: PublicColumn) -> tuple[str, ...]:
    return tuple(sorted(set(keys_of(column.values))))


def task_of(target: PublicColumn) -> Task:
    kind: Any = usual_task(has_labels=bool(target.values))
    if target.values:
        return kind(tuple(sorted(one_type(list(target.values)))))
    return kind((target.low + target.high) / 2, (target.high - target.low) / 2)


def refuse_uncovered_task(name: str | None) -> None:
    if name and (TASKS[name].has_second_column() or TASKS[name].needs_own_loss):
        raise InputError(
            f"--epsilon does not cover the task {name}. Train without it; --secure does cover it."
        )


def public_task(public: PublicSchema, target: PublicColumn, asked: str | None) -> Task:
    """That of the target, which must be the one `asked` for."""
    task, place = task_of(target), f"{public.file}, column {shown(target.name)}"
    refuse_uncovered_task(asked)
    if asked not in (None, task.name):
        needs = "min and max in place of values" if target.values else "values in place of min and max"
        raise InputError(f"{place}: --task {asked} needs {needs}.")
    if target.values and not 2 <= len(set(keys_of(target.values))) == len(target.values):
        raise InputError(f"{place}: a target needs two values or more, each listed once.")
    return task


def array_encoder(public: PublicSchema, schema: Schema, values: Any, form: Form) -> Encoder:
    """For rows without named columns. Their shape and type are public."""
    shape, task = tuple(values.shape[1:]), task_of(public.require(TARGET, "the target"))
    encoder = Encoder(schema, form, True, shape, task)
    if schema.kind == "keywords":
        return encoder
    if schema.kind == "array" and form == "raw":
        given = public.find(INPUTS)
        return replace(encoder, ranges=((given.low, given.high),)) if given and not given.values else encoder
    inputs = public.require(INPUTS, "all of a row's inputs")
    if bool(inputs.values) == (schema.kind == "array"):
        needs = "min and max" if inputs.values else f"values, which list the text's {schema.kind}"
        raise InputError(f'{public.file}, column "{INPUTS}": these rows need {needs}.')
    if inputs.values:
        tokens = {as_text(one).lower() if schema.kind == "words" else as_text(one) for one in inputs.values}
        if all(len(token) == 1 for token in tokens) != (schema.kind == "characters"):
            raise InputError(
                f'{public.file}, column "{INPUTS}": these rows are read as {schema.kind}. List those.'
            )
        return encoder.with_vocabulary(tokens)
    if form == "shaped" and are_tokens(shape, values.dtype):
        return replace(encoder, tokens=int(max(inputs.high, 0)) + 2)
    return _within(encoder, [inputs] * math.prod(shape))


def _within(encoder: Encoder, columns: list[PublicColumn]) -> Encoder:
    """Each range becomes −1 to 1. Any cell may be missing, for all that is known."""
    return replace(
        encoder,
        mean=tuple((one.low + one.high) / 2 for one in columns),
        gain=tuple(2 / (one.high - one.low) for one in columns),
        ranges=tuple((one.low, one.high) for one in columns),
        flagged=tuple(range(len(columns))) if encoder._is_flat else (),
    )

"""What an encoder needs to know of training rows, as counts and sums that sites can send and add up."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.data.bounds import Bounds, find_bounds, is_a_clients_scale, widest, wild_cells, without_wild
from evenfed.data.federation import Federation
from evenfed.data.lazy import blocks, gather
from evenfed.data.parts import TRAIN, VALIDATION
from evenfed.data.schema import FEATURE_ROLES, NUMBER_ROLES, Column, Features, Role, Schema
from evenfed.data.split import has_validation_share
from evenfed.data.text import first_words, fitted_width
from evenfed.errors import InputError
from evenfed.labels import class_key, folded, one_type, positions
from evenfed.moments import Moments


@dataclass(frozen=True, eq=False)
class Sums:
    """Counts and sums over training rows. `unpack` needs `RECORDS` to rebuild one."""

    schema: Schema
    shape: tuple[int, ...]  # of one row's values
    dtype: str
    rows: int
    numbers: Moments  # of each value in a flattened row; of none for text, or where nothing will be scaled
    largest: int  # of integer values, which may be token numbers
    levels: dict[str, dict[str, int]]  # column -> folded level -> rows
    tokens: dict[str, int]
    classes: dict[Any, int] | None  # with `target`, what the task measured
    target: Moments
    bounds: Bounds  # of no column, for text and images
    wild: int  # cells outside them, which `numbers` leaves out
    spellings: dict[str, tuple[str, ...]]  # column -> those of its `levels`, as they were written


RECORDS = (Sums, Moments, Schema, Column)


def training_rows(federation: Federation, parts: NDArray[np.int8]) -> NDArray[np.int64]:
    """Including any that `assign_parts` lent to validation."""
    training = parts == TRAIN
    if not has_validation_share(federation):
        training |= parts == VALIDATION
    return np.flatnonzero(training)


def training_bounds(federation: Federation, rows: NDArray[np.int64], others: Bounds | None = None) -> Bounds:
    """The bounds that `rows` set, widened to hold those of other sites."""
    values, schema = federation.features.values, federation.schema
    dates = np.isin(schema.number_names(values.shape[1:]), schema.names("date"))
    bounds = find_bounds(values, rows, dates)
    bounds = bounds if others is None else widest(np.array([bounds, others]))
    for column in {int(column) for _, found in wild_cells(values, bounds) for column in np.unique(found)}:
        if is_a_clients_scale(values[rows, column], federation.owners[rows], bounds[:, column]):
            bounds[:, column] = -np.inf, np.inf
    return bounds


def measure(
    federation: Federation, parts: NDArray[np.int8], *, values: bool = True, others: Bounds | None = None
) -> Sums:
    """The sums over training rows. `others` are the bounds that all sites' rows set.

    With `values=False` an array's rows are not read, which is enough for an encoder of the raw form.
    """
    rows = training_rows(federation, parts)
    features, schema = federation.features, federation.schema
    if schema.kind == "words":
        features = first_words(features, fitted_width(features.values, rows))
    shape, dtype = tuple(features.values.shape[1:]), features.values.dtype
    numbers, largest, tokens = Moments.empty(0), 0, {}
    bounds, wild = np.empty((2, 0)), 0
    if schema.kind in ("characters", "words"):
        tokens = _counts(features.values, rows, features.vocabulary, str)
    elif schema.kind == "table" or (values and schema.kind == "array"):
        if dtype.kind == "c":
            raise InputError(f"{federation.source}: only a module of your own can take complex numbers.")
        numbers = Moments.empty(math.prod(shape))
        bounds = training_bounds(federation, rows, others) if federation._has_columns else bounds
        for block in blocks(len(rows), shape):
            cells = gather(features.values, rows[block])
            if (tame := without_wild(cells, bounds)) is not cells:
                wild += int(np.count_nonzero(np.isnan(tame) != np.isnan(cells)))
            numbers += Moments.of(tame.reshape(len(cells), math.prod(shape)))
            largest = max(largest, int(cells.max(initial=0))) if dtype.kind in "iu" else 0
    levels = {
        name: _counts(features.codes[:, column], rows, features.levels[column], folded)
        for column, name in enumerate(schema.names("category"))
    }
    spellings = {name: _written(levels[name], features.levels[column]) for column, name in enumerate(levels)}
    # Where the source fixes the split, a class that only test rows have is not named.
    given = None if federation.classes_stated else parts if federation.fold else federation.parts
    seen = None if given is None else federation.target[np.isin(given, (TRAIN, VALIDATION))]
    targets = (federation.target[rows[block]] for block in blocks(len(rows)))
    # Notes count test rows too, so the only one to keep is why a column was dropped.
    columns = tuple(each if each.role == "dropped" else replace(each, note="") for each in schema.columns)
    schema, of_target = replace(schema, columns=columns), federation.learning_task.measure(targets, seen)
    counts = len(rows), numbers, largest, levels, tokens
    return Sums(
        schema, shape, "void" if dtype.names else dtype.name, *counts, *of_target, bounds, wild, spellings
    )


def _written(levels: Iterable[str], names: Iterable[str]) -> tuple[str, ...]:
    """Each folded level under the first of `names`, in sorted order, that folds to it."""
    spelling = {folded(name): name for name in sorted(names, reverse=True)}
    return tuple(spelling.get(level, level) for level in levels)


def _counts(
    codes: np.ndarray, rows: np.ndarray, names: tuple[str, ...], key: Callable[[str], str]
) -> dict[str, int]:
    counts = np.zeros(len(names) + 1, np.int64)
    for block in blocks(len(rows), codes.shape[1:]):
        counts += np.bincount(codes[rows[block]].reshape(-1).astype(np.intp) + 1, minlength=len(counts))
    named = zip(names, counts[1:].tolist(), strict=True)
    return _total((key(name), count) for name, count in named if count)


def _total(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for name, count in pairs:
        totals[name] += count
    return dict(sorted(totals.items()))


def merge(sums: Sequence[Sums], sites: Sequence[str] | None = None) -> Sums:
    """The sums of all sites' rows together. Columns take the first site's order."""
    names = sites or [str(number + 1) for number in range(len(sums))]
    first = sums[0]
    for site, each in zip(names, sums, strict=True):
        if _outline(each) != _outline(first):
            raise InputError(
                f'Site "{site}" has {_outline(each)}, but site "{names[0]}" has {_outline(first)}.'
            )
    schema = _agreed_schema(sums, names)
    numbers = [agreed_numbers(each, schema) for each in sums]
    bounds = [own_bounds(each.bounds, each.schema, schema) for each in sums]
    levels = [{folded(name): counts for name, counts in each.levels.items()} for each in sums]
    totals = {
        name: _total(pair for site in levels for pair in site.get(folded(name), {}).items())
        for name in schema.names("category")
    }
    written = [{folded(name): own for name, own in each.spellings.items()} for each in sums]
    return Sums(
        schema,
        (len(numbers[0].count),) if schema.kind == "table" else max(each.shape for each in sums),
        np.result_type(*{each.dtype for each in sums}).name,
        sum(each.rows for each in sums),
        reduce(add, numbers),
        max(each.largest for each in sums),
        totals,
        _total(pair for each in sums for pair in each.tokens.items()),
        _merged_classes(sums) or first.classes,
        reduce(add, (each.target for each in sums)),
        widest(np.array([one for one in bounds if one.size] or bounds)),
        sum(each.wild for each in sums),
        {
            name: _written(own, (one for site in written for one in site.get(folded(name), ())))
            for name, own in totals.items()
        },
    )


def agreed_numbers(sums: Sums, agreed: Schema) -> Moments:
    """A site's moments in the agreed order of columns."""
    return sums.numbers.pick(_locate(agreed, sums.schema, *NUMBER_ROLES)) if agreed.columns else sums.numbers


def own_bounds(bounds: Bounds, source: Schema, own: Schema) -> Bounds:
    """The bounds of the columns of `source`, for those of `own`."""
    if not source.columns:
        return bounds
    return np.pad(bounds, ((0, 0), (0, 1)), constant_values=np.nan)[:, _locate(own, source, *NUMBER_ROLES)]


def _locate(agreed: Schema, own: Schema, *roles: Role) -> NDArray[np.int32]:
    """Where each of the agreed columns of these roles stands among a site's own; -1 where it has none."""
    return positions(map(folded, agreed.names(*roles)), map(folded, own.names(*roles)))


def aligned(features: Features, own: Schema, agreed: Schema) -> Features:
    """A site's columns in the agreed order. One that it holds nothing of is all missing."""
    alike = all(own.names(*roles) == agreed.names(*roles) for roles in (NUMBER_ROLES, ("category",)))
    if own.kind != "table" or alike:
        return features
    numbers, categories = _locate(agreed, own, *NUMBER_ROLES), _locate(agreed, own, "category")
    spare = ((0, 0), (0, 1))
    return Features(
        np.pad(features.values, spare, constant_values=np.nan)[:, numbers],
        np.pad(features.codes, spare, constant_values=-1)[:, categories],
        tuple((*features.levels, ())[column] for column in categories),
    )


def _outline(sums: Sums) -> str:
    """What all sites' rows must have in common. Their longest texts may differ."""
    loose = {"table": "a table", "words": "words"}
    return loose.get(sums.schema.kind, f"{sums.schema.kind} rows of shape {sums.shape}")


def _merged_classes(sums: Sequence[Sums]) -> dict[Any, int]:
    pairs = [pair for each in sums for pair in (each.classes or {}).items()]
    labels = one_type([label for label, _ in pairs])
    kind = sums[0].schema.kind
    spelling = {class_key(label, kind): label for label in sorted(labels, reverse=True)}
    counts = _total((class_key(label, kind), count) for label, count in pairs)
    return {label: counts[class_key(label, kind)] for label in sorted(spelling.values())}


def _agreed_schema(sums: Sequence[Sums], sites: Sequence[str]) -> Schema:
    """Every site needs every feature column, of one type. A column that is empty at a site fits any type."""
    columns = [{folded(column.name): column for column in each.schema.columns} for each in sums]
    empty = [_empty_columns(each) for each in sums]
    used: dict[str, tuple[str, Column]] = {}
    for site, own, unfilled in zip(sites, columns, empty, strict=True):
        for key, column in own.items():
            if column.role in FEATURE_ROLES and key not in unfilled:
                used.setdefault(key, (site, column))
    for site, own, unfilled in zip(sites, columns, empty, strict=True):
        for key, (first_site, column) in used.items():
            if key not in own:
                raise InputError(
                    f'Site "{site}" has no column "{column.name}", which site "{first_site}" has. '
                    "Add the column, or pass --drop for it."
                )
            if key not in unfilled and own[key].role != column.role:
                raise InputError(
                    f'Column "{column.name}" is {_type(own[key])} at site "{site}", but {_type(column)} at '
                    f'site "{first_site}". Fix its cells, or pass --categorical or --drop for it.'
                )
    agreed = columns[0] | {key: column for key, (_, column) in used.items()}
    return replace(sums[0].schema, columns=tuple(agreed.values()))


def _empty_columns(sums: Sums) -> set[str]:
    counts = zip(sums.schema.names(*NUMBER_ROLES), sums.numbers.count, strict=False)
    names = [name for name, count in counts if not count]
    names += [name for name, levels in sums.levels.items() if not levels]
    names += [column.name for column in sums.schema.columns if column.note == "empty"]
    return set(map(folded, names))


def _type(column: Column) -> str:
    return f"left out ({column.note or '--drop'})" if column.role == "dropped" else f"a {column.role}"

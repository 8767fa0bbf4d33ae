"""Each client's sums side by side, from sites' messages or from one process's rows, and where they differ."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from evenfed.data.bounds import Bounds, without_wild
from evenfed.data.checks.codings import MOST_IN_ALL, Tally, coding_warning
from evenfed.data.checks.targets import target_subject
from evenfed.data.checks.units import FEWEST_CELLS, origin_warning, unit_warning
from evenfed.data.federation import Federation
from evenfed.data.lazy import gather
from evenfed.data.prepared import Prepared, rows_in
from evenfed.data.schema import Schema
from evenfed.data.sums import Sums, agreed_numbers
from evenfed.labels import class_key, folded
from evenfed.moments import Moments

_MOST_CELLS = 1 << 21  # of the sample that one process compares
_ROWS_OF_A_CLIENT, _FEWEST_CLIENTS = 30, 100  # that it holds in any case
_MOST_WARNINGS = 10


def site_differences(sites: Sequence[str], each: Sequence[Sums], merged: Sums) -> list[str]:
    """Warnings of the sites whose units or codings differ from the others'."""
    schema = merged.schema
    numbers = Moments.stacked([agreed_numbers(sums, schema) for sums in each]) if merged.bounds.size else None
    levels = [{folded(name): counts for name, counts in sums.levels.items()} for sums in each]
    categories = {
        name: Tally.of([own.get(folded(name), {}) for own in levels]) for name in schema.names("category")
    }
    target: Tally | Moments = _as_rates(Moments.stacked([sums.target for sums in each]))
    if merged.classes:
        labels = [(sums.classes or {}).items() for sums in each]
        target = Tally.of([{class_key(label, schema.kind): rows for label, rows in own} for own in labels])
    return _differences(sites, schema, numbers, categories, target)


def client_differences(federation: Federation, prepared: Prepared, bounds: Bounds) -> list[str]:
    """The same warnings in one process, from an even sample of the largest clients' training rows."""
    spans, features, schema = prepared.spans("train"), federation.features, federation.schema
    sizes, width = spans[:, 1] - spans[:, 0], bounds.shape[1] + features.codes.shape[1] + 1
    chosen = np.flatnonzero(sizes >= FEWEST_CELLS)
    most = max(_FEWEST_CLIENTS, _MOST_CELLS // (width * _ROWS_OF_A_CLIENT))
    chosen = np.sort(chosen[np.argsort(-sizes[chosen], kind="stable")[:most]])
    if len(chosen) < 2 or federation._first_target.ndim != 1:
        return []
    taken = np.minimum(sizes[chosen], max(_ROWS_OF_A_CLIENT, _MOST_CELLS // (width * len(chosen))))
    owners = np.repeat(np.arange(len(chosen)), taken)
    steps = rows_in(np.column_stack([np.zeros_like(taken), taken])) * sizes[chosen][owners] // taken[owners]
    rows = prepared.origin[spans[chosen, 0][owners] + steps]

    def tally(codes: np.ndarray, names: Sequence[str]) -> Tally:
        cells = len(names) + 1  # the first takes missing ones
        counts = np.bincount(owners * cells + codes + 1, minlength=len(chosen) * cells)
        return Tally(names, counts.reshape(-1, cells)[:, 1:])

    categories = {
        name: tally(features.codes[rows, column], list(map(folded, features.levels[column])))
        for column, name in enumerate(schema.names("category"))
        if len(features.levels[column]) <= MOST_IN_ALL
    }
    target: Tally | Moments | None = None
    if not federation.classes:
        columns = federation.target if federation.learning_task.has_exposure else federation._first_target
        target = _as_rates(moments_by_client(columns[rows].reshape(len(rows), -1), taken))
    elif len(federation.classes) <= MOST_IN_ALL:
        target = tally(federation.target[rows], [class_key(one, schema.kind) for one in federation.classes])
    numbers = (
        moments_by_client(without_wild(gather(features.values, rows), bounds), taken) if bounds.size else None
    )
    return _differences(
        [federation.clients[client] for client in chosen], schema, numbers, categories, target
    )


def moments_by_client(cells: np.ndarray, sizes: NDArray[np.int64]) -> Moments:
    starts, known = np.cumsum(sizes) - sizes, ~np.isnan(cells)
    count = np.add.reduceat(known, starts, dtype=np.int64)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = np.add.reduceat(np.where(known, cells, 0), starts, dtype=np.float64) / np.maximum(count, 1)
        squares = np.add.reduceat(np.where(known, cells - mean.repeat(sizes, axis=0), 0) ** 2, starts)
    return Moments(count, mean, squares)


def _as_rates(target: Moments) -> Moments:
    """Over each client's mean exposure, if it has one. A larger client may well have larger counts."""
    first = target.column(0)
    if target.mean.shape[1] == 1:
        return first
    exposure = np.where(target.mean[:, 1] > 0, target.mean[:, 1], 1)
    with np.errstate(all="ignore"):
        return Moments(first.count, first.mean / exposure, first.squares / exposure**2)


def _differences(
    clients: Sequence[str],
    schema: Schema,
    numbers: Moments | None,
    categories: Mapping[str, Tally],
    target: Tally | Moments | None,
) -> list[str]:
    def columns() -> Iterator[tuple[str, Tally | Moments]]:
        if target is not None:
            per = "".join(f' for one unit of "{name}"' for name in schema.names("exposure"))
            yield target_subject(schema.names("target")) + per, target
        yield from ((f'column "{name}"', counts) for name, counts in categories.items())
        if numbers is not None:
            dates = schema.names("date")
            for index, name in enumerate(schema.number_names(numbers.count.shape[1:])):
                if name not in dates:
                    yield f'column "{name}"', numbers.column(index)

    def warning_for(subject: str, sums: Tally | Moments) -> str | None:
        if not isinstance(sums, Moments):
            return coding_warning(subject, clients, sums, sums is target)
        if codes := Tally.of_two_codes(sums):
            return coding_warning(subject, clients, codes, sums is target)
        return unit_warning(subject, clients, sums) or origin_warning(subject, clients, sums)

    with np.errstate(all="ignore"):
        return list(filter(None, (warning_for(*column) for column in columns())))[:_MOST_WARNINGS]

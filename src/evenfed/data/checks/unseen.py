"""Rows that never trained, with categories or units unlike those that the encoder has of training."""

from collections.abc import Iterator, Sequence

import numpy as np

from evenfed.data.checks.clients import moments_by_client
from evenfed.data.checks.targets import target_subject
from evenfed.data.checks.units import FEWEST_CELLS, origin_warning, unit_warning
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.schema import Features, Schema
from evenfed.data.split import stable_order
from evenfed.data.sums import aligned
from evenfed.errors import some_names
from evenfed.labels import folded, positions
from evenfed.moments import Moments

_MANY_ROWS = 10**6  # an encoder does not keep its count


def unseen_warnings(rows: Federation, encoder: Encoder) -> list[str]:
    if rows.schema.kind != "table":
        return []
    features = aligned(rows.features, rows.schema, encoder.schema)
    warnings = list(unseen_categories(features, encoder.schema, encoder.categories, FEWEST_CELLS))
    order, sizes = stable_order(rows.owners), np.bincount(rows.owners)
    # The checks trust the majority, so training stands for more clients than are held out.
    others = len(sizes) + 2
    names = (*rows.clients, *[""] * others)
    for subject, cells, mean, spread in _numbers(rows, features.values, encoder):
        own = moments_by_client(cells[order, None], sizes).column(0)
        every = Moments(
            np.append(own.count, [_MANY_ROWS] * others),
            np.append(own.mean, [mean] * others),
            np.append(own.squares, [_MANY_ROWS * spread**2] * others),
        )
        with np.errstate(all="ignore"):
            if warning := unit_warning(subject, names, every) or origin_warning(subject, names, every):
                warnings.append(warning)
    return warnings


def unseen_categories(
    features: Features, schema: Schema, known: Sequence[Sequence[str]], fewest: int = 1
) -> Iterator[str]:
    """A warning for each category column with `fewest` cells beyond the `known`, folded ones of training."""
    for column, (name, levels) in enumerate(zip(schema.names("category"), known, strict=True)):
        unseen = np.flatnonzero(positions(map(folded, features.levels[column]), levels) < 0)
        cells = features.codes[np.isin(features.codes[:, column], unseen), column]
        if (count := len(cells)) >= fewest:
            values = some_names(features.levels[column][code] for code in np.unique(cells))
            yield (
                f'Column "{name}" has values that no training row had, which count as missing '
                f"in {count:,} of {len(features.codes):,} rows: {values}."
            )


def _numbers(
    rows: Federation, values: np.ndarray, encoder: Encoder
) -> Iterator[tuple[str, np.ndarray, float, float]]:
    """Each column of numbers, with its mean and spread in training."""
    schema, task = encoder.schema, encoder.task.to_json()
    if encoder.task != encoder.task.unscaled():
        yield target_subject(schema.names("target")), rows.target, task["target_mean"], task["target_scale"]
    for place, name in enumerate(schema.number_names(values.shape[1:])):
        if name not in schema.names("date") and encoder.gain[place]:
            yield f'column "{name}"', values[:, place], encoder.mean[place], 1 / encoder.gain[place]

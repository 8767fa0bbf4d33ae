"""A site's rows under folds. Sums with and without a fold differ by its own, so `min_rows` holds for it."""

from dataclasses import replace

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.parts import ALL_TESTED, fold_of
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.split import assign_folds
from evenfed.errors import some_names
from evenfed.options.validation import ValidationOptions
from evenfed.sites.gate import Gate, Held, RefusedError
from evenfed.sites.messages import Job

_CELLS = "columns that few rows of a fold have filled"


def in_fold(rows: Federation, job: Job, gate: Gate) -> tuple[Federation, Held]:
    if job.tested_only or job.held_out:
        return rows._in(ALL_TESTED), {}
    if (fold := fold_of(ValidationOptions(folds=job.folds).folds, job.fold)) is None:
        return rows, {}
    rows, fewest = rows._in(fold), gate.policy.min_rows
    if fold.count == 1:
        return rows, {}
    if rows.starts is not None:
        raise RefusedError("has text windows that overlap, so folds would share text: use --folds clients")
    folds = assign_folds(rows, job.learning["seed"])

    def is_thin(counted: np.ndarray) -> bool:
        counts = np.bincount(folds[counted])
        return bool(((counts > 0) & (counts < fewest)).any())

    if is_thin(np.ones(len(folds), bool)):
        cited = gate.policy.cite("min_rows")
        raise RefusedError(
            f"forbids folds of so few rows ({cited}): use fewer --folds, or leave it out of --sites"
        )
    values = rows.features.values
    if (
        job.secure
        or rows.schema.kind != "table"
        or not (thin := np.array([*map(is_thin, ~np.isnan(values.T))])).any()
    ):
        return rows, {}
    names = np.array(rows.schema.names(*NUMBER_ROLES), object)[thin]
    features = replace(rows.features, values=np.where(thin, np.nan, values))
    return replace(rows, features=features), {_CELLS: f"the cells of {some_names(names, len(names))}"}

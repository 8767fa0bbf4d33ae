"""A federation split, encoded and put in order for a back end."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.data.checks.cells import cell_warnings
from evenfed.data.checks.clients import client_differences
from evenfed.data.checks.repeats import repeat_warnings
from evenfed.data.checks.targets import target_warnings
from evenfed.data.encoder import Encoder, Form
from evenfed.data.federation import Federation
from evenfed.data.lazy import LazyRows, blocks, fixed_torch_seed
from evenfed.data.parts import DEFAULT_SPLIT, LEFT_OUT, TEST, TRAIN, VALIDATION, Fold
from evenfed.data.prepared import Prepared
from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.split import assign_parts, stable_order
from evenfed.data.sums import aligned, measure, training_rows
from evenfed.data.text import WORDS_A_STEP
from evenfed.errors import InputError, counted, some_names
from evenfed.labels import as_text
from evenfed.metrics.scoring import Rows
from evenfed.summary import DataEntry

_TINY_CLIENT = 5  # training rows
_FEW_CLIENTS = 5


@fixed_torch_seed()
def prepare(
    federation: Federation,
    seed: int,
    *,
    standardize: bool = True,
    form: Form = "flat",
    scale_target: bool = True,
    need_validation: bool = False,
    checked: bool = True,
) -> Prepared:
    """Split the rows, fit an encoder to the training rows, and encode them all.

    Unless they are `checked`, nothing looks for what is odd about them.
    """
    parts = assign_parts(federation, seed, need_validation=need_validation)
    sums = measure(federation, parts, values=form != "raw")
    try:
        task = type(federation.learning_task)
        encoder = Encoder.fit(sums, task, standardize=standardize, form=form, scale_target=scale_target)
        prepared = arrange(federation, parts, encoder)
    except InputError as error:
        raise InputError(f"{federation.source}: {error}") from error
    if not checked:
        return prepared
    training = training_rows(federation, parts)
    found = [
        *target_warnings(federation, training),
        *cell_warnings(federation, training, encoder),
        *repeat_warnings(federation, parts, seed),
        *client_differences(federation, prepared, sums.bounds),
    ]
    return replace(prepared, warnings=(*found, *prepared.warnings))


def arrange(federation: Federation, parts: NDArray[np.int8], encoder: Encoder) -> Prepared:
    """Encode the rows and order them by client and part. The encoder may come from several sites' sums."""
    cells = 3 * len(federation.clients)
    keys = np.where(parts == LEFT_OUT, cells, federation.owners * 3 + parts)
    counts = np.bincount(keys, minlength=cells + 1)[:cells]
    edges = np.concatenate([[0], np.cumsum(counts)])
    origin = stable_order(keys)[: edges[-1]]
    del keys
    bounds = np.column_stack([edges[:-1].reshape(-1, 3), edges[3::3]])
    truth, odd = encoder.task.align(federation.learning_task, federation.target[origin], encoder.schema.kind)
    (target, truth), warnings = encoder.task.arranged(truth, Rows(edges[::3])), [*federation.warnings, *odd]
    if (left_out := len(parts) - len(origin)) and federation.starts is not None:
        warnings.append(f"Text windows left out for overlapping another part of the split: {left_out:,}.")
    features = aligned(federation.features, federation.schema, encoder.schema)
    inputs = encoder.encode(features, origin)
    prepared = Prepared(federation.clients, bounds, inputs, target, truth, origin, encoder, tuple(warnings))
    unknown = federation.learning_task.as_given(federation.target[origin[truth < 0]]).tolist() if odd else ()
    prepared = replace(
        prepared,
        subgroups=federation.subgroups and federation.subgroups.only(origin),
        positions=federation.positions,
        unknown=tuple(map(as_text, unknown)),
    )
    is_flat = encoder.mean and len(encoder.shape) == 1 and isinstance(features.values, np.ndarray)
    return _with_odd_clients(replace(prepared, raw=features.values) if is_flat else prepared, federation.fold)


def _with_odd_clients(prepared: Prepared, fold: Fold | None) -> Prepared:
    """With a sentence for each kind of odd client: a warning, or a note if it is just how this data is.

    A few clients with an odd target, such as one class, may be a mistake. Many show that it is skewed.
    """
    warnings = list(prepared.warnings)
    notes: list[str] = []
    counts = np.diff(prepared.bounds)
    training, validation = counts[:, TRAIN], counts[:, VALIDATION]
    kinds = {
        "no training rows": training == 0,
        f"fewer than {_TINY_CLIENT} training rows": (training > 0) & (training < _TINY_CLIENT),
        "no validation rows": (validation == 0) & validation.any() & (training >= _TINY_CLIENT),
        "no test rows, and so no score": counts[:, TEST] == 0,
    }
    if fold:  # parts are empty by design
        rows = counts.sum(axis=1)
        kinds = {"fewer rows than there are folds, so some folds test none of theirs": rows < fold.count}
    of_target = prepared.encoder.task.odd_clients(prepared.target, prepared.spans("train"))
    for what, which in (kinds | of_target).items():
        if count := np.count_nonzero(which):
            names = some_names(prepared.clients[client] for client in np.flatnonzero(which))
            kept = notes if what in of_target and int(count) > _FEW_CLIENTS else warnings
            kept.append(f"{counted(int(count), 'client has', 'clients have')} {what}: {names}.")
    return replace(prepared, warnings=tuple(warnings), notes=tuple(notes))


def describe(federation: Federation, encoder: Encoder, notes: Sequence[str] = ()) -> DataEntry:
    """How the data was understood: the "data" entry of a run's summary."""
    return {
        "source": federation.source,
        "task": federation.task,
        "clients": len(federation.clients),
        "rows": len(federation.owners),
        "classes": list(encoder.task.classes) if encoder.task.classes else None,
        "split": _split_text(federation),
        "columns": [
            {"name": column.name, "role": column.role, "note": column.note}
            for column in federation.schema.columns
        ],
        "notes": list(notes),
    }


def _split_text(federation: Federation) -> str:
    if federation.fold:
        return str(federation.fold)
    return (federation.split or DEFAULT_SPLIT) if federation.parts is None else "given"


def fingerprint(federation: Federation) -> dict[str, str]:
    """A hash of each aspect of the data, so that a difference can be named. Of lazy rows, only the shape."""
    features, schema = federation.features, federation.schema
    values = features.values.shape if isinstance(features.values, LazyRows) else features.values
    split = federation.parts, federation.groups, federation.starts, _split_text(federation), federation.seed
    more = {} if federation.keys is None else {"ids": _digest(federation.keys)}
    if found := federation.subgroups:
        more["subgroups"] = _digest(found.columns, found.values, found.codes)
    # The first release cut texts short, so its hash of "rows" says nothing of these.
    is_long = schema.kind == "words" and features.values.shape[1] > WORDS_A_STEP
    rows = "rows of long texts" if is_long else "rows"
    return more | {
        "clients": _digest(federation.clients, federation.owners),
        "columns": _digest(schema.kind, schema.names(*NUMBER_ROLES, "input"), schema.names("category")),
        rows: _digest(values, features.codes, features.levels, features.vocabulary),
        "target": _digest(federation.target, federation.classes),
        "split": _digest(*split),
    }


def _digest(*items: Any) -> str:
    digest = sha256()
    for item in items:
        if isinstance(item, np.ndarray):
            digest.update(f"{item.dtype}{item.shape}".encode())
            for block in blocks(len(item), (item.itemsize,) if item.dtype.names else item.shape[1:]):
                digest.update(item[block].tobytes())
        else:
            digest.update(ascii(item).encode())
    return digest.hexdigest()[:16]

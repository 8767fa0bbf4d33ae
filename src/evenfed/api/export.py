"""`evenfed.export`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.api.predict import stopped_warning
from evenfed.data.encoder import Encoder
from evenfed.errors import InputError, counted, did_you_mean, shown, some_names
from evenfed.families.family import family_of
from evenfed.files import write_out
from evenfed.labels import as_text, folded
from evenfed.options.export import ExportOptions
from evenfed.progress import QUIET
from evenfed.runs import storage
from evenfed.runs.run import Run, load
from evenfed.summary import every_client
from evenfed.tasks.regression import Regression

MOST_CATEGORIES = 50_000  # over all columns: each is a pattern that a runtime compiles as it loads the file
_MOST_BYTES = 2**31 - 1  # of a protocol buffer

Note = Callable[[str], None]


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    client: Any = None,
    shared: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write the model of a `Run` or a run folder as an ONNX file that takes raw columns, and return its path.

    It is the shared model, or the personal one of `client`, which is the command's `--for`. A site's own
    folder gives that site's model, unless `shared` is set.
    """
    options = ExportOptions(out=out, shared=shared, overwrite=overwrite)  # type: ignore[arg-type]
    export_run(run, client, options, QUIET.warn)
    return Path(out)


def export_run(source: Any, client: Any, options: ExportOptions, note: Note) -> str:
    """`export` with sorted options. It returns a line on what was written."""
    from evenfed.exporting.model import onnx_model
    from evenfed.exporting.parameters import parameters_of

    out = options.checked_out()
    if options.shared and client is not None:
        raise InputError("--for asks for a client's model, and --shared for the shared one. Leave one out.")
    run = _exportable(source)
    stored, summary = run._stored, run.summary
    if client is None and not options.shared:
        client = summary.get("site")
    owner, slot = (None, -1) if client is None else _personal_model(run, client, note)
    personal = None if owner is None else stored.personal
    parameters = parameters_of(run._layout, run._vector, run._task.outputs, personal, slot)
    model, inputs = onnx_model(stored.spec["name"], stored.encoder, parameters, {"client": owner})
    if summary["stopped"]:
        note(stopped_warning(run))
    for one in inputs:
        if one.name != one.column.name:
            note(f"Column {shown(one.column.name)} has an output's name, so its input is {shown(one.name)}.")
    _write(model, out)
    whose = "the shared model" if owner is None else f"the personal model of {shown(owner)}"
    gives = some_names(output.name for output in model.graph.output)
    return f"Wrote {out}: {whose} ({stored.spec['name']}), from {counted(len(inputs), 'input')} to {gives}."


def _exportable(source: Any) -> Run:
    if isinstance(source, Run):
        _check("This run", source._stored.spec, source._stored.encoder)
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"export takes a Run or its folder, not {type(source).__name__}.")
    folder = Path(source)
    stored = storage.read_model(folder, storage.read_summary(folder))
    _check(str(folder), stored.spec, stored.encoder)  # first: loading a network needs torch and its code
    return load(folder)


def _check(subject: str, spec: Mapping[str, Any], encoder: Encoder) -> None:
    task, name = encoder.task, spec["name"]
    if name not in (*task.losses, "trees", "blend"):
        remedy = (
            "In Python, call torch.onnx.export on Run.model, which takes encoded inputs."
            if family_of(spec).backend == "torch"
            else "Use evenfed predict."
        )
        kind = "a module of your own" if name == "module" else f"the model {name}"
        raise InputError(
            f"{subject} holds {kind}, and export writes linear models, trees and blends. {remedy}"
        )
    if not (task.classes or task.has_second_column() or isinstance(task, Regression)):
        raise InputError(f"{subject} is of the task {task.name}, which export lacks. Use evenfed predict.")
    if "local_layers" in spec:
        raise InputError(f"{subject} has --local-layers, which export lacks. Use evenfed predict.")
    if encoder.vocabulary:
        raise InputError(
            f"{subject} holds a model of text, and export writes only those of tables and arrays. "
            "Use evenfed predict."
        )
    if encoder.levels > MOST_CATEGORIES:
        _, largest = max(zip(map(len, encoder.categories), encoder.schema.names("category"), strict=True))
        raise InputError(
            f"{subject} has {encoder.levels:,} categories, and export's limit is {MOST_CATEGORIES:,}. "
            f"Group the values of column {shown(largest)} or --drop it, and train again."
        )


def _personal_model(run: Run, client: Any, note: Note) -> tuple[str | None, int]:
    """The client's name and its row among the personal models; or no name, if it gets the shared one."""
    if not np.isscalar(client):
        raise InputError(f"client must be one client's name, not {type(client).__name__}.")
    names, personal = [entry["client"] for entry in run.summary["clients"]], run._stored.personal
    if (index := run._owners(client, 1)[0]) < 0:
        if folded(as_text(client)) in {folded(entry["client"]) for entry in every_client(run.summary)}:
            note(f"{shown(as_text(client))} never trained, so it gets the shared model. See evenfed adapt.")
            return None, -1
        advice = did_you_mean(as_text(client), names) or f" It lists {some_names(names) or 'none'}."
        raise InputError(f"--for {shown(as_text(client))} is not a client of this run.{advice}")
    if personal is not None and index in personal.clients:
        return names[index], int(np.searchsorted(personal.clients, index))
    is_elsewhere = run.summary["personalized"] and (
        run.summary["site"] != names[index] if "site" in run.summary else personal is None
    )
    lack = "keeps any personal model in its own site's folder" if is_elsewhere else "has no personal model"
    note(f"{shown(names[index])} {lack}, so the file holds the shared one.")
    return None, -1


def _write(model: Any, out: Path) -> None:
    if model.ByteSize() > _MOST_BYTES:
        raise InputError("The model is over 2 GB, the limit of an ONNX file. Train a smaller one.")
    write_out(out, model.SerializeToString())

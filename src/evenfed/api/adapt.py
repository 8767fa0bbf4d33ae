"""`evenfed.adapt`."""

import os
import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from evenfed.errors import InputError
from evenfed.options.adapt import AdaptOptions
from evenfed.options.command import command_line
from evenfed.options.data import FileOptions
from evenfed.options.fields import sort_keywords
from evenfed.options.output import FolderOptions
from evenfed.progress import QUIET, Progress
from evenfed.runs import storage
from evenfed.runs.folder import claim
from evenfed.runs.run import Run, load
from evenfed.studies.adapt.rows import encoder_of, load_clients
from evenfed.studies.adapt.study import adapt_run


def adapt(run: Run | str | os.PathLike[str], data: Any, **options: Any) -> Run:
    """Give clients that join later their personal models, where their own held-out rows support that.

    `run` is a `Run` or its folder, and stays as it is. `data` is a table with the run's features and target,
    or a `Federation`. The result has the run's shared model, and the clients of `data`. The keywords are the
    flags of `evenfed adapt`, with underscores. With `out`, the result is saved there.
    """
    adapting, reading, output = sort_keywords(options, AdaptOptions, FileOptions, FolderOptions)
    return adapt_source(run, data, adapting, reading, output if output.out else None)


def adapt_source(
    given: Run | str | os.PathLike[str],
    source: Any,
    options: AdaptOptions,
    reading: FileOptions,
    output: FolderOptions | None,
    progress: Progress = QUIET,
) -> Run:
    """`adapt` with sorted options. Without `output`, nothing is written."""
    if not isinstance(given, Run | str | os.PathLike):
        raise InputError(f"The first argument must be a Run or its folder, not {type(given).__name__}.")
    run = given if isinstance(given, Run) else load(given, options.model, device=options.device)
    if run._task.needs_own_loss:
        raise InputError(
            "adapt needs one label or number in each row. Train again, with the new clients too."
        )
    if run._task.has_events:
        raise InputError("adapt does not take a survival run. Train again, with the new clients too.")
    if output and output.out and run._folder and _is_same(output.out, run._folder):
        raise InputError(f"--out would replace {run._folder}, the run to adapt. Choose another folder.")
    progress.begin("Reading")
    encoder, seed = encoder_of(run), run.summary["seed"] if options.seed is None else options.seed
    rows = load_clients(source, encoder, reading, options, seed)
    command = command_line("adapt", source, options, reading) if run._folder else None
    command = command and command.replace("adapt", f"adapt {shlex.quote(str(run._folder))}", 1)
    with claim(output, storage.FILES, rows.source) if output else nullcontext() as folder:
        adapted = adapt_run(run, rows, encoder, seed, options.threads, command, progress)
        if output and folder:
            adapted._write(folder, output.report)
    return adapted


def _is_same(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other) or (
        one.exists() and other.exists() and one.samefile(other)
    )

"""`evenfed.read` and `evenfed.train`."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from evenfed.api.callback import with_callback
from evenfed.data.federation import Federation
from evenfed.data.prepare import fingerprint
from evenfed.data.sources import load_source
from evenfed.engine.checkpoint import Checkpoint
from evenfed.errors import InputError
from evenfed.options import DataOptions, OutputOptions, TrainOptions, sort_keywords
from evenfed.options.command import command_line
from evenfed.options.output import CallbackOptions
from evenfed.pipeline.resampling import LocalResampler, Resampler, check_validation
from evenfed.pipeline.resumable import raise_if_stopped, run_in_folder
from evenfed.pipeline.validation import train_validated
from evenfed.progress import QUIET, Progress
from evenfed.runs.job import describe_job
from evenfed.runs.run import Run
from evenfed.training.fit import check_method


def read(source: Any, *, seed: int | None = None, **options: Any) -> Federation:
    """Read a file, a folder, a data frame or a built-in set by name.

    The keywords are the data flags, with underscores: `client`, `target`, `drop`, `split_column` and so on.
    A `seed` fixes the split, which otherwise follows the seed of each run.
    """
    (data,) = sort_keywords(options, DataOptions)
    DataOptions.refuse_lone_positive(options, "read")
    checked = None if seed is None else TrainOptions(seed=seed).seed
    found = load_source(source, data, checked or 0)
    if found.schema.kind == "table":
        found = replace(found, read_from=None if isinstance(source, Federation) else (source, data))
    return found if checked is None else replace(found, seed=checked)


def train(data: Any = None, **options: Any) -> Run:
    """Train a model on a `Federation`, or on anything that `read` takes; by default on Synthetic.

    The keywords are the flags of `evenfed train`, with underscores. `model` may also be a `torch.nn.Module`,
    with an optional `loss`, and `algorithm` a `Rule` of your own. With `out`, the run is checkpointed and
    saved there. `callback(record)` is called after each validation pass, with a dict of the `round`, the
    `stage`, and `scores` and `losses` by client. Bad input raises `InputError`, and a run that diverges
    raises `TrainingError`.
    """
    groups = DataOptions, TrainOptions, OutputOptions, CallbackOptions
    reading, training, output, watching = sort_keywords(options, *groups)
    work = partial(train_source, data, reading, training, output if output.out or output.resume else None)
    return work() if watching.callback is None else with_callback(watching.callback, training, work)


def train_source(
    source: Any,
    reading: DataOptions,
    options: TrainOptions,
    output: OutputOptions | None,
    progress: Progress = QUIET,
) -> Run:
    """`train` with sorted options. Without `output`, nothing is written."""
    check_method(options)
    check_validation(reading, options)
    if options.policy and options.backend != "flower":
        raise InputError("--policy is for the sites of a rehearsal. Add --backend flower, or leave it out.")
    if options.epsilon is not None:
        from evenfed.api.private import train_privately

        return train_privately(source, reading, options, output, progress)
    progress.begin("Reading")
    federation = load_source(source, reading, options.seed)
    if federation.learning_task.has_events and options.positive is not None and reading.positive is None:
        raise InputError("These events have been read already. Pass positive to evenfed.read, with event.")
    job = describe_job(options, fingerprint(federation), reading) if output else {}
    local = LocalResampler(federation, options)

    def run_once(checkpoint: Checkpoint | None) -> Run:
        # A job of format 1 was begun when a table's default model was linear, and every target was scaled.
        is_old = checkpoint is not None and checkpoint.job_format == 1
        is_rehearsal = options.backend == "flower"  # its sites scale by today's rule, whatever the job
        usual = None if is_old or is_rehearsal else "auto"
        with ExitStack() as stack:
            clients = stack.enter_context(local.open(usual, progress, is_old and not is_rehearsal))
            resampler: Resampler = local
            if is_rehearsal:
                from evenfed.deploy.rehearsal import rehearsed

                clients, resampler = stack.enter_context(rehearsed(clients, local, options, progress))
            progress.show_data(clients.data)
            command = command_line("train", source, reading, options)
            return train_validated(clients, resampler, options, checkpoint, progress, command, job)

    if output is None:
        return raise_if_stopped(run_once(None))
    return raise_if_stopped(run_in_folder(run_once, job, output, federation.source, options.model))

"""`evenfed.train` with `epsilon`."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

from evenfed.data.federation import Federation
from evenfed.data.public.encoding import refuse_uncovered_task
from evenfed.data.public.rows import load_public
from evenfed.engine.checkpoint import Checkpoint
from evenfed.errors import InputError
from evenfed.options import DataOptions, OutputOptions, TrainOptions
from evenfed.options.command import command_line
from evenfed.options.privacy import CLIENT
from evenfed.pipeline.private import PrivateJob, public_job
from evenfed.pipeline.private_clients import protect_clients
from evenfed.pipeline.private_rows import local_rows, protect_rows
from evenfed.pipeline.resumable import run_in_folder
from evenfed.privacy.guarantee import guarantee_of
from evenfed.progress import Progress
from evenfed.runs.run import Run


def train_privately(
    source: Any, reading: DataOptions, options: TrainOptions, output: OutputOptions | None, progress: Progress
) -> Run:
    task = source.task if isinstance(source, Federation) else reading.task
    refuse_uncovered_task(task)  # before anyone is sent to draft a schema
    guarantee = guarantee_of(options)
    if callable(options.metric):
        raise InputError(
            "Under --epsilon a score needs known bounds. Name a metric in place of the function."
        )
    progress.begin("Reading")
    rows = load_public(source, reading, guarantee.schema, options.seed, by_row=guarantee.unit != CLIENT)
    names = {} if guarantee.unit == CLIENT else {"clients": rows.clients}
    described = (
        public_job(options, reading, guarantee, name=PurePath(rows.source).name, **names) if output else {}
    )
    command = command_line("train", source, reading, options)
    job = PrivateJob(options, guarantee, progress, None, command, described, rows.groups is not None)

    def run_once(checkpoint: Checkpoint | None) -> Run:
        return _train(rows, reading, replace(job, checkpoint=checkpoint))

    if output is None:
        return run_once(None)
    return run_in_folder(run_once, described, output, rows.source, options.model)


def _train(rows: Federation, reading: DataOptions, job: PrivateJob) -> Run:
    if job.guarantee.unit == CLIENT:
        return protect_clients(rows, job)
    clients = local_rows(rows, job)
    if job.options.backend != "flower":
        return protect_rows(clients, job)
    from evenfed.deploy.rehearsal import rehearse_privately, started

    with started(rows, job.options, job.progress) as (link, _):
        return rehearse_privately(link, clients, rows, reading, job)

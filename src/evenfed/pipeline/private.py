"""What private runs share. A summary holds only releases, and what is public."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST, read_shares
from evenfed.data.public.schema import DRAFT
from evenfed.data.schema import Schema
from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.families.family import Plan, plan_model, scales_target
from evenfed.options import DataOptions, TrainOptions
from evenfed.options.privacy import CLIENT, ROW
from evenfed.packing import digest
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.training import facts_of, run_of
from evenfed.privacy.guarantee import Guarantee
from evenfed.progress import Progress
from evenfed.report import private as words
from evenfed.runs.job import describe_job
from evenfed.runs.run import Run
from evenfed.summary import DataEntry, Job, Origin, Privacy, Results
from evenfed.tasks.task import Task

LEAST_Z_SCORE = 3  # a noisy count below so many standard deviations of its noise may be of nothing


@dataclass(frozen=True)
class PrivateJob:
    options: TrainOptions
    guarantee: Guarantee
    progress: Progress
    checkpoint: Checkpoint | None = None
    command: str | None = None
    job: Job | None = None
    is_grouped: bool = False  # some rows are said to be of one person

    def engine(self, clients: Clients) -> Engine:
        if self.checkpoint:
            self.checkpoint.is_private = True
        return Engine(clients.backend, self.options.seed, self.checkpoint, self.progress)

    def plan(self, schema: Schema, shape: tuple[int, ...], task: Task) -> Plan:
        options = self.options
        plan = plan_model(
            replace(options, model=None) if options.model == "auto" else options, schema, shape, type(task)
        )
        if task != task.unscaled() and not scales_target(options):
            raise InputError(
                "Under --epsilon a number is scaled by its range, so a loss of your own would not see the "
                "target's units. Leave out loss=, or pass nn.MSELoss() or nn.L1Loss()."
            )
        if self.guarantee.unit == ROW and schema.kind not in ("table", "array"):
            raise InputError(f"The guarantee for rows does not cover text. Pass --privacy-unit {CLIENT}.")
        if (
            self.guarantee.unit == ROW
            and task.choose_metric(options.metric_name) == "auc"
            and task.outputs > 2
        ):
            raise InputError("Under --epsilon, AUC is for two classes. Pass --metric balanced-accuracy.")
        return plan


def public_job(options: TrainOptions, reading: DataOptions, guarantee: Guarantee, **data: Any) -> Job:
    """What a resumed run is held to. A hash of the rows would tell any two neighbouring data sets apart."""
    data |= {"schema": guarantee.schema.columns, "reading": describe_job(reading, {})}
    return describe_job(options, {name: digest(value) for name, value in data.items()}, reading)


def public_clients(backend: Any, name: str, encoder: Encoder, source: str, split: str) -> Clients:
    """With only what is public of their data."""
    data: DataEntry = {
        "source": source,
        "task": encoder.task.name,
        "clients": len(backend.roster.names),
        "rows": None,
        "classes": list(encoder.task.classes) if encoder.task.classes else None,
        "split": split,
        "columns": [{"name": one.name, "role": one.role, "note": one.note} for one in encoder.schema.columns],
        "notes": [words.COUNTS_HAVE_NOISE],
    }
    return Clients(backend, name, encoder, data, (), np.zeros(0))


def split_text(split: str | None, is_given: bool) -> str:
    """Nothing is chosen on validation rows, so they train."""
    test = 100 * read_shares(split)[TEST]
    return "given" if is_given else f"{100 - test:.4g}/0/{test:.4g}"


def split_of(rows: Federation) -> str:
    return split_text(rows.split, rows.parts is not None)


def finish(
    clients: Clients, engine: Engine, fitted: Fitted, results: Results, privacy: Privacy, job: PrivateJob
) -> Run:
    options, schema = job.options, job.guarantee.schema
    remarks = [words.unchecked(schema.file, DRAFT)] * schema.is_draft
    remarks += [words.NO_EVENT] * (options.positive is not None or options.threshold is not None)
    remarks += [words.ROWS_NOT_GROUPS] * (job.is_grouped and job.guarantee.unit == ROW)
    if clients.encoder.schema.kind == "words":
        remarks.append(f"Under --epsilon, every text is cut after {clients.encoder.source_shape[0]} words.")
    job.progress.show_data(clients.data)
    facts = facts_of(clients, engine, fitted, str(options.algorithm), results, remarks)
    facts = {**facts, "privacy": privacy}
    origin: Origin = {"job": job.job} if job.job else {}
    return run_of({**facts, "verdict": words.verdict(facts)}, clients, engine, fitted, job.command, origin)

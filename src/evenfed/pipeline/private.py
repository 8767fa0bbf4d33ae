"""A private run, from rows under a schema to a `Run`. Its summary holds releases, and what is public."""

import math
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST, read_shares
from evenfed.data.prepare import arrange
from evenfed.data.public.rows import public_encoder
from evenfed.data.public.schema import DRAFT
from evenfed.data.public.split import parts_by_client, parts_by_row
from evenfed.data.schema import Schema
from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.exchange import Roster
from evenfed.exchange.secure import MaskedHere
from evenfed.families.family import Plan, plan_model
from evenfed.metrics.noisy import noisy_results
from evenfed.options import DataOptions, TrainOptions
from evenfed.options.privacy import CLIENT, ROW
from evenfed.packing import digest
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.training import facts_of, run_of
from evenfed.privacy import client_training
from evenfed.privacy.backend import PrivateClients, private_rows
from evenfed.privacy.client_scores import score_clients
from evenfed.privacy.guarantee import Account, Guarantee, q_of
from evenfed.privacy.row_scores import score_rows
from evenfed.privacy.row_training import Descent, Releases, count_rows
from evenfed.progress import Progress
from evenfed.report import private as words
from evenfed.runs.job import describe_job
from evenfed.runs.run import Run
from evenfed.summary import DataEntry, Job, Origin, Results
from evenfed.tasks.task import Task, linear_models

_SEEN = 3  # deviations of its noise, from which a count shows that there is anything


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
        if self.guarantee.unit == ROW and schema.kind not in ("table", "array"):
            raise InputError(f"The guarantee for rows does not cover text. Pass --privacy-unit {CLIENT}.")
        if self.guarantee.unit == ROW and task.choose_metric(options.metric) == "auc" and task.outputs > 2:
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


def local_rows(rows: Federation, job: PrivateJob) -> Clients:
    """Clients in this process whose rows are protected."""
    options, plan = job.options, job.plan(rows.schema, rows.features.values.shape[1:], rows.learning_task)
    encoder = public_encoder(rows, job.guarantee.schema, plan.form)
    backend = private_rows(plan, arrange(rows, parts_by_row(rows, options.seed), encoder), options)
    if options.secure:
        backend.aggregator = MaskedHere(Roster(rows.clients, backend.roster.counts + 1))
    return public_clients(backend, plan.family.backend, encoder, rows.source, _split_of(rows))


def protect_rows(clients: Clients, job: PrivateJob) -> Run:
    options, engine, account = job.options, job.engine(clients), Account(job.guarantee)
    releases, q = Releases(engine, clients.encoder), q_of(options)
    job.progress.begin("Counting")
    sizes = count_rows(releases, account)
    descent = Descent(releases, account, sizes, options, q)
    engine.run([descent], rounds=descent.steps.rounds * (2 if q else 1))
    job.progress.begin("Scoring")
    scored = score_rows(descent, sizes, account)
    results = noisy_results(engine.roster.names, sizes.rows, scored.rows, scored.clients, scored.pooled)
    columns, steps = descent.columns, descent.steps
    fitted = Fitted(
        columns.scaling.unscaled(descent.model, len(clients.encoder.mean)).ravel(),
        q,
        options.weighting or "size",
        steps.l2,
        steps.size,
        {"clip": steps.clip, "momentum": steps.momentum},
        reasons=words.reasons_for_rows(options, steps.rounds, releases.share_noise),
        warnings=columns.warnings,
    )
    if sizes.rows.sum() < _SEEN * sizes.noise * math.sqrt(len(sizes.rows)):
        fitted.warnings = [words.drowned(ROW), *fitted.warnings]
    rows = max(round(float(sizes.rows.sum() + scored.rows.sum())), 0)
    clients = replace(clients, data=clients.data | {"rows": rows})
    noise_by = "all sites together" if releases.share_noise else "each site"
    return _finish(clients, engine, fitted, results, account.summary(noise_by), job)


def protect_clients(rows: Federation, job: PrivateJob) -> Run:
    options, account, q = job.options, Account(job.guarantee), q_of(job.options)
    plan = job.plan(rows.schema, rows.features.values.shape[1:], rows.learning_task)
    parts, encoder = (
        parts_by_client(rows, options.seed),
        public_encoder(rows, job.guarantee.schema, plan.form),
    )

    def opened(encoder: Encoder) -> LocalBackend:
        backend = plan.open(arrange(rows, parts, encoder), options, job.progress)
        if any(layer.track_running_stats for layer in getattr(backend.model, "batch_norms", ())):
            backend.close()
            raise InputError(
                "The guarantee of --epsilon does not cover BatchNorm's running statistics. "
                "Use GroupNorm or LayerNorm in its place."
            )
        return backend

    has_columns = encoder._is_flat and not encoder.vocabulary
    with closing(
        PrivateClients(_for_sums(rows, parts, encoder, options) if has_columns else opened(encoder))
    ) as backend:
        clients = public_clients(backend, plan.family.backend, encoder, rows.source, _split_of(rows))
        engine = job.engine(clients)
        job.progress.begin("Counting")
        count, noise = client_training.count_clients(engine, account)
        warnings, length = (
            [words.drowned(CLIENT)] * (count < _SEEN * noise),
            float(encoder.category_columns + 1),
        )
        if has_columns:
            columns = client_training.measure_clients(engine, account, encoder)
            encoder, length = client_training.scaled_encoder(encoder, columns), columns.squared_length
            backend.change_to(opened(encoder))
            warnings += columns.warnings
        is_linear = plan.model in linear_models()
        work = client_training.local_work(options, length if is_linear else None, backend.loss.max_hessian)
        learner = client_training.ClippedAveraging(engine, account, max(count, noise, 1), work, options, q)
        engine.run([learner], rounds=learner.rounds)
        job.progress.begin("Scoring")
        results = score_clients(engine, account, learner.model, count)
        reasons = words.reasons_for_clients(options, learner.rounds, learner.rate)
        fitted = Fitted(
            learner.model, q, "uniform", work.l2, work.lr, {"clip": learner.clip}, reasons=reasons
        )
        fitted.warnings = warnings
        clients = replace(
            clients, encoder=encoder, data=clients.data | {"clients": round(max(count, noise, 1))}
        )
        return _finish(clients, engine, fitted, results, account.summary("the server"), job)


def _for_sums(rows: Federation, parts: np.ndarray, encoder: Encoder, options: TrainOptions) -> LocalBackend:
    """The real model waits for the columns' means, which decide its inputs."""
    plan = plan_model(TrainOptions(), rows.schema, encoder.source_shape, type(encoder.task))
    model, metric = (
        plan.family.build(plan.model, encoder, options),
        encoder.task.choose_metric(options.metric),
    )
    return LocalBackend(arrange(rows, parts, encoder), model, metric, options.seed, None)


def split_text(split: str | None, is_given: bool) -> str:
    """Nothing is chosen on validation rows, so they train."""
    test = 100 * read_shares(split)[TEST]
    return "given" if is_given else f"{100 - test:.4g}/0/{test:.4g}"


def _split_of(rows: Federation) -> str:
    return split_text(rows.split, rows.parts is not None)


def _finish(
    clients: Clients, engine: Engine, fitted: Fitted, results: Results, privacy: Any, job: PrivateJob
) -> Run:
    options, schema = job.options, job.guarantee.schema
    remarks = [words.unchecked(schema.file, DRAFT)] * schema.is_draft
    remarks += [words.NO_EVENT] * (options.positive is not None or options.threshold is not None)
    remarks += [words.ROWS_NOT_GROUPS] * (job.is_grouped and job.guarantee.unit == ROW)
    job.progress.show_data(clients.data)
    facts = facts_of(clients, engine, fitted, str(options.algorithm), results, remarks)
    facts = {**facts, "privacy": privacy}
    origin: Origin = {"job": job.job} if job.job else {}
    return run_of({**facts, "verdict": words.verdict(facts)}, clients, engine, fitted, job.command, origin)

"""A run that protects whole clients."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.prepare import arrange
from evenfed.data.public.rows import public_encoder
from evenfed.data.public.split import parts_by_client
from evenfed.engine.fitted import Fitted
from evenfed.errors import InputError
from evenfed.families.family import plan_model
from evenfed.options import TrainOptions
from evenfed.options.privacy import CLIENT
from evenfed.pipeline.private import LEAST_Z_SCORE, PrivateJob, finish, public_clients, split_of
from evenfed.privacy import client_training
from evenfed.privacy.backend import PrivateClients
from evenfed.privacy.client_scores import score_clients
from evenfed.privacy.guarantee import Account, q_of
from evenfed.report import private as words
from evenfed.runs.run import Run
from evenfed.tasks.task import linear_models


def protect_clients(rows: Federation, job: PrivateJob) -> Run:
    options, account, q = job.options, Account(job.guarantee), q_of(job.options)
    plan = job.plan(rows.schema, rows.features.values.shape[1:], rows.learning_task)
    parts = parts_by_client(rows, options.seed)
    encoder = public_encoder(rows, job.guarantee.schema, plan.form)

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
    first = _for_sums(rows, parts, encoder, options) if has_columns else opened(encoder)
    with closing(PrivateClients(first)) as backend:
        clients = public_clients(backend, plan.family.backend, encoder, rows.source, split_of(rows))
        engine = job.engine(clients)
        job.progress.begin("Counting")
        count, noise = client_training.count_clients(engine, account)
        warnings = [words.drowned(CLIENT)] * (count < LEAST_Z_SCORE * noise)
        length = float(encoder.category_columns + 1)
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
        settings = options.local_training() | {"clip": learner.clip}
        fitted = Fitted(learner.model, q, "uniform", work.l2, work.lr, settings, reasons=reasons)
        fitted.warnings = warnings
        clients = replace(
            clients, encoder=encoder, data=clients.data | {"clients": round(max(count, noise, 1))}
        )
        return finish(clients, engine, fitted, results, account.summary("the server"), job)


def _for_sums(rows: Federation, parts: np.ndarray, encoder: Encoder, options: TrainOptions) -> LocalBackend:
    """The real model waits for the columns' means, which decide its inputs."""
    plan = plan_model(TrainOptions(), rows.schema, encoder.source_shape, type(encoder.task))
    model = plan.family.build(plan.model, encoder, options)
    metric = encoder.task.choose_metric(options.metric_name)
    return LocalBackend(arrange(rows, parts, encoder), model, metric, options.seed, None)

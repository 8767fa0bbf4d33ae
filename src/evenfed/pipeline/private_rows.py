"""A run that protects rows, in one process or on sites."""

import math
from dataclasses import replace

from evenfed.data.federation import Federation
from evenfed.data.prepare import arrange
from evenfed.data.public.rows import public_encoder
from evenfed.data.public.split import parts_by_row
from evenfed.engine.fitted import Fitted
from evenfed.exchange import Roster
from evenfed.exchange.secure import MaskedHere
from evenfed.metrics.private_results import noisy_results
from evenfed.options.privacy import ROW
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.private import LEAST_Z_SCORE, PrivateJob, finish, public_clients, split_of
from evenfed.privacy.backend import private_rows
from evenfed.privacy.guarantee import Account, q_of
from evenfed.privacy.row_scores import score_rows
from evenfed.privacy.row_training import Descent, Releases, count_rows
from evenfed.report import private as words
from evenfed.runs.run import Run


def local_rows(rows: Federation, job: PrivateJob) -> Clients:
    """Clients in this process whose rows are protected."""
    options, plan = job.options, job.plan(rows.schema, rows.features.values.shape[1:], rows.learning_task)
    encoder = public_encoder(rows, job.guarantee.schema, plan.form)
    backend = private_rows(plan, arrange(rows, parts_by_row(rows, options.seed), encoder), options)
    if options.secure:
        backend.aggregator = MaskedHere(Roster(rows.clients, backend.roster.counts + 1))
    return public_clients(backend, plan.family.backend, encoder, rows.source, split_of(rows))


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
    if sizes.rows.sum() < LEAST_Z_SCORE * sizes.noise * math.sqrt(len(sizes.rows)):
        fitted.warnings = [words.drowned(ROW), *fitted.warnings]
    rows = max(round(float(sizes.rows.sum() + scored.rows.sum())), 0)
    clients = replace(clients, data=clients.data | {"rows": rows})
    noise_by = "all sites together" if releases.share_noise else "each site"
    return finish(clients, engine, fitted, results, account.summary(noise_by), job)

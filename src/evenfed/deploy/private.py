"""A private run on sites. They describe no rows: the schema says all that the server needs."""

from dataclasses import replace
from functools import partial
from secrets import token_hex
from typing import Any

from evenfed.data.encoder import Encoder
from evenfed.data.public.encoding import TableLayout
from evenfed.deploy.order import BACKEND, Order, job_for
from evenfed.deploy.resampling import absence
from evenfed.deploy.send_results import deliver
from evenfed.engine.checkpoint import Checkpoint
from evenfed.exchange.checks import expect
from evenfed.exchange.secure import check_key
from evenfed.options import DataOptions
from evenfed.pipeline.private import PrivateJob, public_clients, public_job, split_text
from evenfed.pipeline.private_rows import protect_rows
from evenfed.pipeline.resumable import run_in_folder
from evenfed.privacy.backend import public_roster
from evenfed.privacy.guarantee import guarantee_of
from evenfed.progress import Progress
from evenfed.runs.run import Run
from evenfed.sites.backend import FlowerBackend
from evenfed.sites.messages import Agreement, Consent, Describe
from evenfed.sites.quorum import Faults, Link, Replies, Sites, screen_setup
from evenfed.sites.secure_setup import aggregator_of


def train_privately_on_sites(
    link: Link, order: Order, source: str, command: str | None, progress: Progress
) -> Run:
    options, reading, rounds = order.options, order.reading, order.rounds
    guarantee = guarantee_of(options)
    encoder = TableLayout.of(guarantee.schema, reading).encoder()
    described = public_job(options, reading, guarantee)

    def train(checkpoint: Checkpoint) -> Run:
        job = PrivateJob(options, guarantee, progress, checkpoint, command, described, bool(reading.group))
        # A resumed run asks the sites that it began with, so that every request is as it was.
        began_with = checkpoint.memo("sites")
        names = began_with or list(dict.fromkeys(rounds.sites))
        quorum = len(names) if began_with else rounds.quorum
        sites = Sites(link, names, rounds.round_timeout, quorum, progress, options.secure)
        backend, open_sites = agree_privately(sites, reading, encoder, job)
        checkpoint.memo("sites", list(sites.names))
        sites.set_quorum(rounds.quorum or len(set(rounds.sites)) // 2 + 1)
        split = split_text(reading.split, bool(reading.split_column))
        clients = public_clients(backend, BACKEND, encoder, source, split)
        if absent := sorted(set(rounds.sites) - set(sites.names)):
            clients.warnings = (absence(absent),)
        name = checkpoint.folder.parent.name
        clients.deliver = partial(deliver, backend, open_sites, name, order.output.report, progress)
        return protect_rows(clients, job)

    return run_in_folder(train, described, order.output, source)


def agree_privately(
    sites: Sites, reading: DataOptions, encoder: Encoder, job: PrivateJob
) -> tuple[FlowerBackend, list[str]]:
    """A back end on the sites that consent, and those that let the others see their scores."""
    options, schema = job.options, job.guarantee.schema
    plan = job.plan(encoder.schema, encoder.source_shape, encoder.task)
    if used := {one.name for one in encoder.schema.columns}:
        schema = replace(schema, columns=tuple(one for one in schema.columns if one.name in used))
    told = replace(
        job_for(reading, options, False), model=plan.model, guarantee=replace(job.guarantee, schema=schema)
    )
    account = job.checkpoint.memo("account", token_hex(8)) if job.checkpoint else token_hex(8)
    job.progress.begin("Asking sites for their consent")
    sites.await_all()
    call = Describe(sites.run, told, account=account)
    consents, faults = sites.ask(dict.fromkeys(sites.names, call), partial(_screen, options.secure))
    sites.go_on_without(list(faults))
    agreement = Agreement(told, encoder.to_json(), plan.model, plan.family.name, account)
    model = plan.family.build(plan.model, encoder, options)
    metric = encoder.task.choose_metric(options.metric_name)
    backend = FlowerBackend(sites, agreement, public_roster(sites.names), model, encoder.task, metric)
    if options.secure:
        backend.aggregator = aggregator_of(sites, consents)
    return backend, [name for name in sites.names if consents[name].shares_scores is True]


def _screen(secure: bool, replies: Replies) -> Faults:
    def check(name: str, reply: Any) -> None:
        expect(reply, Consent)
        if secure:
            check_key(reply.key)

    return screen_setup(check, replies)

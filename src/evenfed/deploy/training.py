"""A run on real sites, from their first description to their own run folders."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from evenfed.data.encoder import Encoder
from evenfed.data.holdout import held_out
from evenfed.data.parts import DEFAULT_SPLIT, fold_of
from evenfed.deploy.app_folder import GROUPS, as_keywords, read_config
from evenfed.deploy.order import BACKEND, Order, job_for
from evenfed.deploy.private import train_privately_on_sites
from evenfed.deploy.resampling import SiteResampler, absence, check_unseen
from evenfed.deploy.send_results import deliver
from evenfed.engine.checkpoint import Checkpoint
from evenfed.errors import some_names
from evenfed.options import sort_keywords
from evenfed.options.command import command_line
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.resumable import raise_if_stopped, run_in_folder
from evenfed.pipeline.validation import train_validated
from evenfed.progress import QUIET, Progress
from evenfed.runs.job import describe_job
from evenfed.runs.run import Run
from evenfed.sites.agreement import SchemaAgreement
from evenfed.sites.quorum import Link, Sites
from evenfed.summary import ColumnEntry, DataEntry
from evenfed.training.fit import needs_validation

_NOT_COMPARED = "The server saw only sums over sites, so it could not compare the sites' units and codings."


def run_deployment(folder: Path, keywords: dict[str, Any], progress: Progress) -> Run:
    """`evenfed deploy run`. The keywords override the app's own run configuration."""
    from evenfed.deploy.folders import ServerFolder

    server = ServerFolder(folder)
    order = Order(*sort_keywords(as_keywords(read_config(server.app)) | keywords, *GROUPS))
    command = command_line("deploy run", folder, order.reading, order.options)
    from evenfed.deploy.server import open_link  # bad options need not wait for Flower to load

    with open_link(server) as link:
        return train_on_sites(link, order, folder.resolve().name, command, progress)


def train_on_sites(
    link: Link, order: Order, source: str, command: str | None = None, progress: Progress = QUIET
) -> Run:
    """Train, save the run with its shared model, and have each site save its own."""
    options, rounds = order.options, order.rounds
    if options.epsilon is not None:
        return train_privately_on_sites(link, order, source, command, progress)
    names = list(dict.fromkeys(rounds.sites))
    unseen = held_out(options.holdout_clients, sorted(names), options.seed)
    check_unseen(unseen, options)
    names = [name for name in names if name not in unseen]
    sites = Sites(link, names, rounds.round_timeout, rounds.quorum, progress, options.secure)
    progress.begin("Asking sites about their rows")
    agreed = SchemaAgreement(sites, job_for(order.reading, options, needs_validation(options)))
    warnings = _warnings(agreed)
    for warning in warnings:  # now, as training on sites takes long
        progress.warn(warning)
    backend, encoder = agreed.agree(options)
    data = _describe(agreed, encoder, order, source)
    job = describe_job(options, agreed.fingerprint(), order.reading)

    guess, subgroups = agreed.guess(encoder.task), order.reading.subgroup
    clients = Clients(backend, BACKEND, encoder, data, warnings, guess, None, subgroups)
    resampler = SiteResampler(clients, options, unseen)

    def train(checkpoint: Checkpoint) -> Run:
        progress.show_data(data)

        # Before the checkpoint goes, so that --resume can still deliver.
        def hand_over(*results: Any) -> list[str]:
            told = agreed.open_sites() + resampler.open_unseen, checkpoint.folder.parent.name
            backends = filter(None, (backend, resampler.of_unseen))
            missed = (deliver(one, *told, order.output.report, progress, *results) for one in backends)
            return [warning for some in missed for warning in some]

        delivering = replace(clients, deliver=hand_over)
        run = train_validated(delivering, resampler, options, checkpoint, progress, command, job)
        if options.save_predictions and not run.summary["stopped"]:
            progress.note("Each site has its own predictions.csv, in its own run folder.")
        return run

    return raise_if_stopped(run_in_folder(train, job, order.output, source, options.model))


def _describe(agreed: SchemaAgreement, encoder: Encoder, order: Order, source: str) -> DataEntry:
    split = "given" if order.reading.split_column else order.reading.split or DEFAULT_SPLIT
    return {
        "source": source,
        "task": encoder.task.name,
        "clients": len(agreed.roster.names),
        "rows": int(agreed.roster.counts.sum()),
        "classes": list(encoder.task.classes) if encoder.task.classes else None,
        "split": str(fold_of(order.options.folds) or split),
        "columns": column_entries(encoder),
        "notes": [_NOT_COMPARED] if order.options.secure else [],
    }


def column_entries(encoder: Encoder) -> list[ColumnEntry]:
    columns = (one for one in encoder.schema.columns if one.role != "client")
    return [{"name": one.name, "role": one.role, "note": one.note} for one in columns]


def _warnings(agreed: SchemaAgreement) -> tuple[str, ...]:
    warnings = list(agreed.warnings)
    if absent := agreed.sites.absent:
        warnings.append(absence(absent))
    if noted := [name for name in agreed.sites.names if agreed.descriptions[name].notes]:
        warnings.append(
            f"There are warnings about the files of {some_names(noted, 20)}, on their own terminals."
        )
    return tuple(warnings)

"""`--backend flower`: a whole deployment on this machine, with a site for each client."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.split import has_validation_share
from evenfed.deploy import require_flower
from evenfed.deploy.order import BACKEND, job_for
from evenfed.deploy.private import agree_privately
from evenfed.deploy.resampling import SiteResampler, check_unseen
from evenfed.deploy.training import column_entries
from evenfed.errors import InputError, TrainingError
from evenfed.exchange.keeping import Keep, Kept
from evenfed.exchange.model import Personal
from evenfed.options import DataOptions, TrainOptions
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.private import PrivateJob
from evenfed.pipeline.private_rows import protect_rows
from evenfed.pipeline.resampling import LocalResampler, Resampler
from evenfed.progress import Progress
from evenfed.runs.run import Run
from evenfed.sites.agreement import SchemaAgreement
from evenfed.sites.backend import FlowerBackend
from evenfed.sites.policy import FILE as POLICY, Policy, read_policy
from evenfed.sites.quorum import Link, Sites
from evenfed.sites.store import KeptOutputs, Store
from evenfed.training.fit import needs_validation

MOST_SITES = 16
_ROUND_SECONDS = 3600.0  # all sites share this machine, and one that dies is noticed without a time limit
_OWN_OPTIONS = ("model", "loss", "metric", "glove", "device")
_POLICY_ROLES = ("target", "event", "exposure", "group", "id")  # of the columns that a policy can forbid
_OPTION_OF = {role: role for role in _POLICY_ROLES} | {"split": "split_column"}


@contextmanager
def rehearsed(
    local: Clients, here: LocalResampler, options: TrainOptions, progress: Progress
) -> Iterator[tuple[Clients, Resampler]]:
    """The same clients behind a real SuperLink and SuperNodes, all of which stop when the block ends.

    Making the `local` ones has found any bad input, with the usual messages, before a process starts.
    """
    check_unseen(here.unseen, options)
    with started(here.everyone, options, progress, here.rows) as (link, folders):
        by_name = dict(zip(here.everyone.clients, folders, strict=True))
        clients = at_sites(
            local, link, here.rows, [by_name[name] for name in here.rows.clients], options, progress
        )
        yield clients, RehearsalResampler(clients, options, here.unseen, by_name)


@contextmanager
def started(
    federation: Federation, options: TrainOptions, progress: Progress, training: Federation | None = None
) -> Iterator[tuple[Link, list[Path]]]:
    """A link to a site for each client, and their folders. `training` lacks the held-out ones' classes."""
    require_flower()
    if len(federation.clients) > MOST_SITES:
        raise InputError(
            f"A rehearsal starts two processes for each client, and holds {MOST_SITES} clients at most; "
            f"{federation.source} has {len(federation.clients):,}. Use fewer, or leave out --backend flower."
        )
    policy = rehearsed_policy(options)
    progress.begin("Starting Flower")
    with (
        TemporaryDirectory(prefix="evenfed-", ignore_cleanup_errors=True) as scratch,
        _deployed(Path(scratch), federation, training or federation, options, policy) as deployment,
    ):
        yield deployment


def rehearsed_policy(options: TrainOptions) -> Policy | None:
    """Whoever starts a rehearsal has approved it."""
    return replace(read_policy(options.policy), require_approval=False) if options.policy else None


class _RehearsalBackend(FlowerBackend):
    """Sites whose folders this process can see, so checkpoints and the run get their personal models."""

    folders: Sequence[Path]
    stores: list[Store]

    def kept_in_sight(self, request: Keep, folds: Sequence[Kept | None]) -> tuple[list[Kept], list[Kept]]:
        self.exchange([request])
        stored = [KeptOutputs(folder, self.sites.run) for folder in self.folders]
        found = [kept for site in stored if (kept := site.read(request.number))]
        of_folds = [kept for site in stored for kept in site.folds()] if folds else []
        return (found, of_folds) if len(found) == len(stored) else ([], [])

    def warnings(self) -> list[str]:
        of_sites = [one for one in super().warnings() if POLICY in one]  # local clients have given the rest
        return of_sites + self.aggregator.warnings()

    @property
    def personal(self) -> Personal | None:
        found = {site: store.personal() for site, store in enumerate(self.stores)}
        kept = {site: one for site, one in found.items() if one is not None and len(one.clients)}
        if not kept:
            return None
        first, values = next(iter(kept.values())), np.concatenate([one.values for one in kept.values()])
        tables = {name: np.concatenate([one.tables[name] for one in kept.values()]) for name in first.tables}
        return Personal(first.entries, np.array(list(kept)), values, tables)

    @personal.setter
    def personal(self, personal: Personal | None) -> None:
        assert personal is not None
        for place, site in enumerate(personal.clients):
            tables = {name: table[[place]] for name, table in personal.tables.items()}
            own = Personal(personal.entries, np.zeros(1, np.int64), personal.values[[place]], tables)
            self.stores[site].keep_personal(own)


class RehearsalResampler(SiteResampler):
    """Sites whose folders this process can see, so the run also gets their predictions."""

    def __init__(
        self, clients: Clients, options: TrainOptions, unseen: tuple[str, ...], folders: Mapping[str, Path]
    ) -> None:
        super().__init__(clients, options, unseen)
        self._folders = folders

    def agree(self, agreed: SchemaAgreement) -> tuple[FlowerBackend, Encoder]:
        return _agree(agreed, self._options, [self._folders[name] for name in agreed.sites.names])

    def predictions(self, kept: Sequence[Kept | None]) -> list[Kept]:
        stored = [KeptOutputs(folder, self._sites.run).predictions() for folder in self._folders.values()]
        return super().predictions(stored)


def _agree(
    agreed: SchemaAgreement, options: TrainOptions, folders: Sequence[Path]
) -> tuple[FlowerBackend, Encoder]:
    backend, encoder = agreed.agree(options, _RehearsalBackend)
    backend.folders, backend.stores = folders, [Store(folder, backend.agreement) for folder in folders]
    return backend, encoder


def at_sites(
    local: Clients,
    link: Link,
    federation: Federation,
    folders: Sequence[Path],
    options: TrainOptions,
    progress: Progress,
) -> Clients:
    """The same clients, at sites that were handed their rows."""
    names, carve = federation.clients, needs_validation(options) and not has_validation_share(federation)
    sites = Sites(link, names, _ROUND_SECONDS, len(names), progress, options.secure)
    named: Any = {
        _OPTION_OF[one.role]: one.name for one in federation.schema.columns if one.role in _OPTION_OF
    }
    job = job_for(DataOptions(task=federation.task, subgroup=local.subgroups, **named), options, carve)
    backend, encoder = _agree(SchemaAgreement(sites, job), options, folders)
    sites.set_quorum(None)  # everyone is needed only to begin
    if options.policy:  # it may have left out columns and categories
        local = replace(local, encoder=encoder, data=local.data | {"columns": column_entries(encoder)})
    return replace(local, backend=backend, backend_name=BACKEND)


def rehearse_privately(
    link: Link, local: Clients, rows: Federation, reading: DataOptions, job: PrivateJob
) -> Run:
    """On sites that were handed these rows."""
    sites = Sites(link, rows.clients, _ROUND_SECONDS, len(rows.clients), job.progress, job.options.secure)
    target = next(iter(rows.schema.names("target")), None)
    judged = DataOptions(target=target, group=reading.group, split_column=reading.split_column)  # by a policy
    backend, _ = agree_privately(sites, judged, local.encoder, job)
    sites.set_quorum(None)
    return protect_rows(replace(local, backend=backend, backend_name=BACKEND), job)


@contextmanager
def _deployed(
    scratch: Path, federation: Federation, training: Federation, options: TrainOptions, policy: Policy | None
) -> Iterator[tuple[Link, list[Path]]]:
    from evenfed.deploy import keys
    from evenfed.deploy.app_folder import write_app
    from evenfed.deploy.folders import Address, ServerFolder, SiteFolder
    from evenfed.deploy.processes import Child, free_port
    from evenfed.deploy.rehearsal_site import hand_over
    from evenfed.deploy.runtime import Control
    from evenfed.deploy.server import START_SECONDS, await_superlink, open_link, start_superlink

    server, address, names = ServerFolder(scratch), Address("127.0.0.1", free_port()), federation.clients
    server.write(address)
    write_app(server.app, ())
    own = {name: value for name, value in options.given().items() if name in _OWN_OPTIONS} | {"threads": 1}
    folders = []
    for place, name in enumerate(names):
        folders.append(folder := SiteFolder.write(scratch / str(place), name, server, address))
        keys.make_site_key(folder.key)
        rows = training if name in training.clients else federation
        hand_over(folder.path, rows.subset([name]), own, policy)
    with ExitStack() as stack:
        superlink = start_superlink(server)
        stack.callback(superlink.stop)
        with closing(Control(server)) as control:
            await_superlink(superlink, control)
            control.register({one.name: keys.read_private_key(one.key).public_key() for one in folders})
        children: dict[str, Child] = {}
        for folder in folders:
            children[folder.name] = Child("rehearsal-site", [folder.path], folder.path, "site.log")
            stack.callback(children[folder.name].stop)
        for child in children.values():  # all are asked first, so that they stop side by side
            stack.callback(child.ask_to_stop)
        link, deadline = stack.enter_context(open_link(server)), monotonic() + START_SECONDS
        while absent := [child for name, child in children.items() if name not in link.online()]:
            for child in absent:
                if not child.running or monotonic() > deadline:
                    raise TrainingError(f"A site of the rehearsal did not start: {child.last_error()}")
            sleep(0.5)
        try:
            yield link, [folder.path for folder in folders]
        except (InputError, TrainingError) as error:
            for line in map(Child.last_error, children.values()):
                if line.startswith("Error"):
                    said = line.removeprefix("Error: ")
                    raise type(error)(f"{error} A site's terminal says: {said}") from error
            raise

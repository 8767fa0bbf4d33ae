"""Folds and held-out clients on real sites. The outputs that they test stay with them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from evenfed.backends.out_of_fold import KeptModels
from evenfed.data.encoder import Encoder
from evenfed.data.schema import FEATURE_ROLES, Schema
from evenfed.errors import InputError, shown, some_names
from evenfed.exchange import Roster
from evenfed.exchange.aggregator import FEWEST_MEMBERS, NEEDS_THREE
from evenfed.exchange.keeping import Kept
from evenfed.labels import folded
from evenfed.options import TrainOptions
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.resampling import Resampler
from evenfed.sites.agreement import SchemaAgreement, screen_descriptions
from evenfed.sites.backend import FlowerBackend
from evenfed.sites.messages import Describe, read_sums
from evenfed.sites.quorum import Replies
from evenfed.sites.secure_setup import aggregator_of


def check_unseen(unseen: Sequence[str], options: TrainOptions) -> None:
    if options.secure and 0 < len(unseen) < FEWEST_MEMBERS:
        raise InputError(
            f"{NEEDS_THREE}, and the held-out sites' test rows have sums of their own. "
            "Hold out three or more, or use --folds 5."
        )


class SiteResampler(Resampler):
    """`clients` are those of the saved model, behind a `FlowerBackend`."""

    def __init__(self, clients: Clients, options: TrainOptions, unseen: tuple[str, ...]) -> None:
        self._clients, self._options, self.unseen = clients, options, unseen
        self._sites = _backend_of(clients).sites
        self.open_unseen: list[str] = []  # those that let the others see their scores
        self.of_unseen: FlowerBackend | None = None
        if unseen:  # so that a site that cannot be scored is named before any training
            self._sites.only(unseen).await_all()
            self._tested(clients, unseen)

    @contextmanager
    def fold(self, number: int | None, without: Collection[str] = ()) -> Iterator[Clients]:
        sites = self._sites.only([name for name in self._sites.names if name not in without])
        job = replace(_backend_of(self._clients).agreement.job, fold=number)
        agreed = SchemaAgreement(sites, job, is_first=False)
        backend, encoder = self.agree(agreed)
        yield replace(self._clients, backend=backend, encoder=encoder, guess=agreed.guess(encoder.task))

    def agree(self, agreed: SchemaAgreement) -> tuple[FlowerBackend, Encoder]:
        return agreed.agree(self._options)

    @contextmanager
    def tested(self, trained: Clients, names: Sequence[str]) -> Iterator[Clients]:
        yield self._tested(trained, tuple(names))

    def out_of_fold(self, tested: Clients, kept: Sequence[Kept | None], unseen: bool) -> Clients:
        backend = copy(_backend_of(tested))
        backend.agreement = replace(backend.agreement, out_of_fold=True, unseen=unseen)
        backend.model = KeptModels(backend.model.spec)
        return replace(tested, backend=backend)

    def _tested(self, trained: Clients, names: tuple[str, ...]) -> Clients:
        """A site that has trained keeps its place in the roster, though it be away now."""
        known, saved = _backend_of(trained), self._clients.backend
        sites, is_unseen, warnings = self._sites.only(names), names == self.unseen, []
        job = replace(known.agreement.job.whole, tested_only=True, held_out=is_unseen)
        if len(names) == 1 and not is_unseen:  # the other folds go on without it
            sites.quorum = 0
        calls = dict.fromkeys(names, Describe(sites.run, job, trained.encoder.schema.features))
        described, faults = sites.ask(calls, partial(screen_descriptions, calls))
        rows = dict(zip(saved.roster.names, saved.roster.counts.sum(axis=1).tolist(), strict=True))
        rows |= {name: int(one.counts[2]) for name, one in described.items()}
        if is_unseen:
            _check_columns(described, trained.encoder.schema)
            sites.go_on_without(list(faults))
            warnings += [absence(list(faults))] if faults else []
        roster = Roster(sites.names, np.array([[0, 0, rows[name]] for name in sites.names], np.int64))
        backend = FlowerBackend(
            sites, replace(known.agreement, job=job), roster, known.model, known.task, known.metric
        )
        if job.secure:
            backend.aggregator = aggregator_of(sites, described) if is_unseen else saved.aggregator
        if is_unseen:
            self.of_unseen = backend
            self.open_unseen = [name for name in sites.names if described[name].shares_scores is True]
        return replace(trained, backend=backend, warnings=tuple(warnings))


def absence(names: Sequence[str]) -> str:
    return f"The run began without {some_names(names, 20)}: no rows of theirs were used or scored."


def _backend_of(clients: Clients) -> FlowerBackend:
    assert isinstance(clients.backend, FlowerBackend)
    return clients.backend


def _check_columns(described: Replies, agreed: Schema) -> None:
    """A column that a site lacked, or read as another type, would count as missing in all its rows."""
    for site, description in described.items():
        own = {folded(column.name): column for column in read_sums(description).schema.columns}
        for column in (one for one in agreed.columns if one.role in FEATURE_ROLES):
            if (found := own.get(folded(column.name))) is None:
                raise InputError(
                    f'The held-out site "{site}" has no column {shown(column.name)}, which the others have. '
                    "Add the column, or pass --drop for it."
                )
            if found.role != column.role and found.note != "empty":
                raise InputError(
                    f'Column {shown(column.name)} is not a {column.role} at the held-out site "{site}", '
                    "as it is at the others. Fix its cells, or pass --categorical or --drop for it."
                )

"""Gradients, histograms and scores by subgroup. A subgroup cuts across clients, so its figures are summed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.exchange.aggregator import Encoding, Summed
from evenfed.exchange.boosting import Grow, Histograms, PersonalizeTrees
from evenfed.exchange.checks import NEGATIVE_LOSS, WRONG_COUNT, InvalidReply, expect
from evenfed.exchange.evaluation import Evaluate, Personalize
from evenfed.exchange.groups import Groups, OverGroups
from evenfed.exchange.request import CohortRequest, Listed, Setup
from evenfed.exchange.roster import ALL_ROWS, Indexes, Part, Roster, Vector
from evenfed.metrics.tallies import Tally
from evenfed.packing import message

_LEARNED = "train", "validation", ALL_ROWS


def tally_of(sums: Vector) -> Tally:
    """From each subgroup's rows, and its sums of the loss, its square, and maybe its squared shift."""
    rows = sums[:, 0]
    losses, squares, *shifts = np.where(rows > 0, sums[:, 1:].T / np.maximum(rows, 1), np.nan)
    paired = shifts[0] if shifts else None
    return Tally(
        "loss", np.rint(rows).astype(np.int64), losses, losses, loss_shifts=paired, loss_squares=squares
    )


def _check_sums(sums: Vector, rows: Any, setup: Setup) -> None:
    """Of one client's (..., subgroups, figures), whose first figure counts rows."""
    if not setup.aggregator.transparent:
        return
    if (sums[..., 0] < 0).any() or (sums[..., 0].sum(axis=-1) != rows).any():
        raise InvalidReply(WRONG_COUNT)
    if (sums < 0).any():
        raise InvalidReply(NEGATIVE_LOSS)


def _fit(groups: Groups, *weights: Vector | None) -> bool:
    """Kernels trust that a row's subgroup has a weight."""
    return 0 <= groups.rest <= len(groups.names) and all(
        one is None or (one.shape == (len(groups),) and one.dtype == np.float64) for one in weights
    )


@message
@dataclass(slots=True, eq=False)
class GroupGradients:
    """The reply to `GroupGradient`."""

    clients: Indexes
    sums: Vector  # (subgroups, 2): the rows, and their summed loss
    gradients: Vector  # (subgroups, size): of that sum


@message
@dataclass(slots=True, eq=False)
class GroupGradient(CohortRequest, OverGroups):
    """Report each subgroup's loss and its gradient at `model`. No client knows what a subgroup weighs."""

    model: Vector
    clients: Indexes
    groups: Groups
    part: Part = "train"
    min_rows: int = 1

    reply = GroupGradients
    sends = "gradients by subgroup"

    def answer(self, backend: Any) -> GroupGradients:
        return backend.group_gradient(self)

    def parts(self, setup: Setup) -> dict[str, Summed]:
        return {
            "sums": Summed((len(self.groups), 2)),
            "gradients": Summed((len(self.groups), len(self.model))),
        }

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        if finite := CohortRequest.check(self, reply, setup, client):
            _check_sums(reply.sums, setup.roster.rows(self.part)[client], setup)
        return finite

    def suits(self, setup: Setup) -> bool:
        return self.part in _LEARNED and _fit(self.groups) and CohortRequest.suits(self, setup)

    def client_updates(self, reply: GroupGradients, roster: Roster) -> int:
        return len(reply.clients)


@message
@dataclass(slots=True, eq=False)
class GroupHistograms(Histograms):
    """The reply to `GroupGrow`."""

    sums: Vector  # (2, subgroups, 3): of training and of validation rows, as `tally_of` takes them


@message
@dataclass(slots=True, eq=False)
class GroupGrow(Grow, OverGroups):
    """`Grow`, where a row has the weight of its subgroup."""

    groups: Groups
    weights: Vector
    min_rows: int = 1

    reply = GroupHistograms  # type: ignore[assignment]

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        return Grow.parts(self, setup) | {"sums": Summed((2, len(self.groups), 3))}

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        if finite := Grow.check(self, reply, setup, client):
            _check_sums(reply.sums, setup.roster.counts[client, :2], setup)
        return finite

    def suits(self, setup: Setup) -> bool:
        return _fit(self.groups, self.weights) and Grow.suits(self, setup)


@message
@dataclass(slots=True, eq=False)
class GroupScores:
    """The reply to `ByGroup`."""

    by_client: Any  # the reply to its request
    sums: Vector  # (tallies, subgroups, 4), as `tally_of` takes them


@message
@dataclass(slots=True, eq=False)
class ByGroup(OverGroups):
    """Answer `request`, and add up the same rows' losses by subgroup.

    In personal fits a row has the weight of its subgroup, or they would undo what the shared model did.
    """

    request: Evaluate | Personalize | PersonalizeTrees
    groups: Groups
    linear_weights: Vector | None = None
    tree_weights: Vector | None = None
    min_rows: int = 1

    sends = "scores by subgroup"

    def answer(self, backend: Any) -> GroupScores:
        return backend.by_group(self)

    def has_sums(self, setup: Setup) -> bool:
        return True

    def encode(self, reply: GroupScores, setup: Setup, encoding: Encoding) -> GroupScores:
        return replace(reply, sums=encoding.encode(reply.sums, 0.0, self._sums))

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        expect(reply, GroupScores)
        if finite := setup.aggregator.check(reply.sums, self._sums):
            _check_sums(reply.sums, setup.roster.rows(self._scored)[client], setup)
        return self.request.check(reply.by_client, setup, client) and finite

    def merge(self, replies: Mapping[int, GroupScores], setup: Setup) -> GroupScores:
        by_client = self.request.merge({client: own.by_client for client, own in replies.items()}, setup)
        terms = [own.sums for own in replies.values()]
        return GroupScores(by_client, self.added(terms, np.zeros(len(terms)), self._sums, setup))

    def rows_behind(self, roster: Roster) -> int:
        return self.request.rows_behind(roster)

    def suits(self, setup: Setup) -> bool:
        request = self.request
        return (
            isinstance(request, Evaluate | Personalize | PersonalizeTrees)
            and not request.detail
            and getattr(request, "panel", None) is None
            and self._scored in _LEARNED
            and _fit(self.groups, self.linear_weights, self.tree_weights)
            and request.suits(setup)
        )

    def client_updates(self, reply: GroupScores, roster: Roster) -> int:
        return self.request.client_updates(reply.by_client, roster)

    @property
    def personal_round(self) -> int | None:
        return self.request.personal_round

    @property
    def _scored(self) -> Part:
        return self.request.part if isinstance(self.request, Evaluate) else self.request.score_on

    @property
    def _sums(self) -> Summed:
        tallies = 1 if isinstance(self.request, Evaluate) else self.request.tried()
        return Summed((tallies, len(self.groups), 4))

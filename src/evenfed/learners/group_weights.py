"""q-FFL over subgroups: Σ p_g F_g^(q+1) / (q + 1), with F_g a subgroup's mean loss over all clients."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.backends.row_weights import bounded
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.engine.sampling import client_weights
from evenfed.exchange import LOSS_FLOOR, Gradients, Indexes, Part, Request, Vector
from evenfed.exchange.by_group import GroupGradient, GroupGradients, GroupHistograms
from evenfed.exchange.groups import Groups
from evenfed.learners.lbfgs import LBFGS, Objective
from evenfed.packing import message


def row_weights(objective: Objective, sums: Vector) -> Vector:
    """p_g F_g^q / n_g, from each subgroup's rows and summed loss. The mean row has a weight of 1."""
    rows = sums[:, 0]
    if objective.is_plain or not rows.any():
        return np.ones(len(rows))
    shares = _shares(objective, sums)
    weights = np.where(rows > 0, shares * rows.sum() / np.maximum(rows, 1), 1.0)
    return bounded(weights)


def _losses(sums: Vector) -> Vector:
    return sums[:, 1] / np.maximum(sums[:, 0], 1) + LOSS_FLOOR


def _shares(objective: Objective, sums: Vector) -> Vector:
    losses = _losses(sums)
    tilted = client_weights(sums[:, 0], objective.weighting) * (losses / losses.max()) ** objective.q
    return tilted / tilted.sum()


@message
@dataclass(frozen=True, eq=False)
class GroupFigures:
    """What a booster knows of subgroups."""

    groups: Groups
    weights: Vector  # of their rows, in the next round
    validation: Vector  # as `tally_of` takes it
    clients: Indexes  # that answered last
    scales: Vector  # from those clients' sums to `validation`

    @classmethod
    def before(cls, groups: Groups) -> "GroupFigures":
        shape = len(groups), 3
        return cls(groups, np.ones(len(groups)), np.zeros(shape), np.zeros(0, np.int64), np.ones(shape))

    def after(self, reply: GroupHistograms, objective: Objective, part: Part) -> "GroupFigures":
        (training, held_out), scales = reply.sums, self.scales
        if not np.array_equal(reply.clients, self.clients):
            # The figures go on from where they stood, or a client's absence could pass for progress.
            scales = np.divide(
                self.validation, held_out, np.ones_like(scales), where=self.validation * held_out > 0
            )
        validation = np.where(held_out > 0, scales * held_out, self.validation)
        weights = row_weights(objective, training if part == "train" else training + held_out)
        return GroupFigures(self.groups, weights, validation, reply.clients, scales)


class GroupLBFGS(LBFGS):
    """Clients send a gradient for each subgroup, and the server weighs them, all in one round."""

    def __init__(self, engine: Engine, *arguments: Any, **keywords: Any) -> None:
        super().__init__(engine, *arguments, **keywords)
        assert engine.groups is not None
        self._groups, self._group_rows = engine.groups, np.zeros(len(engine.groups))

    def requests(self) -> list[Request]:
        return [GroupGradient(self.trial, self._clients, self._groups, self._part)]

    def receive(self, replies: list[Any], log: Log) -> None:
        reply: GroupGradients = replies[0]
        self._group_rows = reply.sums[:, 0]
        weights = _shares(self.objective, reply.sums) / np.maximum(self._group_rows, 1)
        super().receive([Gradients(reply.clients, _losses(reply.sums), weights @ reply.gradients)], log)

    def _weights(self, clients: Indexes) -> Vector:
        return client_weights(self._group_rows, self.objective.weighting)

    def _consider_other_clients(
        self, gradients: Gradients, value: float, gradient: Vector, finite: bool
    ) -> None:
        """Sums over other clients cannot be compared, so the model is measured anew."""
        self.decreases, self.trial = [], self.model

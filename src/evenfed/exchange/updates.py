"""Local training whose updates reach the server only as a weighted mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from evenfed.exchange.aggregator import Summed
from evenfed.exchange.request import Listed, Setup
from evenfed.exchange.roster import Indexes, Roster, Vector
from evenfed.exchange.training import Reports, Train
from evenfed.packing import message


@message
@dataclass(frozen=True)
class Tilt:
    """A weight that a client works out alone: F^power · exp(slope · F) · accuracy^accuracy_power."""

    power: float = 0.0
    slope: float = 0.0
    accuracy_power: float = 0.0
    least_accuracy: float = 0.0

    def log_weights(self, losses: Vector, accuracies: Vector | None) -> Vector:
        found = self.power * np.log(losses) + self.slope * losses
        if self.accuracy_power and accuracies is not None:
            found += self.accuracy_power * np.log(np.maximum(accuracies, self.least_accuracy))
        return found


@message
@dataclass(slots=True, eq=False)
class UpdateSums:
    """The reply to `SumUpdates`."""

    clients: Indexes
    losses: Vector
    squared_norms: Vector
    accuracies: Vector | None = None
    update: Vector | None = None  # the mean under the sizes of the weights, of updates times their signs
    statistics: Vector | None = None  # the sum under `shares`


@message
@dataclass(slots=True, eq=False)
class SumUpdates(Train):
    """Each of `clients` weighs its update by its factor and the `tilt`. Without one, no vector is sent."""

    factors: Vector
    shares: Vector
    tilt: Tilt | None
    log_scale: float = 0.0

    reply = UpdateSums
    lists_vectors = False

    def answer(self, backend: Any) -> Any:
        found: Reports = backend.train(self)
        norms = np.vecdot(found.updates, found.updates)
        reply = UpdateSums(found.clients, found.losses, norms, found.accuracies)
        if self.tilt is not None:
            reply.update = np.sign(self.factors) @ found.updates
            reply.statistics = None if found.statistics is None else self.shares @ found.statistics
        return reply

    @property
    def is_trial(self) -> bool:
        return self.tilt is None

    def addressed_to(self, client: int, known_as: int) -> Self:
        own = self.clients == client
        return replace(self, clients=np.array([known_as]), factors=self.factors[own], shares=self.shares[own])

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        parts = Train.parts(self, setup) | {"squared_norms": Listed(low=0)}
        updates, statistics = parts.pop("updates"), parts.pop("statistics", None)
        if self.tilt is None:
            return parts
        parts["update"] = Summed(updates.shape, mean=True)
        return parts | ({"statistics": Summed(statistics.shape)} if statistics else {})

    def log_weights(self, clients: Indexes, listed: Mapping[str, Vector], roster: Roster) -> Vector:
        return self._log_weights(clients, listed["losses"], listed.get("accuracies"))

    def largest_log_weight(self, reply: UpdateSums) -> float:
        top = self._log_weights(reply.clients, reply.losses, reply.accuracies).max()
        return float(top) if np.isfinite(top) else 0.0

    def _log_weights(self, clients: Indexes, losses: Vector, accuracies: Vector | None) -> Vector:
        factors = np.abs(self.factors[np.isin(self.clients, clients)])
        return np.log(factors) + (self.tilt or Tilt()).log_weights(losses, accuracies)

    def reports(self, reply: UpdateSums) -> Reports:
        """As if each client had sent the mean, for which a rule with these weights takes the same step."""
        answered, count = np.isin(self.clients, reply.clients), len(reply.clients)
        signs = np.sign(self.factors[answered])
        mean = np.zeros(0) if reply.update is None else reply.update
        updates = np.outer(signs, mean) if signs.any() else np.zeros((count, len(mean)))
        reports = Reports(reply.clients, reply.losses, updates, reply.accuracies)
        if reply.statistics is not None:
            reports.statistics = np.tile(reply.statistics / self.shares[answered].sum(), (count, 1))
        reports.squared_norms = reply.squared_norms
        return reports

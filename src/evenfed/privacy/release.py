"""The one request of a run that protects rows: a sum of clipped vectors, with the noise that a site adds."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from evenfed.exchange import Indexes, Part, Roster, Vector
from evenfed.exchange.aggregator import Summed
from evenfed.exchange.request import CohortRequest, Listed, Setup
from evenfed.packing import message
from evenfed.privacy.noise import noised
from evenfed.privacy.statistics import Deviations, Means, RowGradients, Statistic, is_plain
from evenfed.privacy.sums import clipped_sums, width_of

_MOST_NOISE = 1e9  # which a secure sum still holds


@message
@dataclass(slots=True, eq=False)
class Noisy:
    """The reply to `Release`."""

    clients: Indexes
    noise: Vector  # what each client added
    sums: Vector  # each client's, or their total


@message
@dataclass(slots=True, eq=False)
class Release(CohortRequest):
    """It costs each row of `part` μ² = 1 / `noise`². With `weights`, only their total is to be seen."""

    clients: Indexes
    statistic: Statistic
    part: Part
    noise: float
    width: int
    number: int  # in its run, so that no two are the same request
    given: Vector  # a row for each client
    weights: Vector | None = None  # from 0 to 1

    reply = Noisy
    sends = "sums with noise"

    @property
    def lists_columns(self) -> bool:
        """Whether it shows a client's own sums over columns, which a secure run must mask."""
        return self.weights is None and isinstance(self.statistic, RowGradients | Means | Deviations)

    def own_noise(self, hidden_among: int) -> float:
        """Sites share the noise of a total, in such a way that all of it is left if any one knows its own."""
        return self.noise if self.weights is None else self.noise / math.sqrt(max(hidden_among - 1, 1))

    def answer(self, backend: Any, hidden_among: int = 1) -> Noisy:
        sums = clipped_sums(self.statistic, backend.data, backend, self.clients, self.part, self.given)
        sums, noise = sums if self.weights is None else self.weights @ sums, self.own_noise(hidden_among)
        return Noisy(self.clients, np.full(len(self.clients), noise), noised(sums, noise))

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        sums = Listed((self.width,)) if self.weights is None else Summed((self.width,), rounded=True)
        return {"noise": Listed(low=0, high=self.noise), "sums": sums}

    def addressed_to(self, client: int, known_as: int) -> Self:
        own = self.clients == client
        weights = None if self.weights is None else self.weights[own]
        return replace(self, clients=np.array([known_as]), given=self.given[own], weights=weights)

    def suits(self, setup: Any) -> bool:
        weights = np.ones(1) if self.weights is None else self.weights
        return (
            CohortRequest.suits(self, setup)
            and isinstance(self.statistic, Statistic)
            and is_plain(self.statistic)
            and self.part in ("train", "test")
            and isinstance(self.noise, float)
            and 1 / _MOST_NOISE < self.noise < _MOST_NOISE
            and weights.shape == self.given.shape[:-1] == (1,)
            and bool(0 <= weights[0] <= 1)
            and width_of(self.statistic, setup.data.encoder, setup, self.given) == self.width
        )

    def client_updates(self, reply: Noisy, roster: Roster) -> int:
        return len(reply.clients) * isinstance(self.statistic, RowGradients)

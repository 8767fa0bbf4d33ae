"""The Aggregator seam: how the summed parts of clients' replies are added."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from evenfed.exchange.roster import Indexes, Vector
from evenfed.packing import message


class Aggregator(ABC):
    """A `message`, half of which runs at each client and half at the server. It sees no rows.

    Weights come as logarithms, since q-FFL's are powers of losses and can overflow.
    """

    dtype: ClassVar[type] = np.float64  # of an encoded term
    # Terms travel as they are, so the server may check each one, and one process may add as it goes.
    transparent: ClassVar[bool] = False

    def encoders(self, senders: Indexes) -> list[Self]:
        """What goes to each sender with one request, for it to `encode` with."""
        return [self] * len(senders)

    @abstractmethod
    def encode(self, term: Vector, log_weight: float) -> np.ndarray:
        """At a client: what it sends in place of its term, in the same shape."""

    @abstractmethod
    def add(self, senders: Indexes, encoded: np.ndarray, log_weights: Vector) -> Vector:
        """At the server: Σ term · exp(log_weight − the largest of them), over the senders that answered."""


@message
@dataclass(frozen=True)
class Plain(Aggregator):
    """The server sees every term."""

    transparent = True

    def encode(self, term: Vector, log_weight: float) -> np.ndarray:
        return term

    def add(self, senders: Indexes, encoded: np.ndarray, log_weights: Vector) -> Vector:
        return np.tensordot(np.exp(log_weights - log_weights.max(initial=-np.inf)), encoded, 1)

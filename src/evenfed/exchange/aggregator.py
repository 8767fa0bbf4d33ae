"""The Aggregator seam: how the summed parts of clients' replies are added."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from evenfed.exchange.checks import expect_array
from evenfed.exchange.roster import Indexes, Vector
from evenfed.packing import message

FEWEST_MEMBERS = 3  # of a secure sum
NEEDS_THREE = "--secure needs three sites in every sum, as each of two could work out the other's part"


@dataclass(frozen=True)
class Summed:
    """A part of a reply that the server needs only as a sum over clients, or as their weighted `mean`."""

    shape: tuple[int, ...] = ()
    mean: bool = False
    rounded: bool = False  # it holds only multiples of 2^-20, as counts and trees' histograms do


class Encoding(ABC):
    """A client's half of an aggregator, for one request."""

    hidden_among = 1  # the terms of which the server sees only the sum

    @abstractmethod
    def encode(self, term: Vector, log_weight: float, part: Summed) -> Any:
        """What the client sends in place of its term."""


class Aggregator(ABC):
    """The server's half. It sees no rows.

    Weights come as logarithms, since q-FFL's are powers of losses and can overflow.
    """

    # Terms travel as they are, so the server may check each one, and one process may add as it goes.
    transparent: ClassVar[bool] = False

    @abstractmethod
    def encodings(self, senders: Indexes, log_scale: float) -> Sequence[Any]:
        """For each sender of one request, its `Encoding`, or the `message` from which a site makes one.

        The senders' largest log weight is expected near `log_scale`.
        """

    def check(self, encoded: Any, part: Summed) -> bool:
        """Raise `InvalidReply` for what one client sent, or say whether its numbers are finite."""
        return bool(np.isfinite(expect_array(encoded, part.shape)).all())

    @abstractmethod
    def add(self, encoded: Sequence[Any], log_weights: Vector, part: Summed) -> Vector:
        """Σ term · exp(log_weight − the largest of them). An `OverflowError` if that cannot be held."""

    def collect(self, round_: Any, backend: Any) -> dict[int, list[Any]]:
        """Clients' answers to a `Round`, ready to be added. It may take several exchanges."""
        return backend.carry(round_)

    def warnings(self) -> list[str]:
        return []


@message
@dataclass(frozen=True)
class Plain(Aggregator, Encoding):
    """The server sees every term."""

    transparent = True

    def encodings(self, senders: Indexes, log_scale: float) -> Sequence[Encoding]:
        return [self] * len(senders)

    def encode(self, term: Vector, log_weight: float, part: Summed) -> Vector:
        return term

    def add(self, encoded: Sequence[Any], log_weights: Vector, part: Summed) -> Vector:
        terms = np.reshape(encoded, (len(encoded), *part.shape))
        return np.tensordot(np.exp(log_weights - log_weights.max(initial=-np.inf)), terms, 1)

"""The Request seam: a question for clients, its reply, and how replies are checked and merged."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from evenfed.errors import TrainingError
from evenfed.exchange.aggregator import Aggregator, Encoding, Plain, Summed
from evenfed.exchange.checks import InvalidReply, expect, expect_array
from evenfed.exchange.model import Model
from evenfed.exchange.roster import Indexes, Roster, Vector
from evenfed.packing import digest
from evenfed.tasks.task import Task

# In place of a round's number, for what builds on the state that the last round left at a client.
AFTER_ROUNDS = 2**62


@dataclass(eq=False)
class Setup:
    """What the server and every client know before a request."""

    roster: Roster
    model: Model
    task: Task
    metric: str
    aggregator: Aggregator = field(default_factory=Plain)

    def __post_init__(self) -> None:
        self.loss = self.task.loss(self.model.spec["name"])
        self.classes = len(self.task.classes or ())


class Request(ABC):
    """A dataclass, marked as a `message` if it is to reach real sites."""

    __slots__ = ()

    may_diverge: ClassVar[bool] = False  # numbers that are not finite may be the question's fault
    sends: ClassVar[str] = "scores"  # what a site's record calls the reply
    lists_vectors: ClassVar[bool] = False  # each client's own, so that no aggregator can hide them
    log_scale: float = 0.0  # about the largest log weight that its reply will have

    @abstractmethod
    def answer(self, backend: Any) -> Any:
        """The merged reply of the clients of a `LocalBackend`."""

    @abstractmethod
    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        """Raise `InvalidReply` for what one client sent, or say whether its numbers are finite."""

    @abstractmethod
    def merge(self, replies: Mapping[int, Any], setup: Setup) -> Any:
        """What `answer` would give for these clients together, from their checked replies in rising order."""

    def recipients(self, roster: Roster) -> Indexes:
        return roster.everyone

    def addressed_to(self, client: int, known_as: int) -> Self:
        """The same question for one client. At a site, the only client is known as number 0."""
        return self

    def rows_behind(self, roster: Roster) -> int:
        """At a site: how many rows the figures of its reply are taken over."""
        return int(roster.rows(getattr(self, "part", "train"))[0])

    def has_sums(self, setup: Setup) -> bool:
        """Whether some of its reply goes through the aggregator."""
        return False

    def encode(self, reply: Any, setup: Setup, encoding: Encoding) -> Any:
        """At a client: its own reply, as it may leave."""
        return reply

    def weights_in(self, replies: Mapping[int, Any], setup: Setup) -> Vector | None:
        """The log weights of clients' checked replies, if it takes a weighted mean."""
        return None

    def added(self, terms: list[Any], log_weights: Vector, part: Summed, setup: Setup) -> Vector:
        """The sum of clients' encoded terms."""
        try:
            return setup.aggregator.add(terms, log_weights, part)
        except OverflowError:
            if self.may_diverge:
                return np.full(part.shape, np.nan)
            raise TrainingError(
                f"A site's {self.sends} would overflow the fixed-point numbers of a secure sum. "
                "Leave standardisation on, or scale the data."
            ) from None

    def question(self) -> str:
        """The same for requests that differ only in whom they ask, and in how they weigh the answers."""
        return digest([getattr(self, name, None) for name in ("model", "part", "work", "round")])

    def suits(self, setup: Setup) -> bool:
        """Whether a site may answer it. Compiled kernels trust their indexes."""
        models = (getattr(self, name, None) for name in ("model", "against"))
        return np.array_equal(self.recipients(setup.roster), [0]) and all(
            model is None or setup.model.accepts(model) for model in models
        )

    def client_updates(self, reply: Any, roster: Roster) -> int:
        """How many times a client trained for it."""
        return 0

    @property
    def personal_round(self) -> int | None:
        """The round in which it changes what clients keep: -1 if it starts that afresh, None if it does not.

        A site answers from what it kept before that round, so a request that comes twice acts once.
        """
        return None


class Acknowledged(Request):
    """A request that a site carries out, and answers with a receipt."""

    __slots__ = ()

    sends = "receipt"

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        expect(reply, bool)
        return True

    def merge(self, replies: Mapping[int, Any], setup: Setup) -> Any:
        return True

    def rows_behind(self, roster: Roster) -> int:
        return 0


@dataclass(frozen=True)
class Listed:
    """A part of a reply with an entry for each client. One outside `low` to `high` is its `fault`."""

    shape: tuple[int, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    fault: str = "sent impossible numbers"
    floor: float = -math.inf  # a sound entry below it is raised to it


class CohortRequest(Request):
    """A request to `clients` whose checks and merging follow from the parts that it declares.

    Its reply is a dataclass of `clients`, those that answered, and a float64 array for each part.
    """

    __slots__ = ()

    clients: Indexes
    reply: ClassVar[type]

    @abstractmethod
    def parts(self, setup: Setup) -> Mapping[str, Listed | Summed]:
        """The reply's fields, by name."""

    def log_weights(self, clients: Indexes, listed: Mapping[str, Vector], roster: Roster) -> Vector:
        """Of clients' terms in a `mean`, given their listed parts."""
        return np.zeros(len(clients))

    def recipients(self, roster: Roster) -> Indexes:
        return self.clients

    def addressed_to(self, client: int, known_as: int) -> Self:
        return replace(self, clients=np.array([known_as]))  # type: ignore[type-var]

    def has_sums(self, setup: Setup) -> bool:
        return bool(self._summed(setup))

    def weights_in(self, replies: Mapping[int, Any], setup: Setup) -> Vector | None:
        if not any(part.mean for part in self._summed(setup).values()):
            return None
        return self.log_weights(np.array(list(replies), np.int64), self._listed(replies, setup), setup.roster)

    def encode(self, reply: Any, setup: Setup, encoding: Encoding) -> Any:
        weights = self.weights_in({int(self.clients[0]): reply}, setup)
        log_weight = 0.0 if weights is None else float(weights[0])
        encoded = {
            name: encoding.encode(getattr(reply, name), log_weight if part.mean else 0.0, part)
            for name, part in self._summed(setup).items()
        }
        return replace(reply, **encoded)

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        expect(reply, self.reply)
        finite = True
        for name, part in self.parts(setup).items():
            if isinstance(part, Summed):
                finite &= setup.aggregator.check(getattr(reply, name), part)
                continue
            values = expect_array(getattr(reply, name), (1, *part.shape))
            if (values < part.low).any() or (values > part.high).any():
                raise InvalidReply(part.fault)
            finite &= bool(np.isfinite(values).all())
        return finite

    def merge(self, replies: Mapping[int, Any], setup: Setup) -> Any:
        clients, merged = np.array(list(replies), np.int64), self._listed(replies, setup)
        log_weights = self.log_weights(clients, merged, setup.roster)
        mass = np.exp(log_weights - log_weights.max(initial=-np.inf)).sum()
        for name, part in self._summed(setup).items():
            terms = [getattr(reply, name) for reply in replies.values()]
            summed = self.added(terms, log_weights if part.mean else np.zeros(len(terms)), part, setup)
            merged[name] = summed / mass if part.mean else summed
        return self.reply(clients, **merged)

    def _summed(self, setup: Setup) -> dict[str, Summed]:
        return {name: part for name, part in self.parts(setup).items() if isinstance(part, Summed)}

    def _listed(self, replies: Mapping[int, Any], setup: Setup) -> dict[str, Vector]:
        return {
            name: np.reshape([getattr(one, name) for one in replies.values()], (-1, *part.shape)).clip(
                part.floor
            )
            for name, part in self.parts(setup).items()
            if isinstance(part, Listed)
        }

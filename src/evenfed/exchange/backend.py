"""Clients, wherever they are, and the one way in which their separate replies become one."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evenfed.exchange.aggregator import Encoding, Plain
from evenfed.exchange.checks import NOT_FINITE, InvalidReply, expect_list
from evenfed.exchange.keeping import Keep, Kept
from evenfed.exchange.model import Personal
from evenfed.exchange.request import Request, Setup
from evenfed.exchange.roster import Vector


class Backend(Setup, ABC):
    """Carries requests to the clients, and brings back their merged replies."""

    personal: Personal | None = None  # what clients keep, where this process can see it
    # Clients that were left out, each with what it did: (3, "did not answer in time"). The engine clears it.
    faults: tuple[tuple[int, str], ...] = ()

    @abstractmethod
    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        """One round: hand over all requests at once, and return the reply to each."""

    def gather(self, requests: Sequence[Request]) -> list[Any]:
        """An exchange in which each client answers by itself."""
        round_ = Round(requests, self)
        return round_.merge(self.aggregator.collect(round_, self))

    def carry(self, round_: "Round") -> dict[int, list[Any]]:
        """For `gather`: the answers that pass the round's screen. Other clients go into `faults`."""
        raise NotImplementedError

    def away(self, clients: Sequence[int]) -> list[int]:
        """Those that are known not to answer now. They go into `faults`."""
        return []

    def kept_in_sight(self, request: Keep, folds: Sequence[Kept | None]) -> tuple[list[Kept], list[Kept]]:
        """What all clients keep for the request, in order, and kept in any folds. Real sites show none."""
        return [], []

    def fingerprint(self) -> Any:
        """What replies depend on besides the requests, for a checkpoint to compare."""
        return self.roster, self.model.spec, self.task, self.metric, type(self.aggregator).__name__

    def warnings(self) -> list[str]:
        """What clients have said of their own rows, and the aggregator of its sums."""
        return self.aggregator.warnings()

    def close(self) -> None:
        """Stop whatever the back end started."""


class Mean(NamedTuple):
    """A request of a round that takes a weighted mean."""

    place: int
    question: str
    clients: list[int]
    log_weights: Vector


class Round:
    """An exchange in which each client answers by itself, with a list of replies."""

    def __init__(self, requests: Sequence[Request], setup: Setup) -> None:
        self._requests, self._setup = requests, setup
        self._summing = [request.has_sums(setup) for request in requests]
        self.has_sums = any(self._summing)
        self.plan((), {})

    def plan(self, absent: Collection[int], log_scales: Mapping[int, float]) -> None:
        """Make the orders anew: without some clients, and with other scales for some requests, by place."""
        self.log_scales = [log_scales.get(place, one.log_scale) for place, one in enumerate(self._requests)]
        orders: dict[int, dict[int, Encoding]] = defaultdict(dict)
        for place, request in enumerate(self._requests):
            clients = request.recipients(self._setup.roster)
            clients = clients[~np.isin(clients, list(absent))] if absent else clients
            aggregator = self._setup.aggregator if self._summing[place] else Plain()
            encodings = aggregator.encodings(clients, self.log_scales[place])
            for client, encoding in zip(clients.tolist(), encodings, strict=True):
                orders[client][place] = encoding
        self._orders = dict(sorted(orders.items()))
        self.clients = list(self._orders)

    def senders(self) -> set[int]:
        """The clients that have a term in some sum."""
        return {client for client, own in self._orders.items() if any(self._summing[place] for place in own)}

    def orders(self, client: int, known_as: int) -> list[tuple[Request, Encoding]]:
        """What a client is to answer, each with the encoding of its reply."""
        own = self._orders[client].items()
        return [(self._requests[place].addressed_to(client, known_as), encoding) for place, encoding in own]

    def screen(self, answers: Mapping[int, Any]) -> dict[int, str]:
        """The clients to leave out, and why.

        Numbers that are not finite are a client's fault unless most clients sent them. Then the model has
        diverged, which is the learner's matter.
        """
        faults, not_finite = {}, []
        for client, replies in answers.items():
            try:
                if not self._are_finite(client, replies):
                    not_finite.append(client)
            except InvalidReply as error:
                faults[client] = str(error)
        if 2 * len(not_finite) <= len(answers) - len(faults):
            faults |= dict.fromkeys(not_finite, NOT_FINITE)
        return faults

    def replies(self, answers: Mapping[int, list[Any]]) -> list[dict[int, Any]]:
        """Clients' replies to each request, from the answers that passed the screen."""
        replies: list[dict[int, Any]] = [{} for _ in self._requests]
        for client in sorted(answers):  # so that no sum depends on who answered first
            for place, reply in zip(self._orders[client], answers[client], strict=True):
                replies[place][client] = reply
        return replies

    def means(self, answers: Mapping[int, list[Any]]) -> Iterator[Mean]:
        for place, (request, own) in enumerate(zip(self._requests, self.replies(answers), strict=True)):
            if (weights := request.weights_in(own, self._setup)) is not None:
                yield Mean(place, request.question(), list(own), weights)

    def merge(self, answers: Mapping[int, list[Any]]) -> list[Any]:
        """The one reply to each request."""
        pairs = zip(self._requests, self.replies(answers), strict=True)
        return [request.merge(own, self._setup) for request, own in pairs]

    def _are_finite(self, client: int, replies: Any) -> bool:
        asked = [self._requests[place] for place in self._orders[client]]
        finite: dict[bool, list[bool]] = {True: [], False: []}
        for request, reply in zip(asked, expect_list(replies, len(asked)), strict=True):
            finite[request.may_diverge].append(request.check(reply, self._setup, client))
        # One of several step sizes may diverge at a sound client.
        return any(finite[True] or [True]) and all(finite[False])

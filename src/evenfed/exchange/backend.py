"""Clients, wherever they are, and the one way in which their separate replies become one."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from evenfed.exchange.aggregator import Aggregator
from evenfed.exchange.checks import NOT_FINITE, InvalidReply, expect_list
from evenfed.exchange.model import Personal
from evenfed.exchange.request import Request, Setup


class Backend(Setup, ABC):
    """Carries requests to the clients, and brings back their merged replies."""

    personal: Personal | None = None  # what clients keep, where this process can see it
    # Clients that were left out, each with what it did: (3, "did not answer in time"). The engine clears it.
    faults: tuple[tuple[int, str], ...] = ()

    @abstractmethod
    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        """One round: hand over all requests at once, and return the reply to each."""

    def fingerprint(self) -> Any:
        """What replies depend on besides the requests, for a checkpoint to compare."""
        return self.roster, self.model.spec, self.task, self.metric, type(self.aggregator).__name__

    def warnings(self) -> list[str]:
        """What clients have said of their own rows."""
        return []

    def close(self) -> None:
        """Stop whatever the back end started."""


class Round:
    """An exchange in which each client answers by itself, with a list of replies."""

    def __init__(self, requests: Sequence[Request], setup: Setup) -> None:
        self._requests, self._setup = requests, setup
        orders: dict[int, dict[int, Aggregator]] = defaultdict(dict)
        for place, request in enumerate(requests):
            clients = request.recipients(setup.roster)
            for client, encoder in zip(clients.tolist(), setup.aggregator.encoders(clients), strict=True):
                orders[client][place] = encoder
        self._orders = dict(sorted(orders.items()))
        self.clients = list(self._orders)

    def orders(self, client: int, known_as: int) -> list[tuple[Request, Aggregator]]:
        """What a client is to answer, each with the encoder of its reply."""
        own = self._orders[client].items()
        return [(self._requests[place].addressed_to(known_as), encoder) for place, encoder in own]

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

    def merge(self, answers: Mapping[int, list[Any]]) -> list[Any]:
        """The reply to each request, from the answers that passed the screen."""
        replies: list[dict[int, Any]] = [{} for _ in self._requests]
        for client in sorted(answers):  # so that no sum depends on who answered first
            for place, reply in zip(self._orders[client], answers[client], strict=True):
                replies[place][client] = reply
        return [one.merge(own, self._setup) for one, own in zip(self._requests, replies, strict=True)]

    def _are_finite(self, client: int, replies: Any) -> bool:
        asked = [self._requests[place] for place in self._orders[client]]
        finite: dict[bool, list[bool]] = {True: [], False: []}
        for request, reply in zip(asked, expect_list(replies, len(asked)), strict=True):
            finite[request.may_diverge].append(request.check(reply, self._setup, client))
        # One of several step sizes may diverge at a sound client.
        return any(finite[True] or [True]) and all(finite[False])

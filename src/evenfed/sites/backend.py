"""The server's end: requests out to the sites, and their replies checked and merged."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evenfed.backends.protocol import Model, Personal
from evenfed.exchange import Gradient, Request, Roster, Train
from evenfed.sites.checks import screen
from evenfed.sites.merging import merged
from evenfed.sites.messages import Agreement, Ask
from evenfed.sites.quorum import Sites
from evenfed.tasks.task import Task


class FlowerBackend:
    """Each client is a site, and one exchange is one message to each site that it concerns."""

    personal: Personal | None = None  # personal models stay at their sites

    def __init__(
        self, sites: Sites, agreement: Agreement, roster: Roster, model: Model, metric: str, task: Task
    ) -> None:
        self.sites, self.agreement = sites, agreement
        self.roster, self.model, self.metric, self.classes = roster, model, metric, len(task.classes or ())
        self.loss = task.loss(model.spec["name"])
        self.warnings: dict[str, list[str]] = {}  # what each site said about its counts
        self._faults: list[tuple[int, str]] = []

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        names = self.roster.names
        places = {name: _concerning(requests, site) for site, name in enumerate(names)}
        asked = {name: [_for_one(requests[place]) for place in own] for name, own in places.items() if own}
        calls = {name: Ask(self.agreement, own) for name, own in asked.items()}
        answers, faults = self.sites.ask(calls, partial(screen, self, asked))
        self._faults += [(names.index(name), reason) for name, reason in sorted(faults.items())]
        replies: list[dict[int, Any]] = [{} for _ in requests]
        for name, answer in answers.items():
            self.warnings[name] = list(map(str, answer.warnings))
            for place, reply in zip(places[name], answer.replies, strict=True):
                replies[place][names.index(name)] = reply
        return [merged(self, request, own) for request, own in zip(requests, replies, strict=True)]

    def take_faults(self) -> list[tuple[int, str]]:
        faults, self._faults = self._faults, []
        return faults

    def close(self) -> None:
        """Whoever opened the link closes it."""


def _concerning(requests: Sequence[Request], site: int) -> list[int]:
    return [
        place
        for place, request in enumerate(requests)
        if not isinstance(request, Train | Gradient) or site in request.clients
    ]


def _for_one(request: Request) -> Request:
    """At a site, the only client is number 0."""
    return (
        replace(request, clients=np.zeros(1, np.int64)) if isinstance(request, Train | Gradient) else request
    )

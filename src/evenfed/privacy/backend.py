"""Clients in this process that answer only with noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenfed.backends.local import LocalBackend
from evenfed.data.prepared import Prepared
from evenfed.exchange import Request, Roster
from evenfed.exchange.backend import Backend, Round
from evenfed.exchange.model import Model
from evenfed.families.family import Plan
from evenfed.options.train import LearningOptions
from evenfed.privacy.client_release import InOneProcess
from evenfed.privacy.release import Release


def public_roster(names: tuple[str, ...]) -> Roster:
    """The counts of rows are not public."""
    return Roster(names, np.zeros((len(names), 3), np.int64))


class PrivateRows(Backend):
    """Each client adds its noise as a site would."""

    def __init__(self, data: Prepared, model: Model, metric: str) -> None:
        super().__init__(public_roster(data.clients), model, data.encoder.task, metric)
        self.data = data

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        return [self._released(request) for request in requests]

    def carry(self, round_: Round) -> dict[int, list[Any]]:
        answers = {}
        for client in round_.clients:
            ((request, encoding),) = round_.orders(client, client)
            assert isinstance(request, Release)
            answers[client] = [request.encode(request.answer(self, encoding.hidden_among), self, encoding)]
        return answers

    def _released(self, request: Request) -> Any:
        assert isinstance(request, Release)
        return request.answer(self) if request.weights is None else self.gather([request])[0]


def private_rows(plan: Plan, data: Prepared, options: LearningOptions) -> PrivateRows:
    return PrivateRows(
        data,
        plan.family.build(plan.model, data.encoder, options),
        data.encoder.task.choose_metric(options.metric_name),
    )


class PrivateClients(Backend):
    """A server that is trusted with clients' updates, and lets out only their sums with noise."""

    def __init__(self, clients: LocalBackend) -> None:
        super().__init__(public_roster(()), clients.model, clients.task, clients.metric)
        self.clients = clients

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        assert all(isinstance(request, InOneProcess) for request in requests)
        return [request.answer(self.clients) for request in requests]

    def change_to(self, clients: LocalBackend) -> None:
        """The same rows, in another encoding."""
        self.clients.close()
        self.clients, self.model, self.task, self.loss = clients, clients.model, clients.task, clients.loss

    def close(self) -> None:
        self.clients.close()

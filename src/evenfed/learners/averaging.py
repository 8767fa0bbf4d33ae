"""FedAvg on fixed clients, with no screening: for callers to whom a diverging run is an answer."""

from typing import Any

from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.exchange import Indexes, Reports, Request, Train, Work
from evenfed.exchange.updates import SumUpdates, Tilt
from evenfed.learners.server_step import server_step
from evenfed.rules.fedavg import FedAvg


class Averaging(Learner):
    """It never ends by itself."""

    saved: tuple[str, ...] = ("model", "done", "round")

    def __init__(self, engine: Engine, clients: Indexes, work: Work) -> None:
        self.clients, self.work, self._rows = clients, work, engine.roster.rows(work.part)
        self.model, self.round, self.done = engine.initial(), 0, False
        self._sums_only = not engine.backend.aggregator.transparent

    def requests(self) -> list[Request]:
        return [self._train(self.work)]

    def _train(self, work: Work) -> Train:
        work = work.in_round(self.round)
        if not self._sums_only:
            return Train(self.model, self.clients, work, self.round)
        shares = self._rows[self.clients] / self._rows[self.clients].sum()
        return SumUpdates(self.model, self.clients, work, self.round, shares, shares, Tilt())

    def receive(self, replies: list[Any], log: Log) -> None:
        if isinstance(request := self._train(self.work), SumUpdates):
            replies[0] = request.reports(replies[0])  # in place, for a subclass to read
        reports: Reports = replies[0]
        reports.weights = self._rows[reports.clients]
        self.round += 1
        if len(reports.clients):
            self.model, _ = server_step(FedAvg(), {}, self.model, reports)

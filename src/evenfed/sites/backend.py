"""The server's end: requests out to the sites, and their replies checked and merged."""

from collections.abc import Sequence
from typing import Any

from evenfed.exchange import Request, Roster
from evenfed.exchange.backend import Backend, Round
from evenfed.exchange.checks import InvalidReply, expect
from evenfed.exchange.model import Model
from evenfed.sites.messages import Agreement, Answers, Ask
from evenfed.sites.quorum import Faults, Replies, Sites
from evenfed.tasks.task import Task


class FlowerBackend(Backend):
    """Each client is a site, and one exchange is one message to each site that it concerns.

    Personal models stay at their sites.
    """

    def __init__(
        self, sites: Sites, agreement: Agreement, roster: Roster, model: Model, task: Task, metric: str
    ) -> None:
        super().__init__(roster, model, task, metric)
        self.sites, self.agreement = sites, agreement
        self._warnings: dict[str, list[str]] = {}

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        return self.gather(requests)

    def away(self, clients: Sequence[int]) -> list[int]:
        return self._leave_out(self.sites.away([self.roster.names[client] for client in clients]))

    def carry(self, round_: Round) -> dict[int, list[Any]]:
        names = self.roster.names

        def screen(answers: Replies) -> Faults:
            faults, replies = {}, {}
            for name, answer in answers.items():
                try:
                    expect(answer, Answers)
                    expect(answer.warnings, tuple)
                    replies[names.index(name)] = answer.replies
                except InvalidReply as error:
                    faults[name] = str(error)
            return faults | {names[site]: reason for site, reason in round_.screen(replies).items()}

        calls = {
            names[site]: Ask(self.sites.run, self.agreement, round_.orders(site, 0))
            for site in round_.clients
        }
        answers, faults = self.sites.ask(calls, screen)
        self._leave_out(faults)
        self._warnings |= {name: list(map(str, answer.warnings)) for name, answer in answers.items()}
        return {names.index(name): answer.replies for name, answer in answers.items()}

    def _leave_out(self, faults: Faults) -> list[int]:
        found = tuple((self.roster.names.index(name), reason) for name, reason in sorted(faults.items()))
        self.faults += found
        return [client for client, _ in found]

    def warnings(self) -> list[str]:
        said = [warning for name in self.roster.names for warning in self._warnings.get(name, ())]
        return said + super().warnings()

    def fingerprint(self) -> Any:
        return super().fingerprint(), self.agreement.encoder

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
        round_, names = Round(requests, self), self.roster.names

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

        calls = {names[site]: Ask(self.agreement, round_.orders(site, 0)) for site in round_.clients}
        answers, faults = self.sites.ask(calls, screen)
        self.faults += tuple((names.index(name), reason) for name, reason in sorted(faults.items()))
        self._warnings |= {name: list(map(str, answer.warnings)) for name, answer in answers.items()}
        return round_.merge({names.index(name): answer.replies for name, answer in answers.items()})

    def warnings(self) -> list[str]:
        return [warning for name in self.roster.names for warning in self._warnings.get(name, ())]

    def fingerprint(self) -> Any:
        return super().fingerprint(), self.agreement.encoder

"""The round loop. Every method, on every back end, runs through it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.journal import Journal
from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.exchange import Request, Vector
from evenfed.exchange.backend import Backend
from evenfed.exchange.by_group import GroupScores
from evenfed.exchange.groups import Groups
from evenfed.progress import QUIET, Progress

Found = TypeVar("Found")


class Engine:
    """Runs rounds against a back end.

    Code that reaches clients only through `run` and `ask`, and that decides by their results alone, can be
    resumed: it is simply called again, and the calls that had finished return what they returned before.
    """

    groups: Groups | None = None  # what q weighs, if not clients

    def __init__(
        self, backend: Backend, seed: int, checkpoint: Checkpoint | None = None, progress: Progress = QUIET
    ) -> None:
        self.backend, self.roster, self.model = backend, backend.roster, backend.model
        self.seed, self.progress, self.log = seed, progress, Log()
        self._checkpoint, self.journal = checkpoint, Journal()
        self._initial = checkpoint.open(backend, self.log, progress) if checkpoint else None

    def initial(self) -> Vector:
        """The untrained model. A resumed run has its first start's, though a user's module be drawn anew."""
        return self.model.initial() if self._initial is None else self._initial.copy()

    def run(self, learners: Sequence[Learner], label: str = "Training", rounds: int | None = None) -> None:
        """Train until every learner is done. They share rounds; `rounds` is for the progress bar."""
        checkpoint, done = self._checkpoint, 0
        self.progress.begin(label, rounds)
        if checkpoint and (earlier := checkpoint.recall([_description(learner) for learner in learners])):
            done, states = earlier
            for learner, state in zip(learners, states, strict=True):
                vars(learner).update(state)
            self.progress.advance(done)

        def reached() -> tuple[int, list[dict[str, Any]]]:
            return done, [learner.state() for learner in learners]

        with np.errstate(all="ignore"):  # learners look for non-finite values themselves
            while active := [learner for learner in learners if not learner.done]:
                self.step(active)
                done += 1
                self.progress.advance()
                if checkpoint and checkpoint.due():
                    checkpoint.write(reached())
                if self.log.untold:
                    self._tell(checkpoint, reached())
        if checkpoint:
            checkpoint.finish(reached())

    def step(self, learners: Sequence[Learner]) -> None:
        """One round, which the learners share. Only `run` can be resumed."""
        if len(learners) == 1:
            return learners[0].receive(self._exchange(learners[0].requests()), self.log)
        asked = [learner.requests() for learner in learners]
        replies = iter(self._exchange([request for some in asked for request in some]))
        for learner, requests in zip(learners, asked, strict=True):
            learner.receive([next(replies) for _ in requests], self.log)
        return None

    def ask(
        self,
        requests: Sequence[Request],
        *,
        counted: bool = True,
        stage: str | None = None,
        kept: bool = True,
    ) -> list[Any]:
        """One exchange outside any training. Set-up and the final scoring are not `counted` as rounds.

        With a `stage`, the first reply is a validation tally that goes into the history.
        Replies that are not `kept` in the checkpoint are asked for again on a resume.
        """
        checkpoint = self._checkpoint if kept else None
        if checkpoint and (earlier := checkpoint.recall((list(requests), counted, stage))):
            return earlier
        with np.errstate(all="ignore"):
            replies = self._exchange(requests, counted)
        if stage:
            first = replies[0]
            self.log.record_validation(stage, first.by_client if isinstance(first, GroupScores) else first)
        if checkpoint:
            checkpoint.finish(replies)
            if checkpoint.due():
                checkpoint.write()
        self._tell(checkpoint)
        return replies

    def once(self, key: Hashable, work: Callable[[], Found]) -> Found:
        """What `work` finds, or what the journal says it found. Either way its rounds are counted."""
        log = self.log
        rounds, updates = log.rounds, log.client_updates
        if (piece := self.journal.get(key)) is None:
            piece = work(), log.rounds - rounds, log.client_updates - updates
            self.journal.keep(key, piece)
        log.rounds, log.client_updates = rounds + piece[1], updates + piece[2]
        return piece[0]

    def _tell(self, checkpoint: Checkpoint | None, under_way: Any = None) -> None:
        """Pass on the new validation passes. If a listener ends the run, it can be resumed from here."""
        passes, self.log.untold = self.log.untold, []
        try:
            for row, tally in passes:
                self.progress.validated(row, tally, self.roster.names)
        except BaseException:
            if checkpoint:
                checkpoint.write(under_way)
            raise

    def _exchange(self, requests: Sequence[Request], counted: bool = True) -> list[Any]:
        backend, log = self.backend, self.log
        replies = backend.exchange(requests)
        log.rounds += counted
        for request, reply in zip(requests, replies, strict=True):
            if counted:
                log.client_updates += request.client_updates(reply, self.roster)
            if self._checkpoint and request.personal_round is not None:
                self._checkpoint.has_personal = True
        if backend.faults:
            for client, reason in backend.faults:
                log.leave_out(client, reason)
            backend.faults = ()
        return replies


def _description(learner: Learner) -> Any:
    return type(learner).__name__, learner.settings(), learner.state(), learner.done or learner.requests()

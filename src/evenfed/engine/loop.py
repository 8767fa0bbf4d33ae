"""The round loop. Every method, on every back end, runs through it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenfed.backends.protocol import Backend
from evenfed.engine.checkpoint import Checkpoint
from evenfed.engine.log import Log
from evenfed.exchange import Gradient, Personalize, Request, Train, Vector
from evenfed.progress import QUIET, Progress


class Learner(ABC):
    """One model in training: it says what it needs of clients, and moves on their replies."""

    saved: tuple[str, ...]  # the attributes that change; a checkpoint holds these
    model: Vector
    done: bool

    @abstractmethod
    def requests(self) -> list[Request]:
        """What to ask in the next round."""

    @abstractmethod
    def receive(self, replies: list[Any], log: Log) -> None:
        """Take the reply to each request."""


class Engine:
    """Runs rounds against a back end.

    Code that reaches clients only through `run` and `ask`, and that decides by their results alone, can be
    resumed: it is simply called again, and the calls that had finished return what they returned before.
    """

    def __init__(
        self, backend: Backend, seed: int, checkpoint: Checkpoint | None = None, progress: Progress = QUIET
    ) -> None:
        self.backend, self.roster, self.model = backend, backend.roster, backend.model
        self.seed, self.progress = seed, progress
        self._checkpoint = checkpoint
        self.log = checkpoint.restore(backend) if checkpoint else Log()

    def run(self, learners: Sequence[Learner], label: str = "Training", rounds: int | None = None) -> None:
        """Train until every learner is done. They share rounds; `rounds` is for the progress bar."""
        checkpoint, log = self._checkpoint, self.log
        self.progress.begin(label, rounds)
        done = checkpoint.resume(learners) if checkpoint else 0
        self.progress.advance(done)
        with np.errstate(all="ignore"):  # learners look for non-finite values themselves
            while active := [learner for learner in learners if not learner.done]:
                asked = [learner.requests() for learner in active]
                replies = self._exchange(asked[0] if len(asked) == 1 else [r for some in asked for r in some])
                first = 0
                for learner, requests in zip(active, asked, strict=True):
                    learner.receive(replies[first : first + len(requests)], log)
                    first += len(requests)
                done += 1
                self.progress.advance()
                if checkpoint and checkpoint.due():
                    checkpoint.write(log, self.backend, learners, done)
        if checkpoint:
            checkpoint.finish_run(learners, done)

    def ask(
        self, requests: Sequence[Request], *, counted: bool = True, stage: str | None = None
    ) -> list[Any]:
        """One exchange outside any training. Set-up and the final scoring are not `counted` as rounds.

        With a `stage`, the first reply is a validation tally that goes into the history.
        """
        checkpoint = self._checkpoint
        if checkpoint and checkpoint.replaying():
            return checkpoint.replay(requests)
        with np.errstate(all="ignore"):
            replies = self._exchange(requests, counted)
        if stage:
            self.log.record_validation(stage, replies[0])
        if checkpoint:
            checkpoint.finish(requests, replies)
            if checkpoint.due():
                checkpoint.write(self.log, self.backend)
        return replies

    def _exchange(self, requests: Sequence[Request], counted: bool = True) -> list[Any]:
        replies = self.backend.exchange(requests)
        log = self.log
        if counted:
            log.rounds += 1
            for request, reply in zip(requests, replies, strict=True):
                if isinstance(request, (Train, Gradient)):
                    log.client_updates += len(reply.clients)
                elif isinstance(request, Personalize):
                    rows = self.roster.rows(request.part)
                    fitted = int(np.count_nonzero(rows if request.panel is None else rows[request.panel]))
                    log.client_updates += fitted * len(request.strengths)
        for client, reason in self.backend.take_faults():
            log.leave_out(client, reason)
        return replies

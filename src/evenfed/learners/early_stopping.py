"""Early stopping for networks."""

import math
from typing import Any

import numpy as np

from evenfed.engine.log import Log
from evenfed.exchange import Vector
from evenfed.learners.by_rule import RuleLearner
from evenfed.learners.optimisers import FIRST_GAIN
from evenfed.metrics.tallies import Tally
from evenfed.registry import METRICS
from evenfed.rules.rule import positive

_IDLE_ROUNDS, _IDLE_CHECKS = 15, 5
OVERFIT = 1.5  # the validation loss over the training loss


def mean_loss(tally: Tally) -> float:
    """Over the clients that have rows, and infinite if none has."""
    losses = tally.losses[tally.counts > 0]
    return float(losses.mean()) if len(losses) else math.inf


def stopping_criterion(tally: Tally) -> float:
    """Clients' mean loss, times their squared error for a percent metric. Lower is better.

    The loss alone stops too soon, since it rises with a network's confidence while the score still improves.
    The score alone is too noisy. The error is padded by its own noise, so that few rows leave it little say.
    """
    positive(tally.losses[tally.counts > 0])
    criterion, scores = mean_loss(tally), tally.scores[np.isfinite(tally.scores)]
    if METRICS[tally.metric].percent and len(scores):
        criterion *= (100 - scores.mean() + 100 / math.sqrt(tally.counts.sum())) ** 2
    return math.inf if math.isnan(criterion) else criterion


class EarlyStopper(RuleLearner):
    """Stops once validation rows have shown no gain for a while, and remembers its best model.

    Gains come ever more slowly, and a lucky round hides them for long. So a model that does not overfit,
    or one that is `patient`, waits as many rounds as its best took.
    """

    saved = (*RuleLearner.saved, "best", "best_round", "best_gain", "least", "recent_losses", "paused")

    best: Vector | None = None
    best_round, best_gain, least = 0, FIRST_GAIN, math.inf
    recent_losses = 0.0, 0  # the sum and count of clients' training losses since the last check
    patient = paused = False
    pause_at = 0  # a round after which it is done until `go_on`

    def receive(self, replies: list[Any], log: Log) -> None:
        total, count = self.recent_losses
        losses = replies[0].losses[np.isfinite(replies[0].losses)]
        self.recent_losses = total + float(losses.sum()), count + len(losses)
        super().receive(replies, log)
        if self.pause_at and self.round == self.pause_at and not self.done:
            self.done = self.paused = True

    def go_on(self) -> None:
        self.done, self.paused, self.pause_at = self.done and not self.paused, False, 0

    def validated(self, tally: Tally, log: Log) -> None:
        super().validated(tally, log)
        if (criterion := stopping_criterion(tally)) < self.least:
            self.least = criterion
            self._remember()
        (total, count), self.recent_losses = self.recent_losses, (0.0, 0)
        patience = max(_IDLE_ROUNDS, _IDLE_CHECKS * self.schedule.eval_every)
        if self.patient or mean_loss(tally) * count <= OVERFIT * total:
            patience = max(patience, self.best_round)
        self.done = self.round - self.best_round >= patience

    def conclude(self) -> Vector:
        """The best model. Where the last check was the best, the rounds after it are trusted too."""
        if self.best is None or self.round - self.best_round <= self.schedule.eval_every:
            self._remember()
        assert self.best is not None
        return self.best

    def _remember(self) -> None:
        self.best, self.best_round = self.model, self.round
        if self.optimiser_state is not None:
            self.best_gain = self.optimiser_state.get("gain", FIRST_GAIN)

"""Early stopping for networks."""

import math

import numpy as np

from evenfed.engine.log import Log
from evenfed.exchange import Vector
from evenfed.learners.by_rule import RuleLearner
from evenfed.learners.optimisers import FIRST_GAIN
from evenfed.metrics.tallies import Tally
from evenfed.registry import METRICS
from evenfed.rules.rule import positive

_IDLE_ROUNDS, _IDLE_CHECKS = 15, 5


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
    """Stops once validation rows have shown no gain for a while, and remembers its best model."""

    saved = (*RuleLearner.saved, "best", "best_round", "best_gain", "least")

    best: Vector | None = None
    best_round, best_gain, least = 0, FIRST_GAIN, math.inf

    def validated(self, tally: Tally, log: Log) -> None:
        super().validated(tally, log)
        if (criterion := stopping_criterion(tally)) < self.least:
            self.least = criterion
            self._remember()
        self.done = self.round - self.best_round >= max(_IDLE_ROUNDS, _IDLE_CHECKS * self.schedule.eval_every)

    def conclude(self) -> Vector:
        """The best model. Where the last check was the best, the rounds after it are trusted too."""
        if self.best is None or self.round - self.best_round <= self.schedule.eval_every:
            self._remember()
        assert self.best is not None
        return self.best

    def _remember(self) -> None:
        self.best, self.best_round = self.model, self.round
        if self.optimiser_state is not None:
            self.best_gain = self.optimiser_state["gain"]

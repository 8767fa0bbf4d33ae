"""Whether a model beats guessing, and which gaps between clients guessing has too."""

import numpy as np

from evenfed.metrics.changes import Change
from evenfed.metrics.intervals import Interval
from evenfed.metrics.noise import Z, noise_of
from evenfed.metrics.scoring import ratio
from evenfed.metrics.tallies import Tally
from evenfed.registry import METRICS

_TOLERANCE = 1.1
_MANY_CLIENTS = 20


class Skill:
    """A model against a guess, whose tally was paired with it, at the clients that have both scores."""

    def __init__(self, model: Tally, guess: Tally) -> None:
        self._model, self._guess, self._metric = model, guess, METRICS[model.metric]
        self._chosen = chosen = np.isfinite(model.scores) & np.isfinite(guess.scores)
        self.interval: Interval = (np.nan, np.nan)  # of how far the mean client is better
        if chosen.any():
            assert guess.detail is not None and guess.detail.paired is not None
            self._change = Change(
                noise_of(model, chosen), noise_of(guess, chosen), guess.detail.paired[chosen]
            )
            low, high = (self._metric.sign * limit for limit in self._change.mean_interval())
            self.interval = min(low, high), max(low, high)
            # Clients' gains vary by their noise and more, which bounds it where many have a row or two.
            if (count := len(gains := self._metric.sign * self._change.differences)) >= _MANY_CLIENTS:
                margin = Z * (1 + 1.5 / count) * gains.std(ddof=1) / np.sqrt(count)  # as Student's t
                if 0 < margin < abs(high - low) / 2:
                    self.interval = gains.mean() - margin, gains.mean() + margin

    @property
    def is_clear(self) -> bool:
        return bool(self.interval[0] > 0)

    def explains(self, behind: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Those of `behind` where guessing is too, and the model mends its usual share of the errors.

        What is usual is a mean over the others, under `weights` if there are any.
        """
        found, rest = np.zeros_like(behind), ~behind[self._chosen]
        if self._metric.unbounded or not (rest.any() and behind.any()):  # it has no errors to count
            return found
        errors, guessed = (
            100 - one.scores[self._chosen] if self._metric.percent else one.scores[self._chosen]
            for one in (self._model, self._guess)
        )
        low, high = self._change.client_limits()
        at_best = guessed - high if self._metric.percent else guessed + low
        weights = None if weights is None else weights[self._chosen][rest]
        their_errors, their_guess = (np.average(one[rest], weights=weights) for one in (errors, guessed))
        usual = ratio(their_errors, their_guess, 1.0)
        shares_gap = guessed - their_guess >= (errors - their_errors) / 2
        found[self._chosen] = shares_gap & (at_best <= _TOLERANCE * usual * guessed)
        return found & behind

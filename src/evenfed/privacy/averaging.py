"""Tail averaging, which ends both kinds of private training."""

from evenfed.engine.learner import Learner
from evenfed.exchange import Vector


class TailAveraging(Learner):
    """The final model is the mean of the later rounds' models, in which their noise partly cancels."""

    average: Vector
    round: int

    def _end_round(self, rounds: int, averaged_share: float) -> None:
        self.round += 1
        if (averaged := self.round - int(rounds * (1 - averaged_share))) > 0:
            self.average = self.average + (self.model - self.average) / averaged
        if self.round == rounds:
            self.model, self.done = self.average, True

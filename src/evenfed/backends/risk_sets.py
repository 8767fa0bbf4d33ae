"""The Hessian of one client's partial likelihood: over events, the covariance of the inputs at risk."""

import numpy as np

from evenfed.exchange import Indexes, Vector


class Information:
    """It takes the rows' inputs a block at a time, and keeps only their sums for each time of an event."""

    def __init__(self, target: Vector, outputs: Vector, gradients: Vector, inputs: int) -> None:
        self._events = target[:, 1] > 0
        times, self._tied = np.unique(target[self._events, 0], return_counts=True)
        self._last = times.searchsorted(target[:, 0], "right")  # of the risk sets that a row is in, from 1
        self._risks = np.exp(outputs - outputs.max())
        self._expected = np.where(self._last > 0, gradients + self._events, 0)
        self._squares = np.zeros((inputs, inputs))
        self._sums = np.zeros((len(times) + 1, 2, inputs))  # of the rows that are censored, and of events

    def add(self, rows: Indexes, inputs: Vector) -> None:
        self._squares += inputs.T @ (self._expected[rows, None] * inputs)
        np.add.at(self._sums, (self._last[rows], 1 * self._events[rows]), self._risks[rows, None] * inputs)

    def matrix(self) -> Vector:
        """Less each event's m mᵀ, where m is the mean input of its risk set under Efron's ties."""
        at_risk, ending = self._sums[:0:-1].sum(axis=1).cumsum(axis=0)[::-1], self._sums[1:, 1]
        total = np.bincount(self._last, self._risks)[:0:-1].cumsum()[::-1]
        own = np.bincount(self._last, self._risks * self._events)[1:]
        time = np.repeat(np.arange(len(total)), self._tied)
        gone = (np.arange(len(time)) - (self._tied.cumsum() - self._tied)[time]) / self._tied[time]
        weights = 1 / (total[time] - gone * own[time]) ** 2
        a, b, c = (np.bincount(time, weights * gone**power)[:, None] for power in range(3))
        return self._squares - at_risk.T @ (a * at_risk - b * ending) + ending.T @ (b * at_risk - c * ending)

"""Clients' baseline hazards, by Breslow's estimator, and the survival that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from evenfed.metrics.scoring import Rows, Vector, ratio


@dataclass(frozen=True, eq=False)
class Baselines:
    """A step for each time at which one of a client's rows ends, client after client. It is no message."""

    bounds: np.ndarray  # where each client's steps start, and the end
    times: Vector
    hazards: Vector  # the log of the cumulative hazard: under the shared model, and under any personal one

    @classmethod
    def of(cls, truth: np.ndarray, outputs: np.ndarray, rows: Rows) -> Self:
        """From each row's time and event, and a column of outputs for each model."""
        order = np.lexsort((truth[:, 0], rows.owners))
        times, events, outputs = truth[order, 0], truth[order, 1], outputs[order].astype(np.float64)
        steps, hazards = [np.zeros(0)], [outputs[:0]]
        for own in map(slice, rows.bounds[:-1], rows.bounds[1:]):
            distinct, starts, step = np.unique(times[own], return_index=True, return_inverse=True)
            at_risk = np.logaddexp.accumulate(outputs[own][::-1])[::-1][starts]
            counts = np.bincount(step, events[own])
            kept = (counts > 0) | (distinct == distinct[-1:])  # the last tells how long rows were followed
            with np.errstate(divide="ignore"):
                hazards.append(np.logaddexp.accumulate(np.log(counts[kept, None]) - at_risk[kept]))
            steps.append(distinct[kept])
        return cls(np.cumsum(list(map(len, steps))), np.concatenate(steps), np.concatenate(hazards))

    @classmethod
    def joined(cls, parts: Sequence["Baselines"]) -> Self:
        """One part's clients after another's. Where a part has no personal hazards, the shared ones serve."""
        columns = [0, -1][: max(one.hazards.shape[1] for one in parts)]
        steps = np.concatenate([[0], *(np.diff(one.bounds) for one in parts)])
        hazards = np.concatenate([one.hazards[:, columns] for one in parts])
        return cls(steps.cumsum(), np.concatenate([one.times for one in parts]), hazards)

    def placed(self, client: int, clients: int) -> Self:
        """A site's own, as that of one among several clients."""
        return type(self)((np.arange(clients + 1) > client) * len(self.times), self.times, self.hazards)

    def followed(self, owners: np.ndarray) -> Vector:
        """The longest time of each row's client; NaN for one without a baseline, such as -1."""
        has_steps = np.append(np.diff(self.bounds) > 0, False)
        return np.append(self.times, np.nan)[np.where(has_steps[owners], self.bounds[owners + 1], 0) - 1]

    def survival(self, outputs: np.ndarray, owners: np.ndarray, at: Vector, shared: bool) -> Vector:
        """Each row's chance of being free of the event just after each of the times, or NaN."""
        logs = np.full((len(self.bounds), len(at)), np.nan)
        for client in np.unique(owners[np.isfinite(self.followed(owners))]):
            own = slice(*self.bounds[client : client + 2])
            steps = np.append(-np.inf, self.hazards[own, 0 if shared else -1])
            logs[client] = steps[self.times[own].searchsorted(at, "right")]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(logs[owners] + outputs[:, :1]))


def kaplan_meier(truth: np.ndarray, at: Vector) -> Vector:
    """The share of rows that are free of the event just after each of the times."""
    distinct, step, ending = np.unique(truth[:, 0], return_inverse=True, return_counts=True)
    left = np.cumprod(1 - ratio(np.bincount(step, truth[:, 1]), ending[::-1].cumsum()[::-1]))
    return np.append(1.0, left)[distinct.searchsorted(at, "right")]

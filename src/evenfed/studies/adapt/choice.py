"""Which personal model a client gets, by the losses of rows that none of the candidates had seen."""

import numpy as np

from evenfed.exchange import Indexes, Vector

SHARED = 0  # its place among the candidates
_SURE = 2.0  # standard errors


def choose(losses: Vector, groups: Indexes, usual: int) -> int:
    """A candidate's place, from (candidates, rows) losses. `usual` is what the run gave its own clients.

    Other clients' rows speak for that one, so it only has to lower the loss. Any other must clearly beat the
    shared model, and beat the usual one by a standard error.
    """
    with np.errstate(invalid="ignore", over="ignore"):  # a candidate that diverged fails every comparison
        gains, errors = mean_and_error(losses[SHARED] - losses, groups)
        simpler = usual if gains[usual] > 0 else SHARED
        margins = np.subtract(*mean_and_error(losses[simpler] - losses, groups))
        allowed = (gains > _SURE * errors) & (margins > 0)
    return int(np.where(allowed, margins, 0).argmax()) if allowed.any() else simpler


def mean_and_error(values: Vector, groups: Indexes) -> tuple[Vector, Vector]:
    """Each line's mean, and its standard error where the rows of a group go together."""
    _, unit = np.unique(groups, return_inverse=True)
    means, count = values.mean(axis=1), unit.max() + 1
    sums = np.array([np.bincount(unit, line) for line in values - means[:, None]])
    return means, np.sqrt((sums**2).sum(axis=1) * count / (count - 1)) / len(unit)

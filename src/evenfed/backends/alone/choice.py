"""How one client chooses a setting on its own validation rows, which are often few."""

from collections.abc import Sequence

import numpy as np

from evenfed.data.parts import TRAIN, VALIDATION
from evenfed.exchange import Indexes, Vector


def can_choose(counts: Indexes, has_classes: bool) -> np.ndarray:
    """Whether trying settings repays its cost. A label tells far less than a number does."""
    return (counts[:, VALIDATION] >= (5 if has_classes else 2)) & (counts[:, TRAIN] > 0)


def choose_rung(losses: Sequence[Vector], counts: Indexes, usual: int, width: float) -> Indexes:
    """Each client's place on a ladder of settings, from its mean validation loss at each, or NaN.

    The least loss of a few rows is mostly luck, so this is the posterior mean, under a normal prior of that
    `width` around the `usual` place. The likelihood is of a Gaussian error of unknown size, loss^(−rows / 2).
    """
    rungs = np.arange(len(losses))
    with np.errstate(all="ignore"):
        evidence = -counts[:, VALIDATION, None] / 2 * np.log(np.maximum(np.transpose(losses), 1e-12))
        logs = np.where(np.isnan(evidence), -np.inf, evidence) - ((rungs - usual) / width) ** 2 / 2
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        means = (weights * rungs).sum(axis=1) / weights.sum(axis=1)
    return np.where(np.isfinite(means), np.rint(means), usual).astype(np.int64)

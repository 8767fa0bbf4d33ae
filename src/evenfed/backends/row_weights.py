"""The bounds on a row's weight in trees' histograms."""

import numpy as np

from evenfed.exchange import Vector

_MOST_WEIGHT = 1000.0  # keeps a sum exact, and one client or subgroup from being the only one


def bounded(weights: Vector) -> Vector:
    """Single precision hides the last bits, which depend on the machine and on the order of sums."""
    return np.clip(weights, 1 / _MOST_WEIGHT, _MOST_WEIGHT).astype(np.float32).astype(np.float64)

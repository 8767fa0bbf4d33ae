"""Clients whose target runs against everyone else's, as when one site writes 1 for no."""

from statistics import NormalDist

import numpy as np

from evenfed.metrics.scoring import Rows, Vector, ratio

FEWEST_ROWS = 25  # with fewer, no correlation is sure among many clients
_FALSE_ALARMS = 0.005
_MOST_DISSENT = 0.1  # of the other clients' rows


def correlations(expected: np.ndarray, truth: np.ndarray, rows: Rows) -> Vector:
    """Within each client, of what a shared model expects with the target; NaN if either never varies."""
    x, y = (values - rows.repeat(rows.means(values)) for values in (expected, truth))
    # What is left of a constant after centring is rounding.
    spreads = rows.sums(x**2) * (rows.sums(x**2) > 1e-20 * rows.sums(expected**2))
    return ratio(rows.sums(x * y), np.sqrt(spreads * rows.sums(y**2)), np.nan).clip(-1, 1)


def reversed_clients(found: Vector, counts: np.ndarray) -> np.ndarray:
    """The minority whose correlation is clearly opposite to the others', and at least half as strong."""
    known = np.isfinite(found) & (counts > 1)
    found = np.where(known, found, 0)
    # Under shuffled labels a correlation has the variance 1 / (n − 1).
    sure = np.abs(found) * np.sqrt(known * (counts - 1.0)) > -NormalDist().inv_cdf(
        _FALSE_ALARMS / max(known.sum(), 1)
    )
    if (sure & (found < 0)).sum() > (sure & (found > 0)).sum():  # the model followed a large reversed client
        found = -found
    named = sure & (found < 0)
    rest = known & ~named
    if not (sure & rest).any() or np.average(found[rest] < 0, weights=counts[rest]) > _MOST_DISSENT:
        return np.zeros_like(named)
    return named & (found < -np.average(found[rest], weights=counts[rest]) / 2)

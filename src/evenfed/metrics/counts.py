"""How far counts lie from their expected values, and whether further than Poisson's model allows."""

import numpy as np

from evenfed.metrics.scoring import Rows, Vector

SPREADS = 3  # a client's sums of squared errors, of expected counts and of their squares
_NOTABLE, _SURE = 1.5, 4.0  # times the mean; standard errors
_TINY = 1e-300


def deviances(counts: np.ndarray, expected: np.ndarray) -> Vector:
    """Each row's Poisson deviance."""
    above, below = (np.log(np.maximum(one, _TINY, dtype=np.float64)) for one in (counts, expected))
    return 2 * np.maximum(counts * (above - below) - counts + expected, 0)


def spreads(counts: np.ndarray, expected: np.ndarray, rows: Rows) -> Vector:
    with np.errstate(over="ignore"):
        return np.column_stack([rows.sums(one) for one in ((counts - expected) ** 2, expected, expected**2)])


def overdispersion(by_client: Vector | None) -> float | None:
    """The variance over the mean, if it is clearly well above 1.

    It is a ratio of sums: in Pearson's statistic, one held-out event that was thought rare would decide.
    """
    errors, means, squares = np.zeros(SPREADS) if by_client is None else by_client.sum(axis=0)
    is_clear = errors > _NOTABLE * means and errors - means > _SURE * np.sqrt(means + 2 * squares)
    return float(errors / means) if is_clear and means and np.isfinite(errors) else None

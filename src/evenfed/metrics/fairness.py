"""How evenly clients are served, from one score for each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evenfed.errors import InputError, choose_from
from evenfed.registry import CUSTOM, METRICS
from evenfed.summary import FairnessMetrics

KEYS = ("mean", "pooled", "worst", "worst10", "best10", "variance", "std", "gini", "jain", "entropy")


def summarize(scores: Any, *, metric: str = "accuracy", pooled: float | None = None) -> FairnessMetrics:
    """The fairness metrics of clients' scores, each client counting once.

    `scores` is a sequence, or a mapping from client to score; None and NaN are left out. `metric` says
    which end is the worst: the low one, unless it is an error such as "rmse". `pooled`, the metric over all
    rows together, cannot be had from scores and is passed through. What is undefined is None.

    >>> summarize([60, 80, 100])["worst"], summarize([1.0, 3.0], metric="rmse")["worst"]
    (60.0, 3.0)
    """
    if metric not in (*METRICS, CUSTOM):
        raise InputError(f'There is no metric "{metric}".{choose_from(metric, METRICS)}')
    rising = np.sort(_defined(scores))
    metrics: FairnessMetrics = dict.fromkeys(KEYS) | {"pooled": pooled}
    if len(rising):
        worst_first, tail = rising[:: METRICS[metric].sign], tenth(len(rising))
        with np.errstate(over="ignore", invalid="ignore"):
            variance = (rising - rising[0]).var()  # the shift makes equal scores give exactly zero
            metrics |= {
                "mean": rising.mean(),
                "worst": worst_first[0],
                "worst10": worst_first[:tail].mean(),
                "best10": worst_first[-tail:].mean(),
                "variance": variance,
                "std": np.sqrt(variance),
                **_inequality(rising),
            }
    return {key: plain(value) for key, value in metrics.items()}


def tenth(clients: int) -> int:
    """How many clients make up the worst or the best tenth."""
    return max(1, clients // 10)


def plain(value: Any) -> float | None:
    """A number as JSON can hold it."""
    return float(value) if value is not None and math.isfinite(value) else None


def plain_row(row: dict[str, Any]) -> dict[str, Any]:
    """`plain` for the fractions in a row of a table."""
    return {key: plain(cell) if isinstance(cell, float) else cell for key, cell in row.items()}


def plain_cells(values: np.ndarray) -> list[float | None]:
    """`plain` for many, of which equal ones share memory."""
    distinct, index = np.unique(values, return_inverse=True)
    return np.where(np.isfinite(distinct), distinct.astype(object), np.array(None))[index].tolist()


def records(columns: dict[str, Any]) -> list[Any]:
    """A table's rows, each by its columns' names."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def marked_names(names: Sequence[str], marks: np.ndarray | None) -> list[str]:
    return [] if marks is None else [names[index] for index in np.flatnonzero(marks).tolist()]


def _defined(scores: Any) -> np.ndarray:
    try:
        if hasattr(scores, "items"):
            scores = [score for _, score in scores.items()]
        values = np.asarray(scores if hasattr(scores, "shape") else list(scores), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Scores must be numbers, one for each client ({error}).") from error
    if values.ndim != 1:
        raise InputError(f"Scores must be one number for each client, not an array of shape {values.shape}.")
    return values[~np.isnan(values)]


def _inequality(rising: np.ndarray) -> FairnessMetrics:
    """The metrics that treat scores as shares of a whole, which must be there to share."""
    total, count = rising.sum(), len(rising)
    if rising[0] < 0 or not 0 < total < math.inf:
        return {}
    shares = rising / total
    held = shares[shares > 0]
    return {
        "gini": ((2 * np.arange(count) + 1 - count) * (shares - shares[0])).sum() / count,
        "jain": min(1.0, 1 / (count * (shares**2).sum())),
        "entropy": abs((held * np.log(held)).sum()),
    }

"""Whether predicted probabilities come true: the calibration slope, and the points of a calibration plot."""

import numpy as np

from evenfed.metrics.histogram import Histogram
from evenfed.metrics.noise import Z
from evenfed.metrics.scoring import Rows, Vector, ratio
from evenfed.summary import CalibrationEntry

_MOST_STEPS, _SETTLED = 50, 1e-9
_MOST_GROUPS, _FEWEST_ROWS = 10, 20  # of the plot, and in a group


def slopes(log_odds: Vector, events: np.ndarray, counts: np.ndarray, rows: Rows) -> Vector:
    """Each client's coefficient in a logistic fit of its events on its log odds, by Newton's method.

    An entry stands for `counts` rows. The slope is NaN unless events and the other rows overlap.
    """
    (least, most), (least_other, most_other) = (
        _ranges(log_odds, held, rows) for held in (events > 0, events < counts)
    )
    found = np.full(len(rows.counts), np.nan)
    clients = np.flatnonzero((least < most_other) & (least_other < most))
    rows, (x, events, counts) = _of_some(clients, rows, log_odds, events, counts)
    x = x - rows.repeat(rows.sums(x * counts) / rows.sums(counts))
    intercept, slope = np.zeros((2, len(clients)))
    for _ in range(_MOST_STEPS):
        chance = _logistic(rows.repeat(intercept) + rows.repeat(slope) * x)
        error, weight = events - counts * chance, counts * chance * (1 - chance)
        total, along = rows.sums(weight), rows.sums(weight * x)
        level, centre = ratio(rows.sums(error), total), ratio(along, total)
        step = ratio(rows.sums(error * x) - level * along, rows.sums(weight * x**2) - centre * along, np.nan)
        intercept, slope = intercept + level - centre * step, slope + step
        settled = np.abs(step) <= _SETTLED * (1 + np.abs(slope))
        found[clients[settled]] = slope[settled]
        if not len(rest := np.flatnonzero(~settled & np.isfinite(step))):
            break
        rows, (x, events, counts) = _of_some(rest, rows, x, events, counts)
        clients, intercept, slope = clients[rest], intercept[rest], slope[rest]
    return found


def pooled_slope(bins: Histogram) -> float:
    counts = bins.positives + bins.negatives
    return float(slopes(bins.log_odds(), bins.positives, counts, Rows(np.array([0, len(counts)])))[0])


def calibration(bins: Histogram) -> list[CalibrationEntry]:
    """Rows in groups of about equal size by their predicted risk, with Wilson's interval. In percent."""
    counts = bins.positives + bins.negatives
    size = max(counts.sum() / _MOST_GROUPS, _FEWEST_ROWS)
    size = counts.sum() / max(counts.sum() // size, 1)
    group = np.unique((np.cumsum(counts) - counts / 2) // size, return_inverse=True)[1]
    rows = np.bincount(group, counts)
    seen, said = (
        np.bincount(group, one) / rows for one in (bins.positives, counts * _logistic(bins.log_odds()))
    )
    centre = (seen + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
    margin = Z * np.sqrt(seen * (1 - seen) / rows + Z**2 / (4 * rows**2)) / (1 + Z**2 / rows)
    shares = 100 * np.column_stack([said, seen, centre - margin, centre + margin]).clip(0, 1)
    return [
        {"rows": int(count), "predicted": predicted, "observed": observed, "low": low, "high": high}
        for count, (predicted, observed, low, high) in zip(rows, shares.tolist(), strict=True)
    ]


def _logistic(log_odds: Vector) -> Vector:
    return 1 / (1 + np.exp(-log_odds.clip(-700, 700)))


def _ranges(values: Vector, held: np.ndarray, rows: Rows) -> tuple[Vector, Vector]:
    """The least and the greatest of each client's marked values."""
    least, most = np.full(len(rows.counts), np.inf), np.full(len(rows.counts), -np.inf)
    np.minimum.at(least, rows.owners[held], values[held])
    np.maximum.at(most, rows.owners[held], values[held])
    return least, most


def _of_some(clients: np.ndarray, rows: Rows, *columns: np.ndarray) -> tuple[Rows, list[np.ndarray]]:
    chosen = np.zeros(len(rows.counts), bool)
    chosen[clients] = True
    kept = rows.repeat(chosen)
    return Rows(np.append(0, rows.counts[clients].cumsum())), [column[kept] for column in columns]

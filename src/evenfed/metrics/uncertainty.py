"""How sure the fairness metrics are, and which clients stand out by more than chance."""

import math
from dataclasses import dataclass, field

import numpy as np

from evenfed.metrics.changes import Change
from evenfed.metrics.intervals import Interval, metric_intervals, noise_share
from evenfed.metrics.noise import Noise, noise_of
from evenfed.metrics.scoring import Vector, ratio
from evenfed.metrics.tallies import Tally

FALSE_DISCOVERIES = 0.025  # on one side, like a 95% interval


@dataclass
class Assessment:
    """Intervals by metric, and values by client over the whole roster (NaN or False without a score)."""

    intervals: dict[str, Interval] = field(default_factory=dict)
    low: Vector | None = None
    high: Vector | None = None
    worse: np.ndarray | None = None
    better: np.ndarray | None = None
    noise_share: float | None = None


def assess(tally: Tally, seed: int) -> Assessment:
    """One model's true scores. `worse` marks the clients that are clearly behind the mean."""
    chosen = np.isfinite(tally.scores)
    if not chosen.any():
        return Assessment()
    noise = noise_of(tally, chosen)
    intervals, _ = metric_intervals(noise, seed)
    low, high = (on_roster(limit, chosen) for limit in noise.client_limits())
    return Assessment(intervals, low, high, on_roster(_behind(noise), chosen), None, noise_share(noise))


def assess_change(after: Tally, before: Tally, seed: int) -> Assessment:
    """The true changes from `before`, which `after` was paired with, for clients that have both scores."""
    chosen = np.isfinite(after.scores) & np.isfinite(before.scores)
    if not chosen.any():
        return Assessment()
    paired = None if after.detail is None or after.detail.paired is None else after.detail.paired[chosen]
    change = Change(noise_of(after, chosen), noise_of(before, chosen), paired)
    if change.is_none:
        zeros, nobody = on_roster(change.differences, chosen), np.zeros_like(chosen)
        return Assessment(
            dict.fromkeys(("mean", "worst10", "best10", "variance"), (0.0, 0.0)), zeros, zeros, nobody, nobody
        )
    new, new_tails = metric_intervals(change.after, seed)
    old, old_tails = metric_intervals(change.before, seed)
    random = np.random.default_rng([seed, 1])
    intervals = {"mean": change.mean_interval()}
    intervals |= {key: change.tail_interval(new_tails[key], old_tails[key], random) for key in new_tails}
    intervals["variance"] = change.variance_interval()
    for key, (least, most) in intervals.items():  # no change can exceed what the two intervals allow
        floor, ceiling = new[key][0] - old[key][1], new[key][1] - old[key][0]
        intervals[key] = (min(max(least, floor), ceiling), max(min(most, ceiling), floor))
    gains = change.gains()
    low, high = (on_roster(limit, chosen) for limit in change.client_limits())
    worse, better = (on_roster(discoveries(side * gains), chosen) for side in (-1, 1))
    return Assessment(intervals, low, high, worse, better)


def clearly_better(one: Tally, other: Tally) -> np.ndarray:
    """The clients that `one` serves better than `other` beyond noise, where the two were not paired."""
    chosen = np.isfinite(one.scores) & np.isfinite(other.scores)
    if not chosen.any():
        return chosen
    change = Change(noise_of(one, chosen), noise_of(other, chosen), None)
    return on_roster(discoveries(change.gains()), chosen)


def discoveries(deviations: Vector) -> np.ndarray:
    """Which one-sided tests hold up among so many, by Benjamini and Hochberg's rule.

    Where no client differs, any is marked in at most 2.5% of runs; otherwise as many of the marks are false.
    NaN is a client that was not tested.
    """
    grid = np.linspace(0, 10, 201)
    chances = np.exp(np.interp(deviations, grid, [math.log(math.erfc(z / math.sqrt(2)) / 2) for z in grid]))
    rising = np.sort(chances[~np.isnan(chances)])
    passed = rising[rising <= FALSE_DISCOVERIES * np.arange(1, len(rising) + 1) / max(len(rising), 1)]
    return chances <= (passed[-1] if len(passed) else -1)


def shortfalls(noise: Noise, shares: Vector) -> Vector:
    """By how many standard deviations each client is worse than the mean under `shares`."""
    mean = float(shares @ noise.scores)
    own = noise.variances_at(mean)
    # The mean is measured too, partly on this client.
    of_gap = own * (1 - 2 * shares) + own @ shares**2
    deviations = noise.z_scores(mean) * np.sqrt(ratio(own, of_gap))
    return np.minimum(deviations, noise.chance.behind(shares)) if noise.chance else deviations


def _behind(noise: Noise) -> np.ndarray:
    return discoveries(shortfalls(noise, np.full(len(noise.scores), 1 / len(noise.scores))))


def on_roster(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    whole = np.zeros(len(chosen), bool) if values.dtype == bool else np.full(len(chosen), np.nan)
    whole[chosen] = values
    return whole

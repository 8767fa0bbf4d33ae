"""Whether two methods differ by more than noise: a 95% interval for their paired difference."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.special import stdtrit

from evenfed.backends.local import LocalBackend
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST
from evenfed.data.split import assign_parts
from evenfed.exchange import ALL_ROWS
from evenfed.metrics.intervals import Interval
from evenfed.metrics.noise import Z
from evenfed.metrics.uncertainty import assess_change
from evenfed.studies.compare.runs import Outcome

FEWEST_SEEDS = 3  # for their spread to say anything

# From two methods' names, a metric's key and each seed's difference.
Measure = Callable[[str, str, str, list[float]], Interval | None]


def source_of_noise(data: dict[int, Federation]) -> str:
    """What shows the test rows' luck: seeds with "fresh data" or new "splits", or else the "rows"."""
    if len(data) < FEWEST_SEEDS:
        return "rows"
    (seed, first), (next_seed, second), *_ = data.items()
    if second is not first:
        return "fresh data"
    is_fixed = np.array_equal(assign_parts(first, seed) == TEST, assign_parts(first, next_seed) == TEST)
    return "rows" if is_fixed else "splits"


def measure_for(noise: str, backend: LocalBackend, outcomes: dict[str, list[Outcome]]) -> Measure:
    if noise != "rows":
        tested, trained = backend.roster.rows("test").sum(), backend.roster.rows(ALL_ROWS).sum()
        overlap = float(tested / trained) if noise == "splits" else 0.0
        return lambda name, other, key, differences: over_seeds(differences, overlap)

    @cache
    def paired(name: str, other: str) -> dict[str, Interval]:
        ours, theirs = outcomes[name][0].outputs, outcomes[other][0].outputs
        assert ours is not None and theirs is not None
        with np.errstate(all="ignore"):
            after = backend.score(ours, "test", against=theirs, detail=True)
            return assess_change(after, backend.score(theirs, "test", detail=True), seed=0).intervals

    def measure(name: str, other: str, key: str, differences: list[float]) -> Interval | None:
        first = paired(name, other).get(key)
        return first and over_rows(differences, first)

    return measure


def standard_error(values: Sequence[float]) -> float | None:
    """Of the mean over seeds."""
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def over_seeds(differences: Sequence[float], overlap: float) -> Interval:
    """A t interval. Splits of the same rows are not independent, so the variance of the mean is taken as

        (1 / seeds + overlap) · the variance over seeds

    where `overlap` is test rows over the rows trained on (Nadeau and Bengio, 2003), or 0 for fresh data.
    """
    count, mean = len(differences), float(np.mean(differences))
    reach = float(stdtrit(count - 1, 0.975) * np.std(differences, ddof=1) * math.sqrt(1 / count + overlap))
    return mean - reach, mean + reach


def over_rows(differences: Sequence[float], first: Interval) -> Interval:
    """The first seed's interval from its test rows, moved to the mean and widened by the seeds' spread."""
    shift, extra = float(np.mean(differences)) - differences[0], Z * (standard_error(differences) or 0.0)
    return first[0] + shift - extra, first[1] + shift + extra

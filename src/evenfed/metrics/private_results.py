"""Results from scores that hold privacy's noise. Intervals allow for it, and for the luck of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads its parts on first use; a site imports this for every message

from evenfed.metrics.fairness import KEYS, plain, plain_cells, records, summarize, tenth
from evenfed.metrics.noise import Z
from evenfed.metrics.scoring import Vector
from evenfed.metrics.uncertainty import discoveries
from evenfed.registry import METRICS
from evenfed.summary import Results


@dataclass(frozen=True)
class Unit:
    """From a mean of values between 0 and 1 to a score."""

    metric: str
    largest: float

    def __call__(self, means: Any) -> Any:
        within = np.clip(means, 0, 1)
        return self.largest * (np.sqrt(within) if self.metric == "rmse" else within)


@dataclass(frozen=True, eq=False)
class NoisyScores:
    """Means from 0 to 1, or NaN. At a true mean p, the variance is `privacy` + `sampling` · p (1 − p)."""

    unit: Unit
    means: Vector
    privacy: Vector
    sampling: Vector
    guessed: Vector
    gain_variances: Vector  # of `means` − `guessed`

    def only(self, chosen: np.ndarray) -> "NoisyScores":
        return NoisyScores(self.unit, *(part[chosen] for part in list(vars(self).values())[1:]))

    def variances_at(self, level: Any) -> Vector:
        return self.privacy + self.sampling * level * (1 - level)

    def limits(self, z: float = Z) -> tuple[Vector, Vector]:
        """The true means under which these are no surprise, as Wilson and Fieller have it."""
        means, slope = self.means.clip(0, 1), z**2 * self.sampling
        square = np.maximum(1 + slope, 1e-9)
        middle = (means + slope / 2) / square
        reach = np.sqrt(np.maximum(middle**2 - (means**2 - z**2 * self.privacy) / square, 0))
        low, high = (np.where(1 + slope > 0, middle + side * reach, side) for side in (-1, 1))
        return low.clip(0, 1), high.clip(0, 1)


def empty_results() -> Results:
    """Without any figure."""
    intervals = {key: [None, None] for key in ("mean", "worst10", "best10", "variance")}
    return {
        "test": dict.fromkeys(KEYS),
        "test_loss": dict.fromkeys(KEYS),
        "baseline": None,
        "no_skill": dict.fromkeys(KEYS),
        "evaluation": None,
        "calibration": None,
        "clients": [],
        "subgroups": None,
        "uncertainty": {
            "test": intervals,
            "change": None,
            "noise_share": None,
            "unscored": 0,
            "behind": [],
            "worse_off": [],
            "better_off": [],
            "better_alone": [],
            "skill": [None, None],
            "base_rate": [],
        },
    }


def noisy_results(
    names: Sequence[str], training: Vector, test: Vector, clients: NoisyScores, pooled: NoisyScores
) -> Results:
    unit, found, chosen = clients.unit, empty_results(), np.isfinite(clients.means)
    scores, guessed = unit(clients.means), unit(clients.guessed)
    low, high = map(unit, clients.limits())
    columns: dict[str, Any] = {"client": names, "train": _counts(training), "validation": [0] * len(names)}
    columns |= {"test": _counts(test), "score": plain_cells(scores)}
    columns |= {"low": plain_cells(low + 0 * scores), "high": plain_cells(high + 0 * scores)}
    nothing = [None] * len(names)
    columns |= {"loss": nothing, "baseline": nothing, "no_skill": plain_cells(guessed), "evaluation": nothing}
    found["clients"] = records(columns)
    found["test"] = summarize(scores, metric=unit.metric, pooled=unit(pooled.means[0]))
    found["no_skill"] = summarize(guessed, metric=unit.metric, pooled=unit(pooled.guessed[0]))
    uncertainty = found["uncertainty"]
    uncertainty["unscored"] = int(np.count_nonzero(~chosen))
    uncertainty["test"]["pooled"] = [plain(unit(limit[0] + 0 * pooled.means[0])) for limit in pooled.limits()]
    if chosen.any():
        scored = clients.only(chosen)
        uncertainty["test"] |= _intervals(scored)
        uncertainty["skill"] = _skill(scored)
        behind, named = _behind(scored), np.array(names, object)[chosen]
        uncertainty["behind"] = named[behind].tolist()
        uncertainty["base_rate"] = named[behind & _shares_gap(scored)].tolist()
    return found


def _counts(noisy: Vector) -> list[int]:
    return np.rint(noisy).clip(0).astype(np.int64).tolist()


def _mean_limits(scores: Vector, low: Vector, high: Vector) -> tuple[float, float]:
    """Of a mean, from its terms' own limits (Zou and Donner, 2008)."""
    mean, count = float(scores.mean()), len(scores)
    below, above = (float(np.linalg.norm(limit - scores)) / count for limit in (low, high))
    return mean - below, mean + above


def _intervals(scored: NoisyScores) -> dict[str, list[Any]]:
    """Noise makes a tenth look too extreme, so its inner limit allows for all clients' luck at once."""
    unit, clients = scored.unit, len(scored.means)
    scores, count, sign = unit(scored.means), tenth(clients), METRICS[unit.metric].sign
    limits = [unit(limit) for limit in scored.limits()]
    together = [unit(limit) for limit in scored.limits(float(-scipy.special.ndtri(0.025 / clients)))]
    # A score that was cut off at 0 or 100, or is the root of a noisy mean, is off by more than its variance.
    bias = float((np.abs((limits[0] + limits[1]) / 2 - scores)).mean()) * (unit.metric == "rmse")
    low, high = _mean_limits(scores, *limits)
    mean = max(low - bias, 0), min(high + bias, unit.largest)
    found: dict[str, list[Any]] = {"mean": list(mean)}
    for key, outward in (("worst10", -sign), ("best10", sign)):
        outer, inner = int(outward > 0), int(outward < 0)
        far = np.sort(outward * limits[outer])[-count:].mean()
        near = max(np.sort(outward * together[inner])[-count:].mean(), outward * mean[inner])
        found[key] = sorted([float(outward * far), float(outward * near)])
    return found


def _skill(scored: NoisyScores) -> list[Any]:
    """How far the mean client is better than under guessing."""
    unit, sign = scored.unit, METRICS[scored.unit.metric].sign
    gains = sign * (unit(scored.means) - unit(scored.guessed))
    slopes: Any = unit.largest
    if unit.metric == "rmse":
        roots = (unit(scored.means) + unit(scored.guessed)) / unit.largest
        slopes = unit.largest / np.maximum(roots, scored.gain_variances**0.25)
    margin = Z * float(np.sqrt((slopes**2 * scored.gain_variances).sum())) / len(gains)
    return [float(gains.mean() - margin), float(gains.mean() + margin)]


def _behind(scored: NoisyScores) -> np.ndarray:
    clients, mean = len(scored.means), float(scored.means.mean())
    if clients == 1:
        return np.zeros(1, bool)
    level = min(max(mean, 0), 1)
    own = np.maximum(scored.variances_at(level), scored.variances_at(scored.means.clip(0, 1)))
    of_gap = own * (1 - 2 / clients) + own.sum() / clients**2  # the mean is measured too
    gaps = METRICS[scored.unit.metric].sign * (mean - scored.means)
    return discoveries(gaps / np.sqrt(np.maximum(of_gap, 1e-300)))


def _shares_gap(scored: NoisyScores) -> np.ndarray:
    """Where guessing is at least as far behind as the model."""
    sign = METRICS[scored.unit.metric].sign
    return sign * (scored.guessed.mean() - scored.guessed) >= sign * (scored.means.mean() - scored.means)

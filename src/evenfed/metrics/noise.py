"""How far clients' measured scores can lie from their true ones: a model for each kind of metric."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from evenfed.metrics.chance import Chance
from evenfed.metrics.scoring import Vector, ratio
from evenfed.metrics.tallies import Tally, from_natural, to_natural
from evenfed.registry import METRICS

Z = 1.96  # 95% intervals
_SPREAD_Z = 2.05  # 2%, which leaves room for naming a client by chance


class Noise(ABC):
    """The chosen clients of a detailed tally. All is in the metric's own units."""

    scores: Vector  # unbiased for the true scores
    variances: Vector  # unbiased for their sampling variances, so often zero for a small client
    smoothed: Vector  # the sampling variances again, smoothed so that luck never makes one zero
    for_means: Vector  # whichever of those two suits an interval for a mean over clients
    variance_bias: Vector  # how far `variances` may be off where few rows cannot tell
    bias: Vector  # how far `scores` may be off likewise
    error_cost = 0.0  # what a row costs that a small sample may well lack

    def __init__(self, tally: Tally, chosen: np.ndarray) -> None:
        assert tally.detail is not None, "intervals need a detailed tally"
        self.metric = tally.metric
        self.sign = METRICS[tally.metric].sign
        self.measured = tally.scores[chosen]
        self.means = to_natural(tally.metric, self.measured)
        self.own = tally.detail.variances[chosen]
        self.sizes = tally.detail.sizes[chosen]
        self.blind = tally.detail.blind[chosen]
        self.same = tally.detail.same
        self._chance = partial(Chance, tally, chosen) if tally.detail.strata else None
        self.scores = self.measured
        self.bias = np.zeros(len(self.scores))

    @cached_property
    def chance(self) -> Chance | None:
        return self._chance() if self._chance else None

    @cached_property
    def may_be_alike(self) -> bool:
        """Whether rows dealt out at random could well have spread the scores so far."""
        return self.chance is not None and self.chance.spread() < _SPREAD_Z

    @abstractmethod
    def client_limits(self) -> tuple[Vector, Vector]:
        """An interval for each client's true score."""

    @abstractmethod
    def limits(self, mean: Any, variance: Any, weight: Any) -> tuple[Any, Any]:
        """An interval around a mean of scores, in which a typical row counts for `weight`."""

    @abstractmethod
    def variances_at(self, level: Any) -> Vector:
        """Each client's sampling variance if its true score were `level`."""

    @abstractmethod
    def z_scores(self, level: float) -> Vector:
        """By how many standard deviations each client is worse than `level`, right in the far tail too."""

    def mean_limits(self, mean: float, shares: Vector, extra: float = 0.0) -> tuple[float, float]:
        """An interval around a mean of clients' scores under `shares`, with `extra` variance."""
        weights = shares / self.sizes
        variance = (shares**2 * self.for_means).sum() + extra
        low, high = self.limits(mean, variance, (weights**2).sum() / weights.sum())
        bias = (shares * self.bias).sum()
        return float(low - bias), float(high + bias)


class BinomialNoise(Noise):
    """Percent metrics, which behave like a share of `sizes` coin tosses."""

    error_cost = 100.0

    def __init__(self, tally: Tally, chosen: np.ndarray) -> None:
        super().__init__(tally, chosen)
        mean, self._tosses = self.scores.mean(), self.sizes
        if METRICS[self.metric].may_lack_score and 0 < mean < 100 and self.chance:
            # Where errors fall on the rare class, or a few events are missed by far, rows count for less.
            excess = np.maximum(1e4 * self.chance.variances / self.variances_at(mean), 1)
            # `z_scores` keeps the plain count, since `Chance` makes its own test.
            self.sizes, self.blind = self.sizes / excess, self.blind * excess
        unseen = self.blind * mean * (100 - mean)
        self.variances = self.for_means = 1e4 * self.own + unseen
        self.variance_bias = unseen * 0.7
        self.smoothed = self.variances_at((self.scores * self.sizes + 100) / (self.sizes + 2))

    def client_limits(self) -> tuple[Vector, Vector]:
        return self.limits(self.scores, self.variances_at(self.scores), 1 / self.sizes)

    def limits(self, mean: Any, variance: Any, weight: Any) -> tuple[Any, Any]:
        """Agresti and Coull's interval: as if two more rows had been right, and two more wrong."""
        total = 1 + 4 * weight
        centre = (mean + 200 * weight) / total
        added = 2 * weight**2 * (centre**2 + (100 - centre) ** 2) + weight * (mean - centre) ** 2
        margin = Z * np.sqrt(variance + added) / total
        return np.clip(centre - margin, 0, mean), np.clip(centre + margin, mean, 100)

    def variances_at(self, level: Any) -> Vector:
        return level * (100 - level) / self.sizes

    def z_scores(self, level: float) -> Vector:
        expected = np.clip(level / 100, 1e-12, 1 - 1e-12)
        seen = np.minimum(self.means + 0.5 / self._tosses, expected)  # half a row, as counts are whole
        divergence = seen * np.log(seen / expected) + (1 - seen) * np.log((1 - seen) / (1 - expected))
        return np.sqrt(2 * self._tosses * np.maximum(divergence, 0))


class GammaNoise(Noise):
    """Means of rows' errors, which behave like gamma variables. Small clients borrow the others' shape."""

    BORROWED_ROWS = 40

    def __init__(self, tally: Tally, chosen: np.ndarray) -> None:
        super().__init__(tally, chosen)
        sizes = self.sizes
        seen = np.minimum(ratio(self.own * sizes, self.means**2), sizes)
        common = self._common_dispersion(seen)
        own = ratio(sizes * seen, np.maximum(sizes - seen, sizes / 2))
        blended = ((sizes - 1) * own + self.BORROWED_ROWS * common) / (sizes - 1 + self.BORROWED_ROWS)
        # A shape fitted to few rows is itself unsure, as with Student's t.
        self.relative = np.maximum(own, blended) / sizes * (1 + 6 / (sizes.sum() - len(sizes) + 2))
        if self.metric == "rmse":
            # The root of a mean is too low on average, by 5% for five normal errors.
            spread = np.minimum(blended / sizes, 2)
            growth = np.sqrt(1 + spread / 4 + spread**2 / 32)
            self.scores = self.measured * growth
            self.variances = self.scores**2 - self.measured**2
            self.bias = (self.scores - self.measured) / np.sqrt(sizes).clip(max=3)
            self.variance_bias = 2 * self.bias * self.scores
        else:
            unseen = self.blind * self.means**2 * common / (1 + common)
            self.variances, self.variance_bias = self.own + unseen, unseen * 0.7
        self.smoothed = self.for_means = self.variances_at(self.scores)

    def mean_limits(self, mean: float, shares: Vector, extra: float = 0.0) -> tuple[float, float]:
        low, high = super().mean_limits(mean, shares, extra)
        if self.metric == "rmse" and self.may_be_alike:  # then one client's wild row could be anyone's
            high += max(float(np.sqrt(shares @ self.means)) - mean, 0)
        return low, high

    def _common_dispersion(self, seen: Vector) -> float:
        """A row's variance over its squared mean, c. In n gamma rows it shows as only n c / (n + c)."""
        informative = (self.sizes > 1) & (self.means != 0)
        sizes, seen = self.sizes[informative], seen[informative]
        usual = 1.0 if self.metric == "mae" else 2.0
        if not len(sizes):
            return usual
        sizes, clients = np.unique(sizes, return_counts=True)
        rows, target = clients * (sizes - 1), ((self.sizes[informative] - 1) * seen).sum()
        fitted = bisect(lambda c: (rows * sizes * c / (sizes + c)).sum() - target, 0, sizes.max())
        return float((rows.sum() * fitted + 4 * usual) / (rows.sum() + 4))

    def client_limits(self) -> tuple[Vector, Vector]:
        low, high = self.limits(self.means, self.relative * self.means**2, 1 / self.sizes)
        return from_natural(self.metric, low), from_natural(self.metric, high)

    def limits(self, mean: Any, variance: Any, weight: Any) -> tuple[Any, Any]:
        relative = np.minimum(ratio(variance, np.square(mean)), 1)
        one, other = mean / gamma_quantile(relative, Z), mean / gamma_quantile(relative, -Z)
        return np.minimum(one, other), np.maximum(one, other)  # a module's own loss may be negative

    def variances_at(self, level: Any) -> Vector:
        return level**2 * self.relative / (4 if self.metric == "rmse" else 1)

    def z_scores(self, level: float) -> Vector:
        expected = to_natural(self.metric, level)
        times = np.maximum(ratio(self.means, np.asarray(expected).repeat(len(self.means))), 1)
        gamma = np.sqrt(2 * ratio(times - 1 - np.log(times), self.relative))
        # One wild row can pass the gamma's test, but not one by the rows' own spread.
        excess = np.maximum(self.means - expected, 0)
        return np.minimum(gamma, ratio(excess, np.sqrt(self.own + self.blind * excess**2), np.inf))


class ClassifierLossNoise(GammaNoise):
    """A classifier's loss, which may rest on a few confident mistakes that a small sample misses."""

    def __init__(self, tally: Tally, chosen: np.ndarray) -> None:
        super().__init__(tally, chosen)
        squares = self.sizes * (self.means**2 + (self.sizes - 1) * self.own)
        # The loss of the row that a random unit of loss belongs to; a real mistake costs at least 1.
        self.error_cost = max(1.0, float(ratio(squares.sum(), (self.sizes * np.abs(self.means)).sum())))
        floor = (self.error_cost / self.sizes) ** 2 / 2
        self.smoothed = np.minimum(self.smoothed, 4 * self.variances) + floor
        self.for_means = self.variances

    def client_limits(self) -> tuple[Vector, Vector]:
        return self.limits(self.means, self.variances, 1 / self.sizes)

    def limits(self, mean: Any, variance: Any, weight: Any) -> tuple[Any, Any]:
        """Fay and Feuer's gamma interval: the upper end allows for one more mistake."""
        step = weight * self.error_cost
        raised, wider = mean + step, variance + step**2
        low = mean * gamma_quantile(np.minimum(ratio(variance + step**2 / 2, np.square(mean)), 1), -Z)
        return low, raised * gamma_quantile(np.minimum(ratio(wider, np.square(raised)), 4), Z)


class NormalNoise(Noise):
    """A score of unknown range. A few rows may all be alike by luck, so clients borrow the others' spread."""

    BORROWED_ROWS = 20

    def __init__(self, tally: Tally, chosen: np.ndarray) -> None:
        super().__init__(tally, chosen)
        sizes, own, spare = self.sizes, self.own * self.sizes, (self.sizes - 1).sum()
        common = (sizes - 1) @ own / spare if spare else self.scores.var()  # of one row
        blended = ((sizes - 1) * own + self.BORROWED_ROWS * common) / (sizes - 1 + self.BORROWED_ROWS)
        unseen = self.blind * common
        self.variances, self.variance_bias = self.own + unseen, unseen * 0.7
        unsure = 1 + 6 / (spare + 2)  # as with Student's t
        self.smoothed, self.for_means = np.maximum(own, blended) / sizes * unsure, self.variances * unsure
        self._deviation = float(np.sqrt(common))

    def client_limits(self) -> tuple[Vector, Vector]:
        return self.limits(self.scores, self.smoothed, 1 / self.sizes)

    def limits(self, mean: Any, variance: Any, weight: Any) -> tuple[Any, Any]:
        """With room for one more row that lies two deviations out."""
        margin = Z * np.sqrt(variance + (2 * weight * self._deviation) ** 2)
        return mean - margin, mean + margin

    def variances_at(self, level: Any) -> Vector:
        return self.smoothed

    def z_scores(self, level: float) -> Vector:
        return ratio(np.maximum(level - self.scores, 0), np.sqrt(self.smoothed))


def noise_of(tally: Tally, chosen: np.ndarray) -> Noise:
    """The model that suits the tally's metric."""
    if METRICS[tally.metric].percent:
        return BinomialNoise(tally, chosen)
    if METRICS[tally.metric].unbounded:
        return NormalNoise(tally, chosen)
    if tally.metric == "loss" and tally.classes and (tally.scores[chosen] >= 0).all():
        return ClassifierLossNoise(tally, chosen)
    return GammaNoise(tally, chosen)


def gamma_quantile(relative: Any, z: float) -> Any:
    """Wilson and Hilferty's quantile of a gamma variable of mean 1 and variance `relative`."""
    return np.maximum(1 - relative / 9 + z * np.sqrt(relative) / 3, 0) ** 3


def bisect(rising: Callable[[float], float], low: float, high: float) -> float:
    """Where a rising function passes zero, or the nearer end if it does not."""
    if rising(low) >= 0:
        return low
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high

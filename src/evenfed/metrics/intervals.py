"""Intervals for the true mean, variance and tenths of the clients at hand.

Noise spreads measured scores, so their variance is too large and their worst tenth too poor. A bootstrap
would add that bias a second time; these intervals take it out.
"""

from dataclasses import dataclass

import numpy as np

from evenfed.metrics.fairness import tenth
from evenfed.metrics.noise import Noise, Z, bisect, gamma_quantile
from evenfed.metrics.scoring import Vector

Interval = tuple[float, float]

SPLIT = 0.5  # the noise that is added to pick a tenth, as if a fifth of each client's rows were set aside


@dataclass(frozen=True)
class Tail:
    """A tenth of the clients."""

    measured: float
    debiased: float  # unbiased for the true mean of the clients that look like the tenth
    shares: Vector  # each client's part in it, summing to 1
    interval: Interval


def metric_intervals(noise: Noise, seed: int) -> tuple[dict[str, Interval], dict[str, Tail]]:
    """The interval of each fairness metric that has one, and the two tenths."""
    mean = noise.mean_limits(noise.scores.mean(), np.full(len(noise.scores), 1 / len(noise.scores)))
    variance = _variance_interval(noise)
    random = np.random.default_rng(seed)  # the same draws for both models, so that their luck cancels
    ends = {"worst10": -noise.sign, "best10": noise.sign}
    tails = {key: _tail(noise, outward, mean, variance, random) for key, outward in ends.items()}
    return {"mean": mean, **{key: end.interval for key, end in tails.items()}, "variance": variance}, tails


def true_variance(noise: Noise) -> float:
    """Unbiased for the variance of true scores, and so sometimes negative."""
    return float(noise.scores.var() - (1 - 1 / len(noise.scores)) * noise.variances.mean())


def noise_share(noise: Noise) -> float | None:
    """The part of the measured variance that sampling alone explains."""
    measured = noise.measured.var()
    return float(np.clip(1 - true_variance(noise) / measured, 0, 1)) if np.ptp(noise.measured) else None


def _variance_interval(noise: Noise) -> Interval:
    """The true variances under which the measured one is no surprise."""
    clients = len(noise.scores)
    if clients == 1:
        return 0.0, 0.0
    estimate, bias = true_variance(noise), noise.variance_bias.mean()
    squares = (noise.scores - noise.scores.mean()) ** 2
    if_alike = noise.variances_at(noise.scores.mean())
    pairs = noise.sizes / np.maximum(noise.sizes - 1, 1)

    def limit(seen: float, variances: Vector, z: float) -> float:
        floor = (1 - 1 / clients) * variances.mean()
        if not floor > 0:
            return max(seen, 0)
        # Noise adds to the measured variance through its square, and through its product with true gaps.
        constant = 2 * (1 - 1 / clients) * (variances**2 * pairs).sum() / clients**2
        in_gaps = (squares * noise.smoothed).sum() / squares.sum() if squares.any() else 0
        linear = 4 * max(variances.mean(), in_gaps) / clients

        def excess(true: float) -> float:
            total = true + floor
            return total * gamma_quantile(min((constant + linear * true) / total**2, 2), z) - seen - floor

        return bisect(excess, 0, 50 * (abs(seen) + floor + linear))

    low = 0.0 if noise.may_be_alike else limit(estimate - bias, if_alike, Z)
    return low, limit(max(estimate + bias, 0), noise.smoothed, -Z)


def _tail(
    noise: Noise, outward: int, mean: Interval, variance: Interval, random: np.random.Generator
) -> Tail:
    """The tenth with the highest scores (`outward` is 1) or the lowest (-1), given the other intervals.

    The measured tenth is too extreme, which bounds the true one from outside. No set of clients is more
    extreme than the true tenth, so an unbiased estimate for any set bounds it from inside.
    """
    clients, count = len(noise.scores), tenth(len(noise.scores))
    outer, inner = (1, 0) if outward > 0 else (0, 1)
    values = outward * noise.scores
    measured = outward * _top_mean(values, count)
    deviations = np.sqrt(np.maximum(noise.variances, noise.smoothed))
    debiased, drawn, shares = _data_fission(values, deviations, count, random)
    # Where membership is in doubt, which clients were picked is a second source of noise.
    unsure = 1 - count * (shares**2).sum()
    debiased_variance = drawn + (1 + 2 * unsure) * (shares * (1 / count - shares) * noise.smoothed).sum()
    debiased = float(np.clip(outward * debiased, noise.scores.min(), noise.scores.max()))

    stretched = values + (outward * noise.client_limits()[outer] - values) / np.sqrt(count)
    furthest = outward * mean[outer] + np.sqrt(variance[1] * (clients - count) / count)  # Cantelli's bound
    far = min(_top_mean(stretched, count), furthest)
    near = outward * mean[inner]
    if variance[0] > 0:
        # The splits are Gaussian and a few rows are not, so they count for less as noise takes over.
        trust = 1 - (noise_share(noise) or 0) ** 2
        near += trust * max(outward * noise.mean_limits(debiased, shares, debiased_variance)[inner] - near, 0)
    low, high = sorted((outward * far, outward * near))
    return Tail(measured, debiased, shares, (low, high))


def _top_mean(values: Vector, count: int) -> float:
    """The mean of the `count` highest values."""
    return float(np.partition(values, -count)[-count:].mean())


def _data_fission(
    values: Vector, deviations: Vector, count: int, random: np.random.Generator
) -> tuple[float, float, Vector]:
    """Pick the highest on one part of the data and score them on the other, over many splits.

    Adding noise to a score, and taking a multiple of the same noise off, gives two independent scores, as
    splitting the rows would. Returns the mean, the variance of that mean, and each client's share in it.
    """
    draws = int(np.clip(400_000 // len(values), 8, 400))
    jitter = random.standard_normal((draws, len(values)), dtype=np.float32) * deviations
    picked = np.argpartition(values + SPLIT * jitter, -count, axis=1)[:, -count:]
    # The jitter has mean zero, so centring each client's takes out most of the luck of the draw.
    centred = (np.take_along_axis(jitter, picked, axis=1) - jitter.mean(axis=0)[picked]) * draws / (draws - 1)
    means = (values[picked] - centred / SPLIT).mean(axis=1)
    shares = np.bincount(picked.ravel(), minlength=len(values)) / picked.size
    return float(means.mean()), float(means.var() / draws), shares

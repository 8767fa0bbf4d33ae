"""How much noise a guarantee needs, for neighbours that differ by adding or removing one row or client.

Gaussian releases compose exactly: one at noise z costs μ² = 1/z², and these add up (Dong, Roth and Su, 2022).
Sampled ones are composed through their privacy loss distribution, rounded towards less privacy.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy  # which loads its parts on first use; a site imports this for every message

from evenfed.exchange import Vector

# The ε that is reported, over the one that is worked out. Other accountants round up, by less than this.
MARGIN = 1.02
_POINTS_A_DEVIATION = 12
_MOST_AMPLIFIED = 100.0  # a larger ε would overflow, and gets no credit for sampling
_DEVIATIONS = 8
_ROUNDING = 1e-13  # of δ: by the Fourier transforms, and for a loss beyond those deviations


def gaussian_delta(epsilon: Vector | float, mu: float) -> Vector:
    """Balle and Wang (2018): δ = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ)."""
    return scipy.special.ndtr(mu / 2 - epsilon / mu) - np.exp(
        epsilon + scipy.special.log_ndtr(-mu / 2 - epsilon / mu)
    )


@cache
def budget(epsilon: float, delta: float) -> float:
    """The μ² that a guarantee allows."""
    return _root(lambda mu: float(gaussian_delta(epsilon / MARGIN, mu)) - delta) ** 2


def epsilon_of(spent: float, delta: float) -> float:
    """Undo `budget`."""
    if not spent or gaussian_delta(0.0, math.sqrt(spent)) <= delta:
        return 0.0
    return MARGIN * _root(lambda epsilon: delta - float(gaussian_delta(epsilon, math.sqrt(spent))))


def sampled_noise(
    epsilon: float, delta: float, rate: float, rounds: int, others: float, before: float
) -> float:
    """The noise of `rounds` releases on Poisson samples, beside unsampled ones of μ² = `others`.

    The `rate` may follow from one more release, of μ² = `before`. So for each loss that this may have had,
    the rest must keep within a δ that is the same for every rate. Those δ average to `delta`.
    """
    whole, spread = budget(epsilon * math.sqrt(MARGIN), delta), math.sqrt(before)
    steps = np.arange(0, _DEVIATIONS + 0.01, 0.05)
    # ε, after a loss of at most so many deviations. That one bound fits all rates is half of the margin.
    left = epsilon / math.sqrt(MARGIN) - before / 2 - spread * steps
    allowed = gaussian_delta(left, math.sqrt(whole - before))
    allowed *= (delta - _ROUNDING) / (np.diff(scipy.special.ndtr(steps), prepend=0) @ allowed)

    def unsampled_slack(noise: float) -> float:
        return float((allowed - gaussian_delta(left, math.sqrt(others + rounds / noise**2))).min())

    unsampled = _root(unsampled_slack, math.sqrt(rounds / whole))
    if rate == 1 or epsilon > _MOST_AMPLIFIED:
        return unsampled
    step = math.sqrt(whole / rounds) / _POINTS_A_DEVIATION
    reach = math.ceil((2 * epsilon + 12 * math.sqrt(whole)) / step)
    losses = np.arange(-reach, reach + 1, dtype=np.float64) * step
    # The unsampled releases are added exactly, for each loss of the sampled ones.
    deltas = gaussian_delta(left[:, None] - losses, math.sqrt(others))

    def slack(noise: float) -> float:
        both = (_composed(*one, rounds) for one in _sampled_losses(losses, rate, noise))
        return min(float((allowed - deltas @ masses - infinite).min()) for masses, infinite in both)

    return min(_root(slack, unsampled, 1e-5) * (1 + 1e-4), unsampled)


def _root(rising: Callable[[float], float], start: float = 1.0, tolerance: float = 1e-13) -> float:
    low = high = start
    while rising(low) > 0:
        low, high = low / 2, low
    while rising(high) < 0:
        low, high = high, high * 2
    if rising(low) == 0:
        return low
    return float(scipy.optimize.brentq(rising, low, high, xtol=1e-300, rtol=tolerance))  # which refuses NaN


def _sampled_losses(losses: Vector, rate: float, noise: float) -> list[tuple[Vector, float]]:
    """The loss of one release on a symmetric grid, with its chance of lying beyond: removing, then adding."""
    with np.errstate(divide="ignore"):  # the output at which the loss is each of these
        outputs = 0.5 + noise**2 * np.log(np.maximum(np.expm1(losses) + rate, 0) / rate)
    edges = np.concatenate([[-np.inf], outputs, [np.inf]])
    without = _masses(edges / noise)
    with_it = (1 - rate) * without + rate * _masses((edges - 1) / noise)
    return [_on_grid(losses, with_it, without), _on_grid(losses, without[::-1], with_it[::-1])]


def _masses(edges: Vector) -> Vector:
    """Of a standard normal, from whichever tail keeps the digits."""
    return np.where(edges[:-1] > 0, -np.diff(scipy.special.ndtr(-edges)), np.diff(scipy.special.ndtr(edges)))


def _on_grid(losses: Vector, one: Vector, other: Vector) -> tuple[Vector, float]:
    """Each interval's mass goes to its ends so that both laws keep theirs (Doroshenko et al., 2022)."""
    inner = one[1:-1]
    upper = (inner - np.exp(losses[:-1]) * other[1:-1]) / -np.expm1(losses[0] - losses[1])
    upper = upper.clip(0, inner)
    return np.append(inner - upper, 0) + np.append(one[0], upper), float(one[-1])


def _composed(masses: Vector, infinite: float, times: int) -> tuple[Vector, float]:
    """By squaring. A loss above the grid counts as infinite, and one below it as its lowest."""
    if times == 1:
        return masses, infinite
    reach, size = len(masses) // 2, 1 << (2 * len(masses)).bit_length()
    found = half = _composed(masses, infinite, times // 2)
    for factor, beyond in [half, *[(masses, infinite)] * (times % 2)]:
        whole = np.fft.irfft(np.fft.rfft(found[0], size) * np.fft.rfft(factor, size))[: 4 * reach + 1]
        kept = whole[reach : 3 * reach + 1].copy()
        kept[0] += whole[:reach].sum()
        found = kept, found[1] + beyond + max(whole[3 * reach + 1 :].sum(), 0)
    return found

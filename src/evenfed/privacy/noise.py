"""Clipping, noise and sampling. All randomness here is the operating system's, and none follows a seed."""

import math
import os

import numpy as np
import scipy  # which loads its parts on first use; a site imports this for every message

from evenfed.exchange import Indexes, Vector

GRID = 2.0**-20  # which a secure sum holds exactly


def clipped(vectors: Vector) -> Vector:
    """Each row at a length of at most 1. One that is not finite counts for nothing."""
    with np.errstate(all="ignore"):
        lengths = np.sqrt(np.vecdot(vectors, vectors))[:, None]
        return np.where(np.isfinite(lengths), vectors / np.maximum(lengths, 1), 0.0)


def noised(sums: Vector, noise: float) -> Vector:
    """Sums of clipped vectors along the last axis, with Gaussian noise of that deviation.

    Both are rounded to a grid, since the last bits of a float can show what noise was added to (Mironov,
    2012). Rounding lets one vector move a sum a little further than 1, and the noise grows to match.
    """
    deviation = noise * (1 + math.sqrt(sums.shape[-1]) * GRID)
    return (np.rint(sums / GRID) + np.rint(deviation / GRID * _normal(sums.shape))) * GRID


def poisson_sample(clients: int, rate: float) -> Indexes:
    """Each by itself, with chance `rate`, as the accountant assumes."""
    return np.flatnonzero((_words(clients) >> np.uint64(11)) < math.floor(rate * 2**53))


def _normal(shape: tuple[int, ...]) -> Vector:
    """From 128 bits each, so that the tails have no gaps up to ten deviations."""
    coarse, fine = _words(2 * math.prod(shape)).reshape(2, *shape)
    sizes = -scipy.special.ndtri((coarse + ((fine >> np.uint64(1)) + 0.5) * 2.0**-63) * 2.0**-65)
    return np.where(fine & np.uint64(1), sizes, -sizes)


def _words(count: int) -> np.ndarray:
    return np.frombuffer(os.urandom(8 * count), np.uint64)

"""Problems over weights that add up to 1."""

from collections.abc import Callable

import numpy as np
import scipy  # which loads its parts on first use

from evenfed.exchange import Vector

_RIDGE = 1e-8  # makes the minimum unique, whatever the order of clients
_GAP = 1e-12
_MOST_STEPS = 60
_MOST_GUESSES = 12
_ZERO_SQUARE = 1e-10  # of a mixture of unit vectors


def project(point: Vector) -> Vector:
    """The nearest point of the simplex.

    >>> project(np.array([2.0, 0.8]))
    array([1., 0.])
    """
    point = point - point.max()  # keeps the sums exact beside a huge entry
    shifts = (np.cumsum(np.sort(point)[::-1]) - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - shifts.max(), 0.0)


def minimise(factor: Vector, linear: Vector, low: float = 0.0, high: float = 1.0) -> Vector:
    """The z that minimises ½ ‖factorᵀ z‖² + linear · z, with Σ z = 1 and low ≤ z ≤ high.

    Equal weights must be within the bounds.
    """
    count, rank = factor.shape
    if min(1 / count - low, high - 1 / count) < 1e-9 / count:
        return np.full(count, 1 / count)
    if count <= rank:
        guess = _by_active_set(factor @ factor.T + _RIDGE * np.eye(count), linear, low, high)
        if guess is not None:
            return guess
    return _by_interior_point(factor, linear, low, high)


def shortest_mixture(cosines: Vector) -> Vector:
    """The weights of the shortest vector in the convex hull of unit vectors; zeros if it holds the origin.

    It is Lawson and Hanson's least distance problem. The ridge of `minimise` would turn a short vector.

    >>> shortest_mixture(np.eye(2)), shortest_mixture(np.array([[1.0, -1.0], [-1.0, 1.0]]))
    (array([0.5, 0.5]), array([0., 0.]))
    """
    count = len(cosines)
    triangle, order, rank, _ = scipy.linalg.lapack.dpstrf(cosines, tol=_GAP)
    system = np.ones((rank + 1, count))
    system[:rank, order - 1] = np.triu(triangle[:rank])
    z = scipy.optimize.nnls(system, np.eye(rank + 1)[-1], maxiter=100 * count)[0]
    return z / z.sum() if z @ cosines @ z > _ZERO_SQUARE else np.zeros(count)


def _by_active_set(hessian: Vector, linear: Vector, low: float, high: float) -> Vector | None:
    """Guess which weights are at a bound, solve for the others, and repeat. Quick, but it may not settle."""
    count = len(linear)
    sides = np.zeros(count)  # -1 at the low bound, 1 at the high one
    system = np.block([[hessian, np.ones((count, 1))], [np.ones(count), 0]])
    for _ in range(_MOST_GUESSES):
        free = np.flatnonzero(np.append(sides, 0) == 0)
        if len(free) == 1:
            break
        z = np.append(np.where(sides, np.where(sides < 0, low, high), 0.0), 0.0)  # and the sum's multiplier
        z[free] = np.linalg.solve(system[free][:, free], (np.append(-linear, 1) - system @ z)[free])
        gradient, z = system[:-1] @ z + linear, z[:-1]
        wanted = np.where(sides, sides * (sides * gradient <= 0), 1.0 * (z > high) - (z < low))
        if np.array_equal(wanted, sides):
            return z
        sides = wanted
    return None


def _by_interior_point(factor: Vector, linear: Vector, low: float, high: float) -> Vector:
    """A primal-dual method from equal weights."""
    count = len(linear)
    z = np.full(count, 1 / count)
    solve, sides = _solver(factor), np.ones((count, 2))
    signs = np.array([[1.0], [-1.0]])
    slack = signs * (z - np.array([[low], [high]]))
    duals, length = 1 / (count * slack), 1.0
    for _ in range(_MOST_STEPS):
        gap = np.vdot(slack, duals) / (2 * count)
        if gap < _GAP / count:
            break
        wanted = gap * (0.02 if length > 0.9 else 0.2) / slack  # a cut-off step calls for more centring
        ratios = duals / slack
        sides[:, 0] = wanted[0] - wanted[1] - factor @ (z @ factor) - _RIDGE * z - linear
        free, shift = solve(ratios[0] + ratios[1] + _RIDGE, sides).T
        move = free - shift * (free.sum() / shift.sum())
        slack_move = signs * move
        dual_move = wanted - duals - ratios * slack_move
        length = 1 / max(1.0, -min((slack_move / slack).min(), (dual_move / duals).min()) / 0.995)
        z, slack, duals = z + length * move, slack + length * slack_move, duals + length * dual_move
    return z


def _solver(factor: Vector) -> Callable[[Vector, Vector], np.ndarray]:
    """Solves (factor factorᵀ + diagonal) x = sides, in the smaller of the factor's two dimensions."""
    count, rank = factor.shape
    if count <= rank:
        gram = factor @ factor.T
        return lambda diagonal, sides: np.linalg.solve(gram + np.diag(diagonal), sides)

    def by_woodbury(diagonal: Vector, sides: Vector) -> Vector:
        scaled = factor / diagonal[:, None]
        inner = np.linalg.solve(np.eye(rank) + factor.T @ scaled, scaled.T @ sides)
        return sides / diagonal[:, None] - scaled @ inner

    return by_woodbury

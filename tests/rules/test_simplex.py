import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from evenfed.rules.simplex import minimise, project


@pytest.mark.parametrize(
    ("point", "nearest"), [((2, 0.8), (1, 0)), ((0.2, 0.2), (0.5, 0.5)), ((1e17, 0, 1e17), (0.5, 0, 0.5))]
)
def test_projection_of_known_points(point, nearest):
    assert_allclose(project(np.array(point, dtype=float)), nearest)


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=12))
def test_no_corner_of_the_simplex_is_downhill_from_the_projection(point):
    nearest = project(np.array(point))
    assert nearest.min() >= 0
    assert nearest.sum() == pytest.approx(1)
    assert ((np.eye(len(point)) - nearest) @ (point - nearest)).max() <= 1e-9


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("count", "rank"), [(2, 5), (8, 8), (12, 30), (12, 3)])
@pytest.mark.parametrize("epsilon", [0.02, 1])
def test_minimise_is_as_low_as_scipy_gets(seed, count, rank, epsilon):
    random = np.random.default_rng(seed)
    factor, linear = random.normal(0.5, 1, (count, rank)), random.normal(size=count) * (seed % 3) ** 4
    low, high = max(1 / count - epsilon, 0), min(1 / count + epsilon, 1)

    def value(z):
        return np.sum((z @ factor) ** 2) / 2 + linear @ z

    total = optimize.LinearConstraint(np.ones(count), 1, 1)
    theirs = optimize.minimize(
        value, np.full(count, 1 / count), bounds=[(low, high)] * count, constraints=total, tol=1e-12
    )
    ours = minimise(factor, linear, low, high)
    assert ours.sum() == pytest.approx(1)
    assert low - 1e-9 <= ours.min() <= ours.max() <= high + 1e-9
    assert value(ours) == pytest.approx(theirs.fun, abs=1e-5)

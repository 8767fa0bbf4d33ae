import numpy as np
import pytest

from evenfed.learners.lbfgs import Objective
from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import tally
from evenfed.search.choice import EVEN, Candidate, affordable, choose, choose_personal, gain


def candidate(losses, against=None, **personal):
    """From a loss for each client and row."""
    flat, bounds = np.ravel(losses), np.arange(len(losses) + 1) * np.shape(losses)[1]
    said, other = (
        Predictions(flat, losses=np.ravel(one)) for one in (losses, losses if against is None else against)
    )
    return Candidate(
        Objective(), np.zeros(1), tally("loss", flat, said, bounds, classes=0, against=other), **personal
    )


def test_without_noise_the_figure_is_the_eighth_power_mean():
    assert candidate([[1.0, 1.0], [2.0, 2.0]]).criterion() == pytest.approx((257 / 2) ** (1 / 8))


def test_a_spread_that_is_all_noise_leaves_the_plain_mean():
    noisy = candidate([[0.0, 2.0], [0.0, 2.4], [2.2, 0.0]])
    assert not noisy.uneven
    assert noisy.criterion() == pytest.approx(1.1)


def test_alike_clients_seldom_count_as_uneven():
    random = np.random.default_rng(0)
    assert np.mean([candidate(random.exponential(size=(30, 8))).uneven for _ in range(400)]) < 0.08


@pytest.mark.parametrize("power", [EVEN, 8])
def test_the_standard_error_is_that_of_repeated_samples(power):
    random, levels, found = np.random.default_rng(0), np.linspace(1, 4, 12)[:, None], []
    for _ in range(300):
        before = levels + random.normal(0, 0.3, (12, 20))
        after = before + random.normal(0, 0.2, (12, 20))
        found.append(gain(candidate(after, before), candidate(before), power))
    gains, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(gains.std(), rel=0.15)


def test_the_worst_are_served_only_within_max_drop():
    plain = np.repeat([[1.0], [1.0], [1.0], [3.0]], 50, axis=1)
    mild, bold = (
        candidate(plain + np.array([[up], [up], [up], [down]]), plain)
        for up, down in ((0.1, -0.3), (0.7, -1))
    )
    simpler = candidate(plain)
    assert not affordable(bold, simpler, 1) and affordable(bold, simpler, 20)
    assert choose(simpler, [mild, bold], 1) is mild
    assert choose(simpler, [mild, bold], 20) is bold


def test_personal_models_may_not_help_the_mean_at_the_cost_of_the_worst():
    plain = np.repeat([[1.0], [1.0], [1.0], [3.0]], 50, axis=1)
    shared = candidate(plain)
    selfish = candidate(plain + np.array([[-0.9], [-0.9], [-0.9], [0.5]]), plain, strength=1.0, anchor=1.0)
    kind = candidate(plain - 0.2, plain, strength=10.0, anchor=1.0)
    assert choose_personal(shared, [selfish], shared, 1) is shared
    assert choose_personal(shared, [selfish, kind], shared, 1) is kind

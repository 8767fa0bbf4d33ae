import numpy as np
import pytest
from hypothesis import given, strategies as st

from evenfed.contribution.choice import duration
from evenfed.contribution.hill_climbing import hill_climb
from evenfed.contribution.ledger import findings, payouts, pearson, shares


def test_a_share_is_a_part_of_the_positive_values():
    assert shares(np.array([3.0, -2.0, 1.0, 0.0])).tolist() == [0.75, 0, 0.25, 0]
    assert shares(np.array([-1.0, 0.0])).tolist() == [0, 0]


def test_spare_cents_go_to_the_largest_remainders():
    assert payouts(np.full(3, 1 / 3), 100) == [33.34, 33.33, 33.33]
    assert payouts(np.array([0.0, 0.124, 0.438, 0.438]), 1) == [0, 0.12, 0.44, 0.44]


def test_without_shares_the_budget_is_split_evenly():
    assert payouts(np.zeros(4), 10) == [2.5] * 4


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=40), st.integers(0, 10**15))
def test_payouts_are_whole_cents_that_add_up_and_follow_the_shares(values, cents):
    parts = shares(np.array(values))
    paid = np.array([int(f"{amount:.2f}".replace(".", "")) for amount in payouts(parts, cents / 100)])
    assert paid.sum() == cents
    assert paid.min() >= 0
    if parts.any():
        assert np.abs(paid - parts * cents).max() < 1.5
        assert not paid[parts == 0].any()


def test_a_finding_needs_the_whole_interval_on_its_side():
    values, margins = np.array([1, -1, 0.001, 0, 1, -1]), np.array([0.5, 0.5, 0, 0, 2, 2])
    assert findings(values, margins, 0.01) == ["adds", "harms", "nothing", "nothing", "unclear", "unclear"]


def test_a_correlation_needs_three_clients_that_differ():
    rising = np.array([1.0, 2.0, 3.0])
    assert pearson(rising, np.array([1.0, 3.0, 2.0])) == pytest.approx(0.5)
    assert pearson(rising, np.ones(3)) is None
    assert pearson(rising[:2], rising[:2]) is None


@pytest.mark.parametrize(
    ("exponent", "words"),
    [(1, "about 10 seconds"), (3, "about 17 minutes"), (6, "about 12 days"), (3000, "about 10^2993 years")],
)
def test_a_duration_reads_in_the_unit_that_suits_it(exponent, words):
    assert duration(exponent) == words


@pytest.mark.parametrize("peak", [1, 3, 5])
@pytest.mark.parametrize("height", [10, -10])
def test_a_climb_finds_the_peak_on_either_side(peak, height):
    assert hill_climb((1, 2, 3, 4, 5), 3, lambda setting: height - abs(setting - peak)) == peak

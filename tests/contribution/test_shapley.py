from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, strategies as st

from evenfed.contribution.by_rounds import margins
from evenfed.contribution.shapley import balanced_orders, enumerated, sampled


def random_game(players, seed):
    table = np.random.default_rng(seed).normal(size=2**players)
    return lambda members: table[members @ (1 << np.arange(players))]


def saturating(members):
    """Nearly all of the value comes with the first few players, yet the last one always takes some away."""
    return 1 - 0.3 ** members.sum(axis=1) - 0.02 * members[:, -1] + 0.02 * members[:, 0]


def test_the_glove_game_has_its_textbook_values():
    def pairs(members):
        return (members[:, 2] & members[:, :2].any(axis=1)).astype(float)

    assert enumerated(pairs, 3) == pytest.approx([1 / 6, 1 / 6, 2 / 3])


@given(st.integers(2, 5), st.integers(0, 99))
def test_enumeration_is_the_mean_over_every_order(players, seed):
    game, gains = random_game(players, seed), []
    for order in permutations(range(players)):
        places = np.argsort(order)
        reached = game(places <= np.arange(players)[:, None])
        gains.append(np.diff(reached, prepend=0)[places])
    assert enumerated(game, players) == pytest.approx(np.mean(gains, axis=0))


@given(st.integers(2, 9), st.integers(2, 12), st.sampled_from([0, 0.5, 100]), st.integers(0, 99))
def test_sampled_values_add_up_however_orders_are_cut(players, orders, tolerance, seed):
    game = random_game(players, seed)
    values, _ = sampled(game, players, orders, tolerance, np.random.default_rng(seed))
    assert values.sum() == pytest.approx(game(np.ones((1, players), bool))[0])


def test_in_a_turn_of_orders_everyone_has_every_place_once():
    orders = balanced_orders(5, 12, np.random.default_rng(0))
    assert orders.shape == (12, 5)
    for square in (orders[:5], orders[5:10], orders.T):
        assert (np.sort(square, axis=0) == np.arange(5)[:, None]).all()


@pytest.mark.parametrize("orders", [3, 10])
def test_cutting_orders_short_saves_work_and_adds_no_bias(orders):
    asked = []

    def counted(members):
        asked.append(len(members))
        return saturating(members)

    def mean_values(tolerance):
        asked.clear()
        draws = [sampled(counted, 10, orders, tolerance, np.random.default_rng(s))[0] for s in range(400)]
        return np.mean(draws, axis=0), np.std(draws, axis=0) / 20, sum(asked)

    (values, errors, work), (*_, full_work) = mean_values(0.03), mean_values(0.0)
    assert np.all(np.abs(values - enumerated(saturating, 10)) < 3.5 * errors)
    assert errors.max() < 0.004  # an even split of the rest would be off by about 0.014 at both ends
    assert work < 0.7 * full_work


def test_intervals_hold_the_true_values_about_95_times_in_100():
    held = []
    for seed in range(60):
        game = random_game(7, seed)
        values, variances = sampled(game, 7, 14, 0.001, np.random.default_rng(seed))
        held += list(np.abs(values - enumerated(game, 7)) <= margins(variances[None], 14))
    assert 0.92 <= np.mean(held) <= 0.99


def test_a_margin_is_students_for_one_round_and_zero_without_variance():
    assert margins(np.array([[4.0, 0.0]]), orders=5) == pytest.approx([2 * 2.7764, 0], abs=1e-3)

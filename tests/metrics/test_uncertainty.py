import numpy as np
import pytest
from scipy import stats

from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import tally
from evenfed.metrics.uncertainty import assess, assess_change, discoveries
from tests.metrics.simulation import INTERVALS, simulate


def scored(right, rows, against=None):
    """Clients of `rows` rows each, of which the first `right` are right."""

    def said(counts):
        return Predictions(1 * (np.arange(rows) >= np.c_[counts]).ravel())

    truth, bounds = np.zeros(rows * len(right), int), rows * np.arange(len(right) + 1)
    return tally(
        "accuracy", truth, said(right), bounds, classes=2, against=against and said(against), detail=True
    )


@pytest.mark.parametrize(
    ("metric", "shape", "clients", "rows"),
    [
        ("accuracy", "spread", 30, 5),
        ("accuracy", "few behind", 20, (5, 500)),
        pytest.param("balanced-accuracy", "spread", 10, 13, marks=pytest.mark.long),
        ("accuracy", "near perfect", 4, 5),  # the two models often give every row the same label
        ("auc", "spread", 4, (5, 500)),
        ("rmse", "spread", 20, 5),
        pytest.param("mae", "few behind", 4, (5, 500), marks=pytest.mark.long),
        pytest.param("loss", "spread", 10, 13, marks=pytest.mark.long),
    ],
)
def test_intervals_hold_the_true_values_nine_times_in_ten(metric, shape, clients, rows):
    held, _ = simulate(metric, shape, clients, rows, runs=300)
    assert {key: held[key] for key in INTERVALS if held[key] < 0.9} == {}


@pytest.mark.parametrize("metric", ["accuracy", "rmse"])
def test_alike_clients_are_called_noise_and_seldom_named(metric):
    held, _ = simulate(metric, "alike", 20, (5, 500), runs=100)
    assert held["called noise"] >= 0.9
    assert held["named behind"] <= 0.1 and held["named harmed"] <= 0.1


def test_with_many_rows_intervals_are_narrow_and_those_behind_are_named():
    held, widths = simulate("accuracy", "few behind", 20, 500, runs=20)
    assert held["named behind"] == 1 and held["called noise"] == 0
    assert widths["mean"] < 2 and widths["worst10"] < 8 and widths["Δ mean"] < 1.6


def test_a_clients_interval_is_agresti_and_coulls():
    found, centre = assess(scored([15], 20), 0), 17 / 24
    reach = 1.96 * np.sqrt(centre * (1 - centre) / 24)
    assert (found.low[0], found.high[0]) == pytest.approx((100 * (centre - reach), 100 * (centre + reach)))


def test_the_noise_share_is_sampling_variance_over_measured_variance():
    # Each score's sampling variance is 40 · 60 / 99, of which half shows in two clients' variance of 100.
    assert assess(scored([40, 60], 100), 0).noise_share == pytest.approx(2400 / 99 / 2 / 100)


def test_pairing_finds_a_change_that_the_two_intervals_hide():
    after, before = scored([70] * 2, 100, against=[80, 70]), scored([80, 70], 100)
    assert assess(after, 0).high[0] > assess(before, 0).low[0]
    change = assess_change(after, before, 0)
    assert change.high[0] < 0 and change.worse.tolist() == [True, False]


def test_five_rows_name_nobody_and_unchanged_clients_do_not_hide_a_loss():
    def worse(first):
        return assess_change(scored([first, *[9] * 999], 10, [9] * 1000), scored([9] * 1000, 10), 0).worse

    assert not worse(4).any()
    assert np.flatnonzero(worse(2)).tolist() == [0]


def test_discoveries_are_benjamini_and_hochbergs():
    deviations = np.random.default_rng(0).normal(np.repeat([0, 3], 100))
    expected = stats.false_discovery_control(stats.norm.sf(deviations)) <= 0.025
    assert expected.any() and discoveries(deviations).tolist() == expected.tolist()


def test_intervals_follow_from_the_seed():
    clients = scored(list(range(40, 100, 2)), 100)
    assert assess(clients, 1).intervals == assess(clients, 1).intervals != assess(clients, 2).intervals

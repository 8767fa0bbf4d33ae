from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from evenfed.metrics.chance import Chance
from evenfed.metrics.changes import Change
from evenfed.metrics.noise import noise_of
from evenfed.metrics.uncertainty import assess, assess_change
from tests.metrics.shuffles import METRICS, change_rates, gap_rates, scored

ROWS = 5000


def classified(random, rates, missed, margin=6):
    """Sure and right, but for a share of each class that looks like the first."""
    truth = random.choice(len(rates), ROWS, p=rates)
    looks = np.where(random.random(ROWS) < np.array(missed)[truth], 0, truth)
    return truth, softmax(margin * np.eye(len(rates))[looks] + random.normal(size=(ROWS, len(rates))), axis=1)


POOLS = {
    "few events": lambda random: classified(random, [0.9, 0.1], [0, 0.15]),
    "few mistakes": lambda random: classified(random, [0.5, 0.5], [0, 0.01]),
    "a rare, hard class": lambda random: classified(random, [0.48, 0.48, 0.04], [0, 0, 0.9]),
    "heavy tails": lambda random: (np.zeros(ROWS), random.standard_t(2, ROWS)),
}


@pytest.mark.parametrize(
    ("pool", "metric", "clients", "sizes"),
    [
        ("few events", "auc", 50, 20),
        ("few events", "auc", 4, 100),
        ("few events", "balanced-accuracy", 30, (3, 200)),
        ("few mistakes", "loss", 50, 20),
        ("a rare, hard class", "balanced-accuracy", 30, (5, 300)),
        ("heavy tails", "rmse", 50, 20),
    ],
)
def test_shuffled_clients_are_seldom_named_or_called_different(pool, metric, clients, sizes):
    random = np.random.default_rng(0)
    assert gap_rates(metric, *POOLS[pool](random), clients, sizes, 100, random)["real"] <= 0.05


@pytest.mark.parametrize("metric", METRICS)
def test_a_planted_gap_is_found(metric):
    random = np.random.default_rng(0)
    errors = np.zeros(ROWS), random.standard_t(4, ROWS)
    pool = errors if metric in ("rmse", "mae") else POOLS["few events"](random)
    assert gap_rates(metric, *pool, 5, 1000, 20, random, planted=True)["named"] >= 0.8


def test_a_client_that_lacks_the_rare_costly_rows_is_not_better_off():
    random = np.random.default_rng(0)
    old = np.ones(ROWS) + random.random(ROWS)
    new = old - 0.3 + 10 * (np.arange(ROWS) < 0.03 * ROWS)
    assert change_rates("mae", np.zeros(ROWS), (new, old), 20, 30, 40, random)["better off"] <= 0.05


def test_a_client_is_behind_if_it_alone_holds_the_hard_classes():
    truth = np.repeat(np.arange(8), 50)
    said = np.where((truth < 2) & (np.arange(400) % 2 == 0), 7, truth)
    found = assess(scored("balanced-accuracy", truth, np.eye(8)[said], np.arange(0, 401, 100)), 0)
    assert found.worse.tolist() == [True, False, False, False]


@pytest.mark.parametrize("wrong", [2, 3, 5])
def test_the_chance_of_a_count_is_near_the_hypergeometric(wrong):
    said = np.zeros(2000, int)
    said[:wrong] = said[20 : 20 * (41 - wrong) : 20] = 1
    clients = scored("accuracy", 0 * said, np.eye(2)[said], np.arange(0, 2001, 20))
    exact = stats.norm.isf(stats.hypergeom.sf(wrong - 1, 2000, 40, 20))
    assert Chance(clients, np.ones(100, bool)).behind()[0] == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize("metric", METRICS)
def test_equal_models_differ_by_exactly_nothing(metric):
    truth, outputs = POOLS["heavy tails" if metric in ("rmse", "mae") else "few events"](
        np.random.default_rng(0)
    )
    bounds = [0, 1, 30, 100, ROWS]
    after, before = (
        scored(metric, truth, outputs, bounds, outputs.copy()),
        scored(metric, truth, outputs, bounds),
    )
    change, chosen = assess_change(after, before, 0), np.isfinite(after.scores)
    assert change.intervals == dict.fromkeys(["mean", "worst10", "best10", "variance"], (0, 0))
    assert not (change.low[chosen].any() or change.high[chosen].any() or change.worse.any())
    turned = Change(noise_of(before, chosen), noise_of(after, chosen), after.detail.paired[chosen])
    assert turned.mean_interval() == (0, 0)


def test_equal_labels_or_scores_on_a_few_rows_do_not_make_two_models_one():
    truth, one, other = np.zeros(10, int), np.tile([0.9, 0.1], (10, 1)), np.tile([0.6, 0.4], (10, 1))

    def interval():
        after = scored("accuracy", truth, one, [0, 5, 10], other)
        return assess_change(after, scored("accuracy", truth, other, [0, 5, 10]), 0).intervals["mean"]

    low, high = interval()
    assert low < -5 and high > 5
    one[0], other[1] = (0.1, 0.9), (0.4, 0.6)  # the scores stay equal
    low, high = interval()
    assert low < -5 and high > 5


def test_a_stored_tally_without_strata_is_still_assessed():
    said = 1 * (np.arange(400) < 40)
    clients = scored("accuracy", 0 * said, np.eye(2)[said], np.arange(0, 401, 100))
    older = replace(clients, detail=replace(clients.detail, strata=None))
    assert assess(older, 0).worse.tolist() == [True, False, False, False]

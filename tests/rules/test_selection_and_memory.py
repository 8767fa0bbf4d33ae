"""What the table's one full round cannot show: rules under sampling, and over several rounds."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evenfed.errors import InputError
from tests.rules.table import LOSSES, mixture, reports_of, started, steps_of


def test_drfl_draws_twice_the_count_and_keeps_the_highest_losses():
    assert started("drfl", {}, per_round=2)[0].draws(2) == 4
    assert_allclose(steps_of("drfl", {}, [reports_of()], per_round=2)[0], mixture(0, 0.3 * 2, 0.2 * 4))


def test_superquantile_shares_the_boundary_among_tied_clients():
    step = steps_of("superquantile", {"theta": 0.6}, [reports_of(losses=(1, 1, 4))])[0]
    assert_allclose(step, mixture(0.25, 0.15, 0.2))


def test_afl_gives_a_client_far_ahead_no_weight():
    step = steps_of("afl", {"gamma": 1}, [reports_of(losses=(1, 3.5, 4))] * 2)[1]
    assert_allclose(step, mixture(0, 0.25, 0.75))


def test_fedmgda_decays_its_step_on_a_cosine():
    lengths = np.linalg.norm(steps_of("fedmgda", {}, [reports_of()] * 10), axis=1)
    assert_allclose(lengths / lengths[0], (1 + np.cos(np.pi * np.arange(10) / 10)) / 2)


def test_fedmgda_without_bounds_harms_no_client():
    updates = np.random.default_rng(0).normal(size=(3, 5))
    assert (updates @ steps_of("fedmgda", {"epsilon": 1}, [reports_of(updates=updates)])[0] > 0).all()


def sampled_rounds(count):
    random, ones = np.random.default_rng(0), np.ones(count)
    return [
        reports_of(random.permutation(12)[:count], *random.random((2, count)), updates, ones, count / 12)
        for updates in random.normal(size=(10, count, 8)) * random.exponential(size=(10, 1, 1))
    ]


def plain_fedopt(rounds, yogi, s=0.01, beta1=0.9, beta2=0.99, tau=1e-3):
    m = v = np.zeros(8)
    for reports in rounds:
        delta = np.average(reports.updates, axis=0, weights=reports.weights)
        m = beta1 * m + (1 - beta1) * delta
        v = v + (1 - beta2) * (np.where(v > delta**2, -(delta**2), delta**2) if yogi else delta**2 - v)
        yield s * m / (np.sqrt(v) + tau)


@pytest.mark.parametrize("name", ["fedadam", "fedyogi"])
@pytest.mark.parametrize("settings", [{}, {"s": 0.3, "beta1": 0.5, "beta2": 0.6, "tau": 0}], ids=str)
def test_server_optimisers_match_a_plain_loop_under_sampling(name, settings):
    rounds = sampled_rounds(5)
    steps = steps_of(name, settings, rounds, np.full(12, 1 / 12), 5)
    assert_allclose(steps, list(plain_fedopt(rounds, name == "fedyogi", **settings)), atol=1e-12)


@pytest.mark.parametrize("count", [2, 5, 6])
def test_the_median_is_numpys_whatever_the_weights(count):
    rounds = sampled_rounds(count)
    steps = steps_of("median", {}, rounds, np.full(12, 1 / 12), count)
    assert_allclose(steps, [np.median(reports.updates, axis=0) for reports in rounds])


def plain_fedfv(rounds, alpha, tau):
    last_seen = {}
    for now, reports in enumerate(rounds):
        order, vectors = list(np.argsort(reports.losses)), list(reports.updates)
        for k in order[: len(order) - math.ceil(alpha * len(order))]:
            for other in (reports.updates[j] for j in order if j != k):
                vectors[k] = vectors[k] - min(vectors[k] @ other, 0) / (other @ other) * other
        step = np.mean(vectors, axis=0)
        last_seen |= {k: (now, update) for k, update in zip(reports.clients, reports.updates, strict=True)}
        for then in range(now - tau, now):
            against = sum(old for when, old in last_seen.values() if when == then and old @ step < 0)
            if np.any(against):
                step = step - min(step @ against, 0) / (against @ against) * against
        yield step / np.linalg.norm(step) * np.linalg.norm(reports.updates.mean(axis=0))


@pytest.mark.parametrize(("alpha", "tau"), [(0, 0), (0.1, 1), (0.5, 3)])
def test_fedfv_matches_a_plain_loop_under_sampling(alpha, tau):
    rounds = sampled_rounds(5)
    steps = steps_of("fedfv", {"alpha": alpha, "tau": tau}, rounds, np.full(12, 1 / 12), 5)
    assert_allclose(steps, list(plain_fedfv(rounds, alpha, tau)), atol=1e-10)


def test_fedfv_refuses_more_pairs_than_memory_holds():
    with pytest.raises(InputError, match="--clients-per-round to 5,000 or fewer"):
        started("fedfv", {}, np.full(6000, 1 / 6000))


def test_aaggff_under_sampling_follows_the_published_totals():
    cohorts, totals, wanted = [(0, 1, 2), (1, 3, 5), (0, 3, 4)], np.zeros(6), []
    responses = 0.5 * (1 - np.exp(-np.array(LOSSES) / np.mean(LOSSES)))
    for t, cohort in enumerate(map(list, cohorts), 1):
        estimates = np.full(6, responses.mean())
        estimates[cohort] += (responses - responses.mean()) / 0.5
        totals += estimates / (1 + responses.mean())
        wanted.append(mixture(*np.exp(math.sqrt(math.log(6)) * totals[cohort] / (2.5 * math.sqrt(t + 1)))))
    rounds = [reports_of(cohort, chance=0.5) for cohort in cohorts]
    assert_allclose(steps_of("aaggff", {}, rounds, np.full(6, 1 / 6), 3), wanted)

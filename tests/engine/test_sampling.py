import numpy as np
import pytest
from hypothesis import given, strategies as st

from evenfed.engine.sampling import Sampler, client_weights, inclusion_chances


def test_a_giant_is_certain_and_the_rest_share_what_is_left():
    chances = inclusion_chances(client_weights(np.array([900, 60, 30, 10, 0]), "size"), 2)
    np.testing.assert_allclose(chances, [1, 0.6, 0.3, 0.1, 0])


@given(
    st.lists(st.integers(0, 10**6), min_size=1, max_size=40).filter(any),
    st.integers(1, 40),
    st.integers(0, 9999),
)
def test_a_round_has_exactly_its_count_of_distinct_clients_with_rows(sizes, count, round_):
    sizes = np.array(sizes)
    count = min(count, np.count_nonzero(sizes))
    sampler = Sampler(client_weights(sizes, "size"), count, seed=1)
    cohort = sampler.cohort(round_)
    assert len(set(cohort.tolist())) == len(cohort) == count
    assert sizes[cohort].all()
    assert sampler.chances.sum() == pytest.approx(count)


@pytest.mark.parametrize("weighting", ["size", "uniform"])
@pytest.mark.parametrize("count", [1, 4, 11])
@pytest.mark.parametrize("in_turns", [False, True])
def test_sampling_is_unbiased(weighting, count, in_turns):
    weights = client_weights(np.array([500, 3, 40, 41, 7, 90, 90, 12, 1, 25, 200, 60]), weighting)
    sampler, rounds = Sampler(weights, count, 3, in_turns), 20_000
    drawn = np.bincount(np.concatenate([sampler.cohort(r) for r in range(rounds)]), minlength=12) / rounds
    error = np.sqrt(sampler.chances * (1 - sampler.chances) / rounds)
    assert (np.abs(drawn - sampler.chances) <= 4 * error).all()
    uncertain = sampler.chances < 1
    assert np.ptp(sampler.chances[uncertain] / weights[uncertain]) < 1e-9


def test_a_cohort_follows_from_the_seed_and_round_alone():
    weights = client_weights(np.arange(1, 51), "size")
    walked = Sampler(weights, 5, seed=7)
    cohorts = [walked.cohort(r).tolist() for r in range(300)]
    assert Sampler(weights, 5, seed=7).cohort(299).tolist() == cohorts[299]
    assert [Sampler(weights, 5, seed=8).cohort(r).tolist() for r in range(5)] != cohorts[:5]


def test_in_turns_each_client_trains_once_before_any_trains_twice():
    sampler = Sampler(client_weights(np.full(30, 7), "size"), 3, seed=2, in_turns=True)
    for first in range(0, 200, 10):
        drawn = np.concatenate([sampler.cohort(first + r) for r in range(10)])
        assert sorted(drawn) == list(range(30))

"""The ε that a run reports, against Opacus and against the definition."""

import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.integrate import quad
from scipy.stats import kstest, norm

import evenfed
from evenfed.privacy import noise
from evenfed.privacy.accountant import budget, epsilon_of, gaussian_delta, sampled_noise
from evenfed.privacy.backend import PrivateClients, PrivateRows
from evenfed.privacy.client_training import COUNT
from tests.privacy.cases import ILL, patients, phones

OWN_WORDS = noise._words


def by_opacus(history, epsilon, delta):
    """`history` has the noise, the sampling rate and the number of each kind of release."""
    accountant = pytest.importorskip("opacus.accountants").PRVAccountant()
    accountant.history = history
    with np.errstate(divide="ignore"):
        return accountant.get_epsilon(delta, eps_error=epsilon / 100)


@pytest.mark.parametrize(("epsilon", "mu"), [(0.1, 0.05), (1, 0.27), (5, 2)])
def test_delta_is_the_mass_by_which_one_law_exceeds_the_other(epsilon, mu):
    start = epsilon / mu + mu / 2
    excess, _ = quad(lambda x: norm.pdf(x - mu) - math.exp(epsilon) * norm.pdf(x), start, start + 20)
    assert gaussian_delta(epsilon, mu) == pytest.approx(excess, rel=1e-6)


@given(st.floats(-3, 9), st.floats(-12, -1.1))
def test_spending_a_whole_budget_gives_its_epsilon(log_epsilon, log_delta):
    epsilon, delta = 10**log_epsilon, 10**log_delta
    assert epsilon_of(budget(epsilon, delta), delta) == pytest.approx(epsilon, rel=1e-6)


@given(st.floats(-1, 9), st.floats(-10, -3))
def test_unsampled_rounds_keep_to_any_epsilon(log_epsilon, log_delta):
    epsilon, delta = 10**log_epsilon, 10**log_delta
    others, before = 0.19 * budget(epsilon, delta), COUNT * budget(epsilon, delta)
    spent = others + before + 50 / sampled_noise(epsilon, delta, 1.0, 50, others, before) ** 2
    assert gaussian_delta(epsilon, math.sqrt(spent)) < delta and spent > 0.95 * budget(epsilon, delta)


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(
    ("epsilon", "delta", "rate", "rounds"),
    [
        (1, 1e-5, 0.1, 100),
        (10, 1e-6, 0.01, 300),
        (0.3, 1e-9, 0.001, 50),
        (3, 1e-5, 0.5, 7),
        (8, 1e-5, 0.02, 1),
    ],
)
def test_sampled_rounds_agree_with_opacus(epsilon, delta, rate, rounds):
    others, before = 0.19 * budget(epsilon, delta), COUNT * budget(epsilon, delta)
    history = [(sampled_noise(epsilon, delta, rate, rounds, others, before), rate, rounds)]
    history.append(((others + before) ** -0.5, 1.0, 1))
    assert 1 <= epsilon / by_opacus(history, epsilon, delta) <= 1.05


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 1},
        {"epsilon": 0.5, "q": 2, "secure": True, "delta": 1e-7},
        {"epsilon": 3, "privacy_unit": "client", "q": 1, "clients_per_round": 30},
        {"epsilon": 2, "privacy_unit": "client"},
    ],
)
def test_all_that_a_run_asks_for_is_listed_and_adds_up_to_its_epsilon(options, schema, monkeypatch):
    asked, of_clients = {}, "privacy_unit" in options
    kind = PrivateClients if of_clients else PrivateRows

    def exchange(backend, requests, really=kind.exchange):
        for one in (one for one in requests if hasattr(one, "noise")):
            times = asked.setdefault(getattr(one, "part", "all"), {})
            times[one.noise, getattr(one, "rate", 1.0)] = (
                times.get((one.noise, getattr(one, "rate", 1.0)), 0) + 1
            )
        return really(backend, requests)

    monkeypatch.setattr(kind, "exchange", exchange)
    privacy = evenfed.train(
        phones() if of_clients else patients(), schema=schema, rounds=9, **ILL, **options
    ).summary["privacy"]
    assert (privacy["epsilon"], privacy["delta"]) == (options["epsilon"], options.get("delta", 1e-5))
    for part, times in asked.items():
        history = [(*key, count) for key, count in times.items()]
        listed = [one for one in privacy["releases"] if one["rows"].startswith(part)]
        assert sorted(history) == sorted((one["noise"], one["sampling"], one["times"]) for one in listed)
        assert sum(privacy["spent"][one["name"]] for one in listed) == pytest.approx(1)
        assert 1 <= privacy["epsilon"] / by_opacus(history, privacy["epsilon"], privacy["delta"]) <= 1.05


def test_noise_is_gaussian_and_on_a_grid_that_hides_the_sums_last_bits():
    found = noise.noised(np.full((20_000, 2), 0.1), 3.0)
    assert kstest(found.ravel(), "norm", (0.1, 3.0)).pvalue > 0.01
    assert abs(np.corrcoef(found.T)[0, 1]) < 0.03
    assert not (found / noise.GRID % 1).any()


def test_sampling_is_poissons_and_not_of_a_fixed_number():
    samples = [noise.poisson_sample(50, 0.2) for _ in range(4000)]
    assert np.var([len(one) for one in samples]) == pytest.approx(50 * 0.2 * 0.8, rel=0.1)
    assert np.bincount(np.concatenate(samples)) / 4000 == pytest.approx(0.2, abs=0.025)


@given(st.lists(st.floats(), min_size=1, max_size=5))
def test_no_vector_is_longer_than_1_after_clipping(cells):
    (found,) = noise.clipped(np.array([cells]))
    assert np.linalg.norm(found) <= 1 + 1e-12
    assert list(found) == cells or not math.hypot(*cells) <= 1


@pytest.mark.parametrize("unit", ["row", "client"])
def test_noise_is_the_operating_systems_and_follows_no_seed(unit, schema, monkeypatch):
    def weights():
        np.random.seed(0)  # noqa: NPY002
        options = {"epsilon": 1, "schema": schema, "privacy_unit": unit, "rounds": 2, "seed": 3}
        return evenfed.train(patients(), **ILL, **options).model["bias"].tolist()

    monkeypatch.setattr(noise, "_words", OWN_WORDS)
    assert weights() != weights()
    monkeypatch.setattr("os.urandom", lambda count: np.random.default_rng(count).bytes(count))
    assert weights() == weights()

"""The partial likelihood, the C-index and baseline hazards, each against a reference."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

from evenfed.metrics.scoring import Predictions, Rows
from evenfed.metrics.tallies import tally
from evenfed.metrics.uncertainty import assess, assess_change
from evenfed.tasks.hazards import Baselines, kaplan_meier
from evenfed.tasks.survival import Cox, Survival
from tests.tasks.cases import pairs

CLIENTS = st.lists(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 1), st.integers(-3, 3)), max_size=12),
    min_size=1,
    max_size=4,
)


def arranged(clients):
    cells = np.array([row for own in clients for row in own], float).reshape(-1, 3)
    rows = Rows(np.cumsum([0, *map(len, clients)]))
    return cells[:, :2], cells[:, 2:], rows


def efron(truth, outputs):
    total, risks = 0.0, np.exp(outputs[:, 0])
    for time in np.unique(truth[truth[:, 1] == 1, 0]):
        tied = (truth[:, 0] == time) & (truth[:, 1] == 1)
        gone = np.arange(tied.sum()) / tied.sum() * risks[tied].sum()
        total += np.log(risks[truth[:, 0] >= time].sum() - gone).sum() - outputs[tied].sum()
    return total


@given(CLIENTS)
def test_the_loss_is_efrons_within_each_client_with_its_derivatives(clients):
    truth, outputs, rows = arranged(clients)
    target, _ = Survival().arranged(truth, rows)
    values, gradients, hessians = Cox().terms(outputs, target)
    spans = list(map(slice, rows.bounds[:-1], rows.bounds[1:]))
    np.testing.assert_allclose(
        rows.sums(values), [efron(truth[one], outputs[one]) for one in spans], atol=1e-9
    )
    assert (values >= 0).all()
    for row, step in enumerate(1e-4 * np.eye(len(truth))):
        up, down = (Cox().value(outputs + sign * step[:, None], target).sum() for sign in (1, -1))
        assert gradients[row, 0] == pytest.approx((up - down) / 2e-4, abs=1e-6)
        assert hessians[row, 0] == pytest.approx((up + down - 2 * values.sum()) / 1e-8, abs=1e-4)


def test_outputs_that_are_thousands_apart_neither_overflow_nor_vanish():
    truth, outputs, rows = arranged([[(1, 1, 5000), (2, 1, -5000), (3, 1, -5000), (4, 0, -3000)]])
    values, gradients, _ = Cox().terms(outputs, Survival().arranged(truth, rows)[0])
    assert values.tolist() == [0, 2000, 2000, 0]
    assert gradients[:, 0].tolist() == [0, -1, -1, 2]


@given(CLIENTS)
def test_the_c_index_counts_each_comparable_pair_and_a_tie_as_half(clients):
    truth, outputs, rows = arranged(clients)
    found = tally("c-index", truth, Predictions(outputs[:, 0]), rows.bounds, classes=0, detail=True)
    counted = [pairs(*np.reshape(own, (-1, 3)).T) for own in [*clients, np.hstack([truth, outputs])]]
    *each, together = (100 * right / compared if compared else np.nan for right, compared in counted)
    np.testing.assert_allclose(found.scores, each)
    if len(clients) > 1:
        np.testing.assert_allclose(100 * found.detail.pooled, together)


def cohort(random, clients, rows, followed):
    risks = random.normal(size=clients * rows)
    ends, left = random.exponential(np.exp(-risks)), random.uniform(0, followed, len(risks))
    return np.column_stack([np.minimum(ends, left), ends <= left]), risks, np.arange(clients + 1) * rows


def scored(truth, risks, bounds, against=None):
    other = None if against is None else Predictions(against)
    return tally("c-index", truth, Predictions(risks), bounds, classes=0, detail=True, against=other)


@pytest.mark.parametrize(("rows", "followed"), [(200, 0.02), (200, 0.15), (10, 1.0), (60, 5.0)])
def test_intervals_hold_the_true_c_index_though_events_are_few(rows, followed):
    random = np.random.default_rng(rows)
    true = scored(*cohort(random, 1, 100_000, followed)).scores[0]
    found = scored(*cohort(random, 500, rows, followed))
    limits, has_score = assess(found, 0), np.isfinite(found.scores)
    assert 0.93 <= np.mean((limits.low <= true) & (true <= limits.high), where=has_score) <= 0.995
    assert not limits.worse.any()


def test_an_interval_follows_the_events_and_not_the_rows():
    def width(events, rows):
        risks = np.random.default_rng(0).permutation(rows) / rows
        risks[:events] = np.linspace(0.4, 1, events)
        found = assess(
            scored(np.column_stack([np.arange(rows), np.arange(rows) < events]), risks, [0, rows]), 0
        )
        return found.high[0] - found.low[0]

    assert width(4, 10_000) > 0.9 * width(4, 200) > 3 * width(100, 1000)


def test_of_two_models_that_are_equally_good_no_client_is_found_to_prefer_one():
    random = np.random.default_rng(1)
    truth, risks, bounds = cohort(random, 300, 80, 0.2)
    one, other = risks + random.normal(size=(2, len(risks))) / 2
    change = assess_change(scored(truth, one, bounds, other), scored(truth, other, bounds), 0)
    assert not (change.worse | change.better).any()
    assert np.mean((change.low > 0) | (change.high < 0)) < 0.05


def test_a_client_whose_risks_are_noise_is_found_behind_and_equal_models_differ_by_nothing():
    truth, risks, bounds = cohort(random := np.random.default_rng(3), 10, 300, 0.5)
    risks[:300] = random.permutation(risks[:300])
    found = scored(truth, risks, bounds, against=risks)
    assert assess(found, 0).worse.tolist() == [True] + [False] * 9
    assert tuple(assess_change(found, scored(truth, risks, bounds), 0).intervals["mean"]) == (0, 0)


def test_baseline_hazards_are_breslows_and_the_curves_kaplan_and_meiers():
    truth, risks, bounds = cohort(np.random.default_rng(2), 2, 60, 3.0)
    truth[:, 0], owners = truth[:, 0].round(1), np.repeat([0, 1], 60)
    baselines = Baselines.of(truth, risks[:, None], Rows(bounds))
    steps = PHReg(truth[:, 0], risks, truth[:, 1], strata=owners).baseline_cumulative_hazard(np.ones(1))
    for client, (times, before, _) in enumerate(steps):  # its hazard is that just before each time
        found = baselines.survival(np.array([[0.5]]), np.array([client]), times - 0.01, shared=True)
        np.testing.assert_allclose(found[0], np.exp(-before * np.exp(0.5)))
    reference = SurvfuncRight(*truth.T)
    np.testing.assert_allclose(kaplan_meier(truth, reference.surv_times), reference.surv_prob)

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import recall_score, roc_auc_score

from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import fairness_metrics, is_sound, join, tally
from evenfed.packing import MESSAGES, pack, unpack
from tests.metrics.shuffles import METRICS

BOUNDS = np.array([0, 0, 40, 41, 41, 44, 150, 150])
SPANS = list(itertools.pairwise(BOUNDS))
CASES = [(metric, 0 if metric in ("rmse", "mae") else 4) for metric in METRICS] + [("auc", 2)]


def made_up(classes, seed=0):
    """True values, and predictions with many ties."""
    random = np.random.default_rng(seed)
    losses = random.exponential(size=150)
    if not classes:
        truth = np.random.default_rng(9).normal(size=150)
        return truth, Predictions(truth + random.normal(size=150), losses=losses)
    truth = np.random.default_rng(9).integers(classes, size=150)
    shares = softmax(np.eye(classes)[truth] + random.integers(3, size=(150, classes)), axis=1).round(6)
    return truth, Predictions(shares.argmax(axis=1), shares, losses)


def some(said, start, stop):
    return Predictions(*(None if part is None else part[start:stop] for part in vars(said).values()))


def reference(metric, truth, said):
    held = np.unique(truth)
    if len(held) < (2 if metric in ("auc", "balanced-accuracy") else 1):
        return np.nan
    return {
        "accuracy": lambda: 100 * np.mean(truth == said.values),
        "balanced-accuracy": lambda: 100 * recall_score(truth, said.values, labels=held, average="macro"),
        "auc": lambda: 100 * np.mean([roc_auc_score(truth == c, said.probabilities[:, c]) for c in held]),
        "rmse": lambda: np.mean((truth - said.values) ** 2) ** 0.5,
        "mae": lambda: np.mean(np.abs(truth - said.values)),
        "loss": said.losses.mean,
    }[metric]()


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_scores_and_the_pooled_figure_match_scikit_learn(metric, classes):
    truth, said = made_up(classes)
    result = tally(metric, truth, said, BOUNDS, classes=classes, detail=True)
    expected = [reference(metric, truth[a:b], some(said, a, b)) for a, b in SPANS]
    np.testing.assert_allclose(result.scores, expected)
    np.testing.assert_array_equal(tally(metric, truth, said, BOUNDS, classes=classes).scores, result.scores)
    assert fairness_metrics(result)["pooled"] == pytest.approx(reference(metric, truth, said))
    assert result.losses[1] == pytest.approx(said.losses[:40].mean())


@pytest.mark.parametrize(("metric", "classes"), CASES)
def test_sites_tallies_travel_and_join_to_the_tally_of_all(metric, classes):
    (truth, said), (_, other) = made_up(classes), made_up(classes, seed=1)
    options = {"classes": classes, "detail": True}
    sites = [
        tally(metric, truth[a:b], some(said, a, b), [0, b - a], against=some(other, a, b), **options)
        for a, b in SPANS
    ]
    arrived = [unpack(pack(site), MESSAGES) for site in sites]
    assert all(is_sound(site, 1, metric) for site in arrived)
    together = tally(metric, truth, said, BOUNDS, against=other, **options)
    assert pack(join([None, *arrived[1:]])) == pack(together)


def test_balanced_accuracy_is_the_same_with_far_more_classes_than_rows():
    truth, said = made_up(4)
    few, many = (tally("balanced-accuracy", truth, said, BOUNDS, classes=n, detail=True) for n in (4, 4000))
    np.testing.assert_allclose(few.scores, many.scores)
    np.testing.assert_allclose(few.detail.variances, many.detail.variances)


@pytest.mark.parametrize(("metric", "score"), [("accuracy", 75), ("balanced-accuracy", 50)])
def test_an_unknown_class_is_always_wrong(metric, score):
    truth = np.array([0, 0, 0, -1])
    assert tally(metric, truth, Predictions(truth), [0, 4], classes=2).scores[0] == score


@pytest.mark.parametrize(
    ("centre", "width"), [(0, 1), (25, 2), (-300, 50), (-2.75, 1e-6), (0, 1e-9), (0, 60)]
)
def test_pooled_auc_holds_for_saturated_and_bunched_probabilities(centre, width):
    random = np.random.default_rng(0)
    truth = random.integers(2, size=100_000)
    chance = expit(centre + width * (truth + random.normal(size=len(truth))))
    said = Predictions(truth, np.column_stack([1 - chance, chance]))
    halves = [
        tally("auc", truth[a:b], some(said, a, b), [0, b - a], classes=2, detail=True)
        for a, b in [(0, 90_000), (90_000, 100_000)]
    ]
    assert fairness_metrics(join(halves))["pooled"] == pytest.approx(
        100 * roc_auc_score(truth, chance), abs=0.01
    )


@pytest.mark.parametrize("metric", ["accuracy", "balanced-accuracy", "auc"])
def test_variances_are_unbiased_at_six_rows(metric):
    random = np.random.default_rng(0)
    truth = np.tile([0, 0, 0, 0, 1, 1], 20_000)
    chance = expit(truth - 0.5 + random.normal(size=len(truth)))
    said = Predictions(1 * (chance > 0.5), np.column_stack([1 - chance, chance]))
    result = tally(metric, truth, said, np.arange(0, len(truth) + 1, 6), classes=2, detail=True)
    assert result.detail.variances.mean() == pytest.approx((result.scores / 100).var(), rel=0.03)


def test_a_damaged_reply_is_not_sound():
    truth, said = made_up(2)
    good = tally("auc", truth, said, [0, 150], classes=2, detail=True)
    strata = good.detail.strata
    broken = [None, replace(strata, kinds=strata.kinds + 1), replace(strata, sums=strata.sums[:1])]
    broken += [replace(strata, sums=strata.sums * [1, 1, 1, 1, 99]), replace(strata, sums=0 * strata.sums)]
    damaged = [
        *(replace(good, detail=replace(good.detail, strata=one)) for one in broken),
        replace(good, scores=np.array([101.0])),
        replace(good, counts=np.array([-1])),
        replace(good, counts=np.array([0])),
        replace(good, losses=np.array([np.inf])),
        replace(good, scores=[50.0]),
        replace(good, metric="accuracy"),
        replace(good, detail=replace(good.detail, variances=np.array([np.nan]))),
        replace(good, detail=replace(good.detail, histograms=[])),
        replace(
            good, detail=replace(good.detail, histograms=[replace(good.detail.histograms[0], bins=None)])
        ),
        "text",
    ]
    assert is_sound(good, 1, "auc") and not is_sound(good, 2, "auc")
    assert [is_sound(reply, 1, "auc") for reply in damaged] == [False] * len(damaged)

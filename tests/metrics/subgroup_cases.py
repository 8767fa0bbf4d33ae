"""Generated rows in subgroups, whose true scores are known."""

from functools import cache

import numpy as np

from evenfed.metrics.group_sums import GroupSums, Layout, Tested, sum_groups
from evenfed.metrics.group_tallies import GroupTallies
from evenfed.metrics.histogram import merge
from evenfed.metrics.risk import said_of
from evenfed.metrics.scoring import Predictions
from evenfed.metrics.subgroups import Column, subgroup_entries
from evenfed.metrics.tallies import tally
from evenfed.tasks.losses import softmax

# Each target's classes, with their shares; or the degrees of freedom of its errors.
TARGETS = {"even": (0.5, 0.5), "rare": (0.9, 0.1), "four": (0.4, 0.3, 0.2, 0.1), "normal": 1000, "heavy": 5}


def rows(target, noise, random):
    """The truth, and the model's, a guess's and an equally good model's predictions, at each row's noise."""
    shares, count = TARGETS[target], len(noise)
    if isinstance(shares, int):
        errors = noise * random.standard_t(shares, (3, count))
        truth = 2 * random.normal(size=count)
        ours, other = truth + errors[0] + errors[1:] / 3
        return truth, [Predictions(ours), Predictions(np.zeros(count)), Predictions(other)]
    truth = random.choice(len(shares), count, p=shares)
    draws = noise[:, None] * random.normal(size=(3, count, len(shares)))
    ours, other = np.log(shares) + 1.2 * (np.eye(len(shares))[truth] * 1.2 + draws[0] + draws[1:] / 3)
    chances = map(softmax, (ours, np.tile(np.log(shares), (count, 1)), other))
    return truth, [Predictions(one.argmax(1), one, -np.log(one[np.arange(count), truth])) for one in chances]


def classes_of(target):
    return 0 if isinstance(TARGETS[target], int) else len(TARGETS[target])


@cache
def true_score(metric, target, noise, count=400_000):
    truth, (ours, *_) = rows(target, np.full(count, noise), np.random.default_rng(0))
    return tally(metric, truth, ours, np.array([0, count]), classes=classes_of(target)).scores[0]


def entries(metric, target, sizes, random, noises=None, columns=1, sites=1):
    """Columns after the first cut across it at random. Several sites join their histograms' bins."""
    codes, classes = np.repeat(np.arange(len(sizes)), sizes), classes_of(target)
    truth, models = rows(target, np.repeat(noises or [1.0] * len(sizes), sizes), random)
    risk = said_of(truth == 1, models[0].probabilities[:, 1], 0.5, True) if classes == 2 else None
    layout, tested, found = Layout(metric, classes, True, classes == 2), Tested(truth, models, risk), []
    owners, everyone = random.integers(sites, size=len(codes)), np.ones(len(codes), bool)
    for column in range(columns):
        each = [
            sum_groups(layout, tested, np.where(owners == site, codes, -1), len(sizes), everyone, in_a_bin)
            for site, in_a_bin in enumerate([5 if sites > 1 else 1] * sites)
        ]
        histograms = list(map(merge, zip(*(one.histograms for one in each), strict=True)))
        sums = GroupSums(sum(one.powers for one in each), sum(one.counts for one in each), histograms)
        with np.errstate(all="ignore"):
            found.append(Column(str(column), list(map(str, range(len(sizes)))), GroupTallies(layout, sums)))
        codes = random.permutation(codes)
    return subgroup_entries(found, (True, True) if risk else None)


def trial(metric, target, sizes, seeds, noises=None, **more):
    """In percent: the intervals that cover, of scores and of changes; and the runs with each finding."""
    covered, changes, runs = [], [], []
    for seed in seeds:
        found = entries(metric, target, sizes, np.random.default_rng(seed), noises, **more)
        for one in found:
            if one["score"] is not None:
                true = true_score(metric, target, noises[int(one["value"])] if noises else 1.0)
                covered.append(one["low"] <= true <= one["high"])
                changes.append(one["change_low"] <= 0 <= one["change_high"])
        runs.append({finding for one in found for finding in one["findings"]})
    rates = {key: [key in run for run in runs] for key in ("behind", "behind_by_auc", "worse_off")}
    rates |= {"covered": covered, "change": changes}
    return {key: 100 * np.mean(marks) if marks else np.nan for key, marks in rates.items()}

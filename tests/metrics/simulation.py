"""Federations whose true scores are known, to count how often intervals hold them."""

from collections import defaultdict

import numpy as np
from scipy.special import expit, ndtr, ndtri

from evenfed.metrics import summarize
from evenfed.metrics.scoring import Predictions
from evenfed.metrics.tallies import tally
from evenfed.metrics.uncertainty import assess, assess_change

FIGURES = ("mean", "worst10", "best10", "variance")
INTERVALS = tuple(prefix + key for prefix in ("", "Δ ") for key in ("client", *FIGURES))
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
AGREEMENT = 0.8  # the correlation of two models' errors on a row


def skills(shape, clients, random):
    """Each client's accuracy under a baseline and under a new model; other metrics follow from it."""
    if shape == "alike":
        return np.full((2, clients), 0.75)
    if shape == "near perfect":
        before = random.uniform(0.95, 0.999, clients)
        return before, (before + 0.99) / 2
    if shape == "few behind":
        before = np.where(np.arange(clients) < max(1, clients // 10), 0.55, 0.85)
        return before, np.where(before < 0.6, 0.75, 0.84)
    before = 0.5 + 0.49 * random.beta(2, 2, clients)
    return before, 0.3 + 0.65 * before + random.normal(0, 0.015, clients).clip(-0.04, 0.04)


def true_scores(metric, skill):
    margin = ndtri(skill)
    if metric == "loss":
        return np.logaddexp(0, -2 * margin[:, None] * (margin[:, None] + NODES)) @ WEIGHTS / WEIGHTS.sum()
    return {
        "accuracy": 100 * skill,
        "balanced-accuracy": 100 * skill,
        "auc": 100 * ndtr(margin * 2**0.5),
        "rmse": 10 * (1.05 - skill),
        "mae": 10 * (1.05 - skill) * (2 / np.pi) ** 0.5,
    }[metric]


def predictions(metric, truth, skill, errors):
    if metric in ("rmse", "mae"):
        return Predictions(truth + 10 * (1.05 - skill) * errors)
    margin = ndtri(skill)
    right = 2 * margin * (margin + errors)  # the log-odds given to the true class
    chance = expit(np.where(truth == 1, right, -right))
    return Predictions(1 * (chance > 0.5), np.column_stack([1 - chance, chance]), np.logaddexp(0, -right))


def simulate(metric, shape, clients, rows, runs, seed=0):
    """The share of runs in which each statement held, and each interval's mean width.

    `rows` is a count for every client, or the least and the most.
    """
    random = np.random.default_rng(seed)
    least, most = (rows, rows) if isinstance(rows, int) else rows
    sizes = np.exp(random.uniform(np.log(least), np.log(most), clients)).round().astype(int)
    bounds, classes = np.r_[0, sizes.cumsum()], 0 if metric in ("rmse", "mae") else 2
    both = skills(shape, clients, random)
    true = [true_scores(metric, skill) for skill in both]
    old, new = (summarize(scores, metric=metric) for scores in true)
    held, widths = defaultdict(list), defaultdict(list)
    for run in range(runs):
        truth = 1 * (random.random(bounds[-1]) < 0.35)
        truth[bounds[:-1]], truth[bounds[:-1] + 1] = 0, 1  # so that every client has an AUC
        first, second = random.standard_normal((2, bounds[-1]))
        errors = first, AGREEMENT * first + (1 - AGREEMENT**2) ** 0.5 * second
        said = [predictions(metric, truth, np.repeat(both[k], sizes), errors[k]) for k in (0, 1)]
        before = tally(metric, truth, said[0], bounds, classes=classes, detail=True)
        after = tally(metric, truth, said[1], bounds, classes=classes, against=said[0], detail=True)
        own, change = assess(after, run), assess_change(after, before, run)
        for prefix, found, scores in (("", own, true[1]), ("Δ ", change, true[1] - true[0])):
            held[prefix + "client"].append(np.mean((found.low <= scores) & (scores <= found.high)))
            widths[prefix + "client"].append(np.mean(found.high - found.low))
            for key in FIGURES:
                low, high = found.intervals[key]
                held[prefix + key].append(low - 1e-9 <= new[key] - (old[key] if prefix else 0) <= high + 1e-9)
                widths[prefix + key].append(high - low)
        held["called noise"].append(own.intervals["variance"][0] == 0 and not own.worse.any())
        held["named behind"].append(own.worse.any())
        held["named harmed"].append(change.worse.any())
    return tuple({key: float(np.mean(values)) for key, values in table.items()} for table in (held, widths))

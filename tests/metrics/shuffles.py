"""Predictions dealt out to clients at random, so that every finding is false unless a gap was planted."""

from collections import defaultdict

import numpy as np

from evenfed.metrics.tallies import Predictions, tally  # where earlier commits have both
from evenfed.metrics.uncertainty import assess, assess_change, clearly_better

# Those of labels and of errors. Times and counts have their own cases, in tests/tasks.
METRICS = ("accuracy", "balanced-accuracy", "auc", "rmse", "mae", "loss")


def scored(metric, truth, outputs, bounds, against=None):
    """`outputs` are numbers, or a probability for each class."""

    def said(values):
        if values.ndim == 1:
            return Predictions(values, losses=(values - truth) ** 2)
        losses = -np.log(values[np.arange(len(truth)), truth].clip(1e-15))
        return Predictions(values.argmax(axis=1), values, losses)

    classes, other = outputs.shape[1] if outputs.ndim > 1 else 0, None if against is None else said(against)
    return tally(metric, truth, said(outputs), bounds, classes=classes, against=other, detail=True)


def overall(metric, truth, outputs):
    return scored(metric, truth, outputs, [0, len(truth)]).scores[0]


def spoilt(truth, outputs, random):
    """Errors twice as large, or a quarter of the rows with the predictions of a row of another class."""
    if outputs.ndim == 1:
        return truth + 2 * (outputs - truth)
    donors = np.arange(len(truth))
    for label in np.unique(truth):
        hit = (truth == label) & (random.random(len(truth)) < 0.25)
        donors[hit] = random.choice(np.flatnonzero(truth != label), hit.sum())
    return outputs[donors]


def evened(metric, truth, models, random):
    """Two models that score the same, in different ways: the better one gets some rows badly wrong."""
    sign = -1 if metric in ("rmse", "mae", "loss") else 1
    worse, better = sorted(models, key=lambda outputs: sign * overall(metric, truth, outputs))
    order, wrong = random.permutation(len(truth)), better[random.permutation(len(truth))]
    if better.ndim == 1:
        wrong = truth + 10 * (better - truth)
    goal, low, high = sign * overall(metric, truth, worse), 0, len(truth)
    while high - low > 1:
        middle, mixed = (low + high) // 2, better.copy()
        mixed[order[:middle]] = wrong[order[:middle]]
        low, high = (middle, high) if sign * overall(metric, truth, mixed) > goal else (low, middle)
    return mixed, worse


def deals(rows, clients, sizes, runs, random):
    """Each run's rows and bounds. `sizes` is a count for every client, or the least and the most."""
    least, most = (sizes, sizes) if isinstance(sizes, int) else sizes
    for _ in range(runs):
        counts = random.permutation(np.geomspace(least, most, clients).round().astype(int))
        yield random.choice(rows, counts.sum(), replace=counts.sum() > rows), np.r_[0, counts.cumsum()]


def gap_rates(metric, truth, outputs, clients, sizes, runs, random, planted=False):
    """The share of runs with each finding. With a gap planted at a tenth of the clients, only they count."""
    bad, true = spoilt(truth, outputs, random) if planted else outputs, overall(metric, truth, outputs)
    count, found = max(1, clients // 10) if planted else clients, defaultdict(list)
    for run, (rows, bounds) in enumerate(deals(len(truth), clients, sizes, runs, random)):
        said = np.concatenate([bad[rows[: bounds[count]]], outputs[rows[bounds[count] :]]])
        own = assess(scored(metric, truth[rows], said, bounds), run)
        if own.intervals:
            found["named"].append(own.worse[:count].any())
            found["real"].append(own.worse.any() or own.intervals["variance"][0] > 0)
            found["mean held"].append(own.intervals["mean"][0] <= true <= own.intervals["mean"][1])
            found["client held"].append(
                1 - np.mean(((true < own.low) | (own.high < true))[own.low == own.low])
            )
    return {key: float(np.mean(values)) for key, values in found.items()}


def change_rates(metric, truth, models, clients, sizes, runs, random, planted=False):
    """The same for the change between two models that are as good as each other."""
    new, old = models
    bad = spoilt(truth, new, random) if planted else new
    count, found = max(1, clients // 10) if planted else clients, defaultdict(list)
    for run, (rows, bounds) in enumerate(deals(len(truth), clients, sizes, runs, random)):
        said = np.concatenate([bad[rows[: bounds[count]]], new[rows[bounds[count] :]]])
        after = scored(metric, truth[rows], said, bounds, against=old[rows])
        before = scored(metric, truth[rows], old[rows], bounds)
        change = assess_change(after, before, run)
        if change.intervals:
            found["worse off"].append(change.worse[:count].any())
            found["better off"].append(change.better.any())
            found["better alone"].append(clearly_better(before, after)[:count].any())
            found["change held"].append(change.intervals["mean"][0] <= 0 <= change.intervals["mean"][1])
    return {key: float(np.mean(values)) for key, values in found.items()}

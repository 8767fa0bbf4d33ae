"""Clients' scores from one release on their test rows, with the variance of sampling and of noise."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from evenfed.exchange import Vector
from evenfed.metrics.private_results import NoisyScores, Unit
from evenfed.privacy.guarantee import TEST, Account
from evenfed.privacy.row_training import Descent, Sizes
from evenfed.privacy.statistics import Ranks, Recalls, Scores

ERROR_CAP = 3.0  # spreads of the target, beyond which an error counts no more
_BINS = 8  # of AUC: more would add noise, and fewer would tie more rows
_INVENTED = 0.002  # the chance that noise alone makes some client's count large enough for a score


@dataclass(frozen=True, eq=False)
class Scored:
    rows: Vector  # each client's test rows
    clients: NoisyScores
    pooled: NoisyScores


def score_rows(descent: Descent, sizes: Sizes, account: Account) -> Scored:
    releases, scaling, weights = descent.releases, descent.columns.scaling, descent.model
    setup, noise = releases.engine.backend, account.plan("scores", TEST, 1.0)
    unit = Unit(setup.metric, 100.0)
    if setup.metric == "auc":
        cells, estimate = releases.each(Ranks(scaling, weights, _edges(descent)), noise, part="test"), _auc
    elif setup.metric == "balanced-accuracy":
        cells, estimate = releases.each(Recalls(scaling, weights), noise, part="test"), _balanced
    else:
        cap = 2 * descent.cap if setup.metric == "loss" else ERROR_CAP
        if setup.metric != "accuracy":
            spread = scaling.target_spread * getattr(setup.task, "target_scale", 1.0)
            unit = Unit(setup.metric, cap * (1 if setup.metric == "loss" else spread))
        given = _guesses(descent, sizes)
        cells, estimate = releases.each(Scores(scaling, weights, cap), noise, part="test", given=given), _mean
    answered = ~np.isnan(cells[:, 0])
    cells = np.nan_to_num(cells)
    with np.errstate(all="ignore"):
        pooled = estimate(cells.sum(axis=0, keepdims=True), noise * math.sqrt(answered.sum()), unit)
        return Scored(cells.sum(axis=1), estimate(cells, noise, unit), pooled)


def _edges(descent: Descent) -> Vector:
    """Quantiles that the log odds would have if the inputs were independent."""
    weights, rates = descent.model, descent.columns.scaling.centre
    slopes = weights[:, -1] * 2 if weights.shape[1] == 1 else weights[:, 1] - weights[:, 0]
    numbers, gain = len(descent.releases.encoder.mean), descent.columns.scaling.gain
    variances = np.where(np.arange(len(rates)) < numbers, 1, gain**2 * rates * (1 - rates))
    return slopes[0] + math.sqrt(variances @ slopes[1:] ** 2) * ndtri(np.arange(1, _BINS) / _BINS)


def _guesses(descent: Descent, sizes: Sizes) -> Vector:
    """Each client's own rates or mean as far as its noisy counts tell, and else everyone's.

    So a small client's guess is nearly the common one, and easier to beat than without noise.
    """
    common, scaling = descent.columns.answers, descent.columns.scaling
    has_classes, rows = bool(descent.releases.engine.backend.classes), descent.rows[:, None]
    spread = (common * (1 - common) if has_classes else scaling.target_spread**2) / 4  # between clients
    trust = spread / (spread + (sizes.noise / rows) ** 2 * (1 + common**2))
    own = common + trust * (sizes.answers - sizes.rows[:, None] * common) / rows
    if has_classes:
        return np.log(np.maximum(own, np.minimum(0.5 / rows, common)))
    return (own - scaling.target_centre) / scaling.target_spread


def _fewest(cells: Vector, noise: float) -> float:
    """The least count, with this noise, from which each of these clients gets a score."""
    return max(float(-ndtri(_INVENTED / len(cells))) * noise, 0.5)


def _mean(cells: Vector, noise: float, unit: Unit) -> NoisyScores:
    both, ours, theirs, _ = cells.T
    rows = cells.sum(axis=1)
    rows = np.where(rows >= _fewest(cells, 2 * noise), rows, np.nan)
    blur, gain = 2 * (noise / rows) ** 2, (ours - theirs) / rows
    differing = (np.maximum(ours + theirs, 0) + noise + 1) / rows**2
    return NoisyScores(
        unit, (both + ours) / rows, blur, 1 / rows - 2 * blur, (both + theirs) / rows,
        differing + blur * (1 + 2 * gain**2),
    )  # fmt: skip


def _balanced(cells: Vector, noise: float, unit: Unit) -> NoisyScores:
    right, rows = cells[:, ::2], cells[:, ::2] + cells[:, 1::2]
    fewest = _fewest(cells, math.sqrt(2) * noise)
    counted = rows >= fewest
    # A class that the noise may hide is likely the one that the model gets wrong.
    is_whole = counted.all(axis=1) | ((fewest == 0.5) & (counted.sum(axis=1) > 1))
    classes = np.where(is_whole, counted.sum(axis=1), np.nan)
    rows = np.where(counted, rows, np.inf)
    recalls = right / rows
    blur = noise**2 * ((recalls**2 + (1 - recalls) ** 2) / rows**2).sum(axis=1) / classes**2
    sampling = (1 / rows).sum(axis=1) / classes**2
    return NoisyScores(unit, recalls.sum(axis=1) / classes, blur, sampling, 1 / classes, blur + sampling / 4)


def _auc(cells: Vector, noise: float, unit: Unit) -> NoisyScores:
    """Rows in one bin are tied. That costs less with the square of the bins, so it can be put back."""
    by_class = cells.reshape(len(cells), 2, _BINS)
    rows = by_class.sum(axis=2, keepdims=True)
    rows = np.where(rows >= _fewest(cells, math.sqrt(_BINS) * noise), rows, np.nan)
    shares = by_class / rows
    below = shares.cumsum(axis=2) - shares / 2
    placements = np.stack([1 - below[:, 1], below[:, 0]], axis=1)  # of a row among the other class's
    auc = (shares[:, 1] * below[:, 0]).sum(axis=1)
    coarse = shares.reshape(len(cells), 2, -1, 2).sum(axis=3)
    auc += (auc - (coarse[:, 1] * (coarse.cumsum(axis=2) - coarse / 2)[:, 0]).sum(axis=1)) / 3
    blur = 1.1 * noise**2 * (((placements - auc[:, None, None]) / rows) ** 2).sum(axis=(1, 2))
    sampling = 1 / rows.min(axis=(1, 2))  # the most that it can be (Birnbaum and Klose, 1957)
    return NoisyScores(unit, auc, blur, sampling, 0.5 + 0 * auc, blur + sampling / 4)

"""The spread of clients' scores, from one histogram with noise. No client's own score is released.

Each score is over few test rows, so the tenths look more extreme than they are.
"""

import math

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.exchange import Vector
from evenfed.metrics.private_results import Unit, empty_results
from evenfed.privacy.client_release import HISTOGRAM_SHARE, ClientRelease, ScoreHistogram
from evenfed.privacy.client_training import SCORES
from evenfed.privacy.guarantee import ALL, Account
from evenfed.privacy.row_scores import ERROR_CAP
from evenfed.privacy.statistics import loss_cap
from evenfed.registry import METRICS
from evenfed.summary import Results

_FEWEST = 5.0  # deviations of its noise, below which the histogram's total gives no figures
_DRAWS = 2000


def score_clients(engine: Engine, account: Account, model: Vector, clients: float) -> Results:
    setup, noise = engine.backend, account.plan("scores", ALL, SCORES)
    metric, task = METRICS[setup.metric], setup.task
    largest = (
        2 * loss_cap(task.outputs)
        if setup.metric == "loss"
        else ERROR_CAP * vars(task).get("target_scale", 1)
    )
    unit = Unit(setup.metric, 100.0 if metric.percent else largest)
    knots = np.linspace(0, 1, int(np.clip(clients / noise / 4, 11, 101)))  # each adds noise
    (sums,) = engine.ask([ClientRelease(ScoreHistogram(model, unit, knots), noise)], counted=False)
    scales = np.sqrt([HISTOGRAM_SHARE] * len(knots) + [1 - HISTOGRAM_SHARE])
    sums, noises, results = sums / scales, noise / scales, empty_results()
    if sums[:-1].sum() < max(_FEWEST * noises[0] * math.sqrt(len(knots)), 0.5):
        return results
    # Other sums that the noise and the luck of clients' rows could as well have given.
    spreads = np.sqrt(noises**2 + np.append(sums[:-1].clip(0), sums[:-1].sum()))
    draws = sums + spreads * np.random.default_rng(engine.seed).standard_normal((_DRAWS, len(sums)))
    found, drawn = (_figures(one, knots, metric.sign) for one in (sums[None], draws))
    for key in ("mean", "worst10", "best10"):
        results["test"][key] = unit.largest * float(found[key][0])
        # Sharing a score between two knots keeps the mean, and moves a tenth outward by up to half a step.
        limits = _limits(found[key], drawn[key]) + np.array([-1, 1]) * knots[1] / 2 * (key != "mean")
        results["uncertainty"]["test"][key] = (unit.largest * limits.clip(0, 1)).tolist()
    results["no_skill"]["mean"] = unit.largest * float(found["guessed"][0])
    gain, gains = (metric.sign * (one["mean"] - one["guessed"]) for one in (found, drawn))
    results["uncertainty"]["skill"] = (unit.largest * _limits(gain, gains)).tolist()
    return results


def _limits(found: Vector, drawn: Vector) -> Vector:
    """Of the draws, and of their mirror image, which has a bias that they show the other way round."""
    ends = np.quantile(drawn, [0.025, 0.975])
    ends = np.append(ends, 2 * found - ends)
    return np.array([ends.min(), ends.max()])


def _figures(sums: Vector, knots: Vector, sign: int) -> dict[str, Vector]:
    """From 0 to 1, for each row of sums."""
    totals = np.maximum(sums[:, :-1].sum(axis=1), 1e-9)
    shares = sums[:, :-1] / totals[:, None]
    means = (shares @ knots).clip(0, 1)

    def tenth(side: int) -> Vector:
        below = np.maximum.accumulate(shares[:, ::side].cumsum(axis=1), axis=1).clip(0, 0.1)
        found = np.diff(below, axis=1, prepend=0) @ knots[::side] / 0.1
        return side * np.minimum(side * found, side * means)

    guessed = ((sums[:, -1] / totals + 1) / 2).clip(0, 1)
    return {"mean": means, "worst10": tenth(sign), "best10": tenth(-sign), "guessed": guessed}

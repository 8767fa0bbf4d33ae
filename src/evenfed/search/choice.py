"""Choosing among candidates by their validation rows, with allowance for noise.

The criterion is the eighth-power mean of clients' validation losses, which is smooth and is ruled by the
worst served. Each loss is first shrunk toward the mean by its share of noise, so that a
small client does not count as badly served by chance. A step that should help everyone alike, such as a
personal model, is judged by the plain mean. Where q weighs subgroups, the criterion is over those, and
the mean stays that of clients.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange import Indexes, Roster, Vector
from evenfed.exchange.boosting import LocalFit
from evenfed.learners.lbfgs import Objective
from evenfed.metrics.fairness import plain
from evenfed.metrics.tallies import Tally, fairness_metrics
from evenfed.registry import METRICS
from evenfed.search.scoring import ALIKE, Scored, Weights
from evenfed.summary import CandidateEntry

FEWEST_VALIDATION_ROWS = 30
WORST, EVEN = 8, 1  # powers of the mean over clients
_SURE = 2.0  # standard errors
_LARGE_GAIN = 0.02  # of the loss
_LUCKY_ROWS = 8  # on few validation rows, trees often gain up to so many rows' loss by chance
_OUTLIER, _FEW_ROWS = 100, 4  # up to so many rows at so many times the usual loss


@dataclass(eq=False)
class Candidate:
    """A model and its validation rows, which were paired with those of the simpler one that it challenges."""

    objective: Objective
    model: Vector
    tally: Tally
    strength: float | None = None  # of personal models on top of `model`
    anchor: float | None = None  # the share of `model` that they are shrunk toward
    fit: LocalFit = LocalFit()  # noqa: RUF009 (frozen)
    groups: Tally | None = None  # the same rows by subgroup, where q weighs those
    weights: Weights = ALIKE  # of subgroups, in its personal models

    def judged(self, power: int = WORST) -> Tally:
        """The losses that the mean of this power is over."""
        return self.tally if power == EVEN or self.groups is None else self.groups

    def scored(self, scored: Scored, **changes: Any) -> "Candidate":
        """The same shared model, with personal ones that scored so."""
        return replace(self, tally=scored.tally, groups=scored.groups, **changes)

    @cached_property
    def _variances(self) -> tuple[float, float, float]:
        """The variance of the loss within a client and between clients, and the latter's standard error."""
        tally, seen = self.judged(), self.judged().counts > 0
        rows, losses = tally.counts[seen], tally.losses[seen]
        if tally.loss_squares is None or len(rows) < 2 or rows.max() < 2:
            return 1.0, 0.0, 0.0
        with np.errstate(all="ignore"):
            within = max(rows @ (tally.loss_squares[seen] - losses**2) / (rows - 1).sum(), 0.0)
            # One-way analysis of variance, with Henderson's effective rows for a client.
            among = rows @ (losses - np.average(losses, weights=rows)) ** 2 / (len(rows) - 1)
            typical = (rows.sum() - rows @ rows / rows.sum()) / (len(rows) - 1)
            error = within * np.sqrt(2 / (len(rows) - 1) + 2 / (rows - 1).sum()) / typical
        return within, max((among - within) / typical, 0.0), error

    @property
    def uneven(self) -> bool:
        """Whether clients' losses differ by more than noise would make them.

        Subgroups need no such test: they are few and were named, so a gain for them is evidence enough.
        """
        _, between, error = self._variances
        return self.groups is not None or between > _SURE * error

    @cached_property
    def reliabilities(self) -> Vector:
        """For each client, the share of its loss's distance from the mean that is not sampling noise."""
        within, between, _ = self._variances
        with np.errstate(all="ignore"):
            return np.nan_to_num(between / (between + within / np.maximum(self.judged().counts, 1)))

    def criterion(self, power: int = WORST) -> float:
        seen = self.judged(power).counts > 0
        if not seen.any():
            return np.inf
        found, _ = _power_mean(self.judged(power).losses[seen], self.trust(seen, power), power)
        return found if np.isfinite(found) else np.inf

    def trust(self, which: NDArray[np.bool_], power: int) -> Vector:
        """The reliabilities of some losses. The plain mean shrinks none."""
        return np.ones(which.sum()) if power == EVEN else self.reliabilities[which]

    def objective_value(self) -> float:
        """Its own q-FFL objective. Where that leans on single clients, their losses are shrunk."""
        rows, power = self.judged().counts, self.objective.q + 1
        losses = np.where(rows > 0, self.judged().losses, 0)
        pooled, by_size = float(rows @ losses / max(rows.sum(), 1)), self.objective.weighting == "size"
        if (power == 1 and by_size) or not 0 < pooled < np.inf:
            return pooled
        if self.groups is not None and not by_size:
            pooled = float(losses[rows > 0].mean())
        shrunk = (pooled + self.reliabilities * (losses - pooled))[rows > 0]
        mean = np.average((shrunk / shrunk.max()) ** power, weights=rows[rows > 0] if by_size else None)
        return float(shrunk.max() * mean ** (1 / power))

    def among(self, clients: Indexes | None) -> "Candidate":
        """As only these clients see it."""
        if clients is None:
            return self
        columns: dict[str, Any] = {
            name: part[clients] for name, part in vars(self.tally).items() if isinstance(part, np.ndarray)
        }
        return replace(self, tally=replace(self.tally, **columns))

    def entry(self, model: str, chosen: bool) -> CandidateEntry:
        """Its line in the summary."""
        return {
            "kind": "personal" if self.strength is not None or self.fit.is_personal else "shared",
            "model": model,
            "q": self.objective.q,
            "weighting": self.objective.weighting,
            "l2": self.objective.l2,
            "strength": self.strength,
            "anchor": self.anchor,
            "settings": self.fit.settings(),
            "figure": plain(self.criterion()),
            "validation": fairness_metrics(self.tally),
            "chosen": chosen,
        }


def _power_mean(losses: Vector, reliabilities: Vector, power: int) -> tuple[float, Vector]:
    """The power mean of the losses, each shrunk toward their mean, and its gradient in them."""
    with np.errstate(all="ignore"):
        if power == EVEN or losses.min() < 0:  # a loss of the user's own may be negative
            return float(losses.mean()), np.full(len(losses), 1 / len(losses))
        shrunk = losses.mean() + reliabilities * (losses - losses.mean())
        value = np.mean(shrunk**power) ** (1 / power)
        gradient = np.nan_to_num(shrunk / value) ** (power - 1) / len(losses)
        return float(value), reliabilities * gradient + np.mean((1 - reliabilities) * gradient)


def gain(candidate: Candidate, simpler: Candidate, power: int = WORST) -> tuple[float, float]:
    """How far the candidate lowers the criterion, and the standard error of that from the rows' noise.

    A client's change is a mean over paired rows. The fewer they are, the more of it counts as noise.
    """
    ours, theirs = candidate.judged(power), simpler.judged(power)
    both = (ours.counts > 0) & (theirs.counts > 0)
    usual = both & ~(_has_outliers(ours) | _has_outliers(theirs))
    both = usual if 2 * usual.sum() > both.sum() else both
    if ours.loss_shifts is None or not both.any():
        return 0.0, 0.0
    before, gradient_before = _power_mean(theirs.losses[both], simpler.trust(both, power), power)
    after, gradient_after = _power_mean(ours.losses[both], simpler.trust(both, power), power)
    rows, changes = ours.counts[both], theirs.losses[both] - ours.losses[both]
    variances = np.maximum(ours.loss_shifts[both] - changes**2 * (1 - 1 / rows), 0) / rows
    variance = ((gradient_before + gradient_after) / 2) ** 2 @ variances
    return before - after, float(np.sqrt(variance))


def _has_outliers(tally: Tally) -> NDArray[np.bool_]:
    """Clients whose loss is that of a few absurd rows, such as typing slips, and drowns all evidence."""
    seen = tally.counts > 0
    if tally.loss_squares is None or not seen.any():
        return np.zeros_like(seen)
    with np.errstate(all="ignore"):
        huge = tally.counts * tally.loss_squares > (_OUTLIER * max(np.median(tally.losses[seen]), 1.0)) ** 2
        return huge & (tally.counts * tally.losses**2 < _FEW_ROWS * tally.loss_squares)


def affordable(candidate: Candidate, reference: Candidate, max_drop: float) -> bool:
    """Whether the candidate's mean score is within `max_drop` of the reference's."""
    both = np.isfinite(candidate.tally.scores) & np.isfinite(reference.tally.scores)
    if not both.any():
        return True
    ours, theirs = (float(one.tally.scores[both].mean()) for one in (candidate, reference))
    metric = METRICS[candidate.tally.metric]
    return metric.sign * (theirs - ours) <= (max_drop if metric.percent else abs(theirs) * max_drop / 100)


def helps_the_worst(candidate: Candidate, simpler: Candidate) -> bool:
    """Whether there are worse served clients, and the candidate gains more than a standard error."""
    mean, error = gain(candidate, simpler)
    return simpler.uneven and mean > error


def choose(simpler: Candidate, others: Sequence[Candidate], max_drop: float) -> Candidate:
    """The affordable candidate with the lowest criterion, if any is clearly better than `simpler`."""
    allowed = [other for other in others if affordable(other, simpler, max_drop)]
    if not any(helps_the_worst(other, simpler) for other in allowed):
        return simpler
    return max(allowed, key=lambda other: np.nan_to_num(gain(other, simpler)[0], nan=-np.inf))


def choose_penalty(usual: Candidate, others: Sequence[Candidate], max_drop: float) -> Candidate:
    """The penalty that serves the mean best, which makes a fair baseline."""
    return _surest(usual, [other for other in others if affordable(other, usual, max_drop)])


def choose_personal(
    shared: Candidate, others: Sequence[Candidate], baseline: Candidate, max_drop: float
) -> Candidate:
    """Personal models that clearly lower the mean loss, and not at the cost of the worst served."""
    harmless = [other for other in others if sum(gain(other, shared)) >= 0]  # within a standard error
    # Shrinking toward 0.3 w can win on lucky rows alone, so shrinking toward w must first beat w itself.
    if _surest(shared, [other for other in harmless if other.anchor in (None, 1)]) is shared:
        return shared
    reference = baseline if affordable(shared, baseline, max_drop) else shared
    return _surest(shared, [other for other in harmless if affordable(other, reference, max_drop)])


def choose_blend(linear: Candidate, others: Sequence[Candidate], max_drop: float) -> Candidate:
    """The mix of least mean loss, if some mix clearly lowers it, and not at the cost of the worst served."""
    # On a few rows, the worst served are those with a wrong label, whom a coin flip serves best.
    rows = linear.tally.counts
    unknown = np.median(rows[rows > 0]) <= _FEW_ROWS
    harmless = [other for other in others if unknown or sum(gain(other, linear)) >= 0]
    allowed = [other for other in harmless if affordable(other, linear, max_drop)]
    if not any(lowers_the_mean(other, linear) for other in allowed):
        return linear
    return max(allowed, key=lambda other: gain(other, linear, EVEN)[0])


def lowers_the_mean(blend: Candidate, linear: Candidate) -> bool:
    """Two standard errors are clear. One is enough for a large gain, which wild errors can make unsure."""
    mean, error = gain(blend, linear, EVEN)
    loss = linear.criterion(EVEN)
    if mean * linear.tally.counts.sum() <= _LUCKY_ROWS * loss:
        return False
    return mean > _SURE * error or mean > max(error, _LARGE_GAIN * loss)


def _surest(simpler: Candidate, others: Sequence[Candidate]) -> Candidate:
    """The largest sure gain in the mean loss. A bolder step is noisier, so the milder of two equals wins."""
    best, surest = simpler, 0.0
    for candidate in others:
        mean, error = gain(candidate, simpler, EVEN)
        if mean - _SURE * error > surest:
            best, surest = candidate, mean - _SURE * error
    return best


def cannot_choose(roster: Roster) -> str | None:
    """Why validation rows cannot decide anything, if they cannot."""
    rows = int(roster.rows("validation").sum())
    if rows >= FEWEST_VALIDATION_ROWS:
        return None
    return (
        f"There are too few validation rows to choose by ({rows}, and {FEWEST_VALIDATION_ROWS} are needed), "
        "so auto kept the shared model, with q = 0 unless --q was given."
    )

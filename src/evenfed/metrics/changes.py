"""What changed between two models that were scored on the same rows."""

import numpy as np

from evenfed.metrics.fairness import tenth
from evenfed.metrics.intervals import Interval, Tail, true_variance
from evenfed.metrics.noise import Noise, Z
from evenfed.metrics.scoring import Vector, ratio
from evenfed.registry import METRICS

FEWEST_DISCORDANT = 6  # rows: five that all favour one model do so by chance in over 2.5% of cases


class Change:
    """From `before` to `after`, for the same clients. Without `paired` variances, rows count as fresh."""

    def __init__(self, after: Noise, before: Noise, paired: Vector | None) -> None:
        self.after, self.before = after, before
        self.sizes = after.sizes
        self.differences = after.measured - before.measured
        self.percent = METRICS[after.metric].percent
        self.is_none = paired is not None and (after.same or before.same) and not self.differences.any()
        # Counts of rows need no variance from other clients, and smoothed ones hold it already.
        self._needs_no_pool = paired is None or after.metric in ("accuracy", "balanced-accuracy")
        if paired is None:
            variances = after.smoothed + before.smoothed
        elif after.metric == "rmse":  # the delta method, from squared errors to their root
            one, other = ratio(0.5, after.measured), ratio(0.5, before.measured)
            shared = (after.own + before.own - paired) * one * other
            variances = np.maximum(after.own * one**2 + before.own * other**2 - shared, 0)
            variances = np.where(self.sizes == 1, self.differences**2, variances)  # one error may be near 0
            variances *= 1 + 4 / self.sizes  # which falls short on few rows
        else:
            variances = paired * (1e4 if self.percent else 1)
        single = after.blind if self.percent else 1.0 * (self.sizes == 1)  # one row shows no variance
        self.variances = variances + single * self.differences**2
        # What one more row could do, since a few rows may hold none on which the models disagree.
        usual = float(np.sqrt((self.variances * self.sizes).mean()))
        self.step = after.error_cost if self.percent else max(usual, after.error_cost / 4)
        if self.is_none:
            self.variances, self.step = np.zeros(len(self.sizes)), 0.0

    def client_limits(self) -> tuple[Vector, Vector]:
        margin = self._margin(self.variances + self.differences**2 / self.sizes**2, 1 / self.sizes)
        low, high = self.differences - margin, self.differences + margin
        return (low.clip(min=-100), high.clip(max=100)) if self.percent else (low, high)

    def gains(self) -> Vector:
        """Each client's gain in standard deviations under "no change"; for accuracy, McNemar's statistic.

        It is NaN where the models differ on too few rows for any outcome to be clear. Such clients need no
        test, so they do not raise the bar for the others (Tarone's rule).
        """
        variances = self.variances if self._needs_no_pool else self._without_luck()
        under_none = variances * (1 - 1 / self.sizes).clip(min=0.5) + self.differences**2 / self.sizes
        if self.after.metric == "accuracy":
            discordant = under_none * (self.sizes / 100) ** 2
            under_none = np.where(discordant > FEWEST_DISCORDANT - 0.5, under_none, 0)
        return ratio(self.after.sign * self.differences, np.sqrt(under_none), np.nan)

    def mean_interval(self) -> Interval:
        centre = float((self.after.scores - self.before.scores).mean())
        margin = self._mean_margin(np.full(len(self.sizes), 1 / len(self.sizes)))
        return centre - margin, centre + margin

    def variance_interval(self) -> Interval:
        centre = true_variance(self.after) - true_variance(self.before)
        variance_bias = (self.after.variance_bias - self.before.variance_bias).mean()
        # The square of the noise, which the linear terms miss when there are few clients.
        paired = self.variances + (self.step / self.sizes) ** 2
        second_order = np.sqrt((paired * (self.after.smoothed + self.before.smoothed)).sum()) / len(paired)
        margin = Z * np.sqrt(self._variance_errors()[2]) + abs(variance_bias) + second_order
        return float(centre - margin), float(centre + margin)

    def tail_interval(self, after: Tail, before: Tail, random: np.random.Generator) -> Interval:
        """Noise exaggerates both tenths, and maybe not alike: span three ways of allowing for that."""
        shares = (after.shares + before.shares) / 2
        # A client in only one model's tenth brings all of its noise, not only that of its change.
        apart = (after.shares - before.shares) ** 2 * (self.after.smoothed + self.before.smoothed) / 2
        count = tenth(len(shares))
        margin = float(np.hypot(self._mean_margin(np.sqrt(shares / count)), Z * np.sqrt(apart.sum())))
        measured, debiased = after.measured - before.measured, after.debiased - before.debiased
        low, high = self._shrunk_interval(after, before, random)
        return min(measured - margin, debiased - margin, low), max(measured + margin, debiased + margin, high)

    def _shrunk_interval(self, after: Tail, before: Tail, random: np.random.Generator) -> Interval:
        """The change if true scores are the measured ones, shrunk to their true variance."""
        one, other, apart = self._variance_errors()
        shared = (one + other - apart) / 2
        first, second = random.standard_normal((2, 2000))
        along = shared / np.sqrt(one) if one > 0 else 0.0
        errors = np.sqrt(one) * first, along * first + np.sqrt(max(other - along**2, 0)) * second
        clients = len(self.sizes)
        widest = np.sqrt(clients / tenth(clients) - 1)
        tenths = []
        for noise, end, error in zip((self.after, self.before), (after, before), errors, strict=True):
            mean, seen = noise.scores.mean(), np.full(len(error), noise.scores.var())
            real = ratio(true_variance(noise) + error, seen).clip(0, 1)
            gap = end.measured - mean
            # Noise hides the shape too: the tenth may be a lone group far out, or part of the crowd.
            extremes = np.sign(gap) * np.sqrt(seen) * np.array([[widest], [1 / max(widest, 1)]])
            tenths.append(mean + np.sqrt(real) * (real**2 * gap + (1 - real**2) * extremes))
        lows, highs = np.quantile(tenths[0] - tenths[1], [0.15, 0.85], axis=1)
        return float(lows.min()), float(highs.max())

    def _variance_errors(self) -> tuple[float, float, float]:
        """The sampling variances of the two models' variances, and of their difference."""
        one, other = (noise.scores - noise.scores.mean() for noise in (self.after, self.before))
        own, theirs = self.after.smoothed, self.before.smoothed
        paired = self.variances + (self.step / self.sizes) ** 2 / len(own)
        most = np.sqrt(own * theirs)
        shared = ((own + theirs - paired) / 2).clip(-most, most)
        terms = one**2 * own, other**2 * theirs, one**2 * own + other**2 * theirs - 2 * one * other * shared
        first, second, third = (4 * max(float(term.sum()), 0) / len(own) ** 2 for term in terms)
        return first, second, third

    def _without_luck(self) -> Vector:
        """A client may lack the rare rows on which the models differ most, so it borrows others' noise.

        The price is that one client with huge errors can hide the others' changes.
        """
        squares = self.variances * self.sizes**2
        usual = ratio(squares.sum() - squares, self.sizes.sum() - self.sizes)  # of one row
        is_tested = (self.variances > 0) | (self.differences != 0)
        # An event that nobody has.
        unseen = (self.step / self.sizes) ** 2 * METRICS[self.after.metric].is_concordance
        return (np.maximum(self.variances, usual / self.sizes) + unseen) * is_tested

    def _mean_margin(self, shares: Vector) -> float:
        weights = shares / self.sizes
        bias = abs((shares * (self.after.bias - self.before.bias)).sum() / shares.sum())
        variance = (shares**2 * self.variances).sum()
        return float(self._margin(variance, (weights**2).sum() / weights.sum()) + bias)

    def _margin(self, variance: Vector, weight: Vector) -> Vector:
        return Z * np.sqrt(variance + (1.5 if self.percent else 4) * (weight * self.step) ** 2)

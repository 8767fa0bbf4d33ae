"""What some test rows add to each subgroup's figures. Subgroups cut across sites, so all of it adds up."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evenfed.metrics.concordance import PAIR_SUMS, Pairs
from evenfed.metrics.histogram import EMPTY, Histogram, histogram
from evenfed.metrics.risk import SUMS, Said
from evenfed.metrics.scoring import Predictions, Rows, Vector, ranked_classes
from evenfed.metrics.strata import POWERS, power_sums
from evenfed.packing import message
from evenfed.registry import METRICS

MODEL, GUESS, BASELINE = range(3)
# Of rows' results: the powers of their cube roots, as in `Strata`; their sum; the sum of their squares; and
# that of their squared differences from the model's.
TOTAL, SQUARES, APART = range(POWERS, POWERS + 3)
DEGREES = np.array([*np.arange(POWERS) / 3, 1, 2, 2])
# A group's `SUMS`; its rows and events that count in figures by class; the rows in its histograms; and the
# events in the model's, plain and each times the share of the other rows that joining bins tied it with.
BY_CLASS = slice(len(SUMS), len(SUMS) + 2)
BINNED, RANKED, TIED, COUNTS = range(BY_CLASS.stop, BY_CLASS.stop + 4)


@message
@dataclass(eq=False)
class GroupSums:
    """Of one column's groups."""

    powers: Vector  # (groups, models, strata, DEGREES)
    counts: Vector  # (groups, COUNTS)
    histograms: list[Histogram]  # group by group: each model's ranked classes, and then the event's risk
    pairs: Vector | None = None  # of the C-index, within clients: (groups, models, PAIR_SUMS)


class Tested(NamedTuple):
    """Rows, with what the model, the guess and any baseline said of them."""

    truth: np.ndarray
    models: list[Predictions]
    risk: Said | None
    owners: np.ndarray = np.zeros(0, np.int64)  # each row's client, which only the C-index needs


@dataclass(frozen=True)
class Layout:
    """What `GroupSums` holds."""

    metric: str
    classes: int
    has_baseline: bool
    has_risk: bool

    @property
    def models(self) -> int:
        return 2 + self.has_baseline

    @property
    def ranked(self) -> range:
        return ranked_classes(self.classes) if METRICS[self.metric].ranks else range(0)

    @property
    def is_by_class(self) -> bool:
        return METRICS[self.metric].needs_two_classes and not self.ranked

    @property
    def histograms(self) -> int:
        """Of each group."""
        return self.models * len(self.ranked) + self.has_risk

    def empty(self, groups: int) -> GroupSums:
        powers = np.zeros((groups, self.models, 1 + self.is_by_class * self.classes, len(DEGREES)))
        pairs = np.zeros((groups, self.models, PAIR_SUMS)) if METRICS[self.metric].of_pairs else None
        return GroupSums(powers, np.zeros((groups, COUNTS)), [EMPTY] * (groups * self.histograms), pairs)


def sum_groups(
    layout: Layout, tested: Tested, codes: np.ndarray, groups: int, by_class: np.ndarray, in_a_bin: int = 1
) -> GroupSums:
    """A code of -1 leaves a row out. Only rows in `by_class` count in the figures taken class by class."""
    found, truth, risk = layout.empty(groups), tested.truth, tested.risk
    with np.errstate(over="ignore", invalid="ignore"):  # a diverged model has no scores
        is_mean = not layout.ranked and found.pairs is None
        results = [_results(layout, truth, said) for said in tested.models if is_mean]
        for group in range(groups):
            if not len(rows := np.flatnonzero(codes == group)):
                continue
            is_told = bool(by_class[rows].all())
            if results and (is_told or not layout.is_by_class):
                strata = (truth[rows] + 1) if layout.is_by_class else np.zeros(len(rows), np.int64)
                _add_powers(found.powers[group], [one[rows] for one in results], strata, is_told)
            if found.pairs is not None and is_told:
                found.pairs[group] = _pair_sums(tested, rows)
            found.counts[group] = _counts(rows, risk, is_told, in_a_bin)
            ranked = [
                (said.probabilities[rows, label], truth[rows] == label)
                for said in tested.models
                for label in layout.ranked
                if said.probabilities is not None
            ]
            if risk and risk.scores is not None:
                ranked.append((risk.scores[rows], risk.happened[rows]))
            for place, columns in enumerate(ranked):
                fine = histogram(*columns)
                bins = fine.grouped(in_a_bin) if in_a_bin > 1 else fine
                found.histograms[group * layout.histograms + place] = bins
                if place < max(len(layout.ranked), 1) and bins.negatives.any():
                    tied = bins.positives @ bins.negatives - fine.positives @ fine.negatives
                    found.counts[group, RANKED:] += bins.positives.sum(), max(tied, 0) / bins.negatives.sum()
    return found


def _results(layout: Layout, truth: np.ndarray, said: Predictions) -> Vector:
    """The value of each row that the score is a mean of."""
    if layout.is_by_class:
        return said.are_right(truth).astype(np.float64)
    singly = Rows(np.arange(len(truth) + 1))
    return METRICS[layout.metric].score(truth, said, singly, layout.classes, False).scores


def _pair_sums(tested: Tested, rows: np.ndarray) -> Vector:
    rows = rows[np.argsort(tested.owners[rows], kind="stable")]
    clients = Rows(np.append(0, np.bincount(tested.owners[rows]).cumsum()))
    each = [Pairs(tested.truth[rows], said.values[rows], clients).with_later_rows() for said in tested.models]
    return np.array([one.sums(each[MODEL]).sum(axis=0) for one in each])


def _add_powers(powers: Vector, results: list[Vector], strata: np.ndarray, is_told: bool) -> None:
    ours, size = results[MODEL], powers.shape[1]
    for sums, values in zip(powers, results, strict=True):
        sums[:, :POWERS] = power_sums(np.cbrt(values), strata, size)
        for place, terms in enumerate((values, values**2, (values - ours) ** 2), TOTAL):
            sums[:, place] = np.bincount(strata, terms, size)
    if not is_told:  # the rows on which the model and the guess differ would give its results by class
        guess = results[GUESS]
        powers[GUESS, 0, APART] = len(ours) * (ours.var() + guess.var() + (ours.mean() - guess.mean()) ** 2)


def _counts(rows: np.ndarray, risk: Said | None, is_told: bool, in_a_bin: int) -> Vector:
    counts = np.zeros(COUNTS)
    counts[0], counts[BINNED] = len(rows), len(rows) * (len(rows) >= in_a_bin)
    if risk:
        counts[: len(SUMS)] = np.nan_to_num(risk.only(rows).sums(Rows(np.array([0, len(rows)])))[0])
    if is_told:
        counts[BY_CLASS] = counts[:2]
    else:
        counts[SUMS.index("events flagged") : len(SUMS)] = 0
    return counts

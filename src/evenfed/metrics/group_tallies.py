"""Subgroups' sums over all clients as tallies, with a group in each client's place."""

import numpy as np

from evenfed.metrics.calibration import pooled_slope
from evenfed.metrics.concordance import DD, paired_variances, scored_pairs
from evenfed.metrics.group_sums import (
    APART,
    BINNED,
    BY_CLASS,
    GUESS,
    MODEL,
    RANKED,
    SQUARES,
    TIED,
    TOTAL,
    GroupSums,
    Layout,
)
from evenfed.metrics.histogram import EMPTY, Histogram
from evenfed.metrics.risk import SUMS, Risks, overall
from evenfed.metrics.scoring import Predictions, Rows, Scored, Vector, auc_score, mean_recall, ratio
from evenfed.metrics.strata import POWERS, Strata
from evenfed.metrics.tallies import Detail, Tally, from_natural
from evenfed.summary import Evaluation

_MOST_LOST = 7.5  # points of AUC
_FLAGGED = SUMS.index("events flagged")


class GroupTallies:
    """Of one column. The guess and the baseline are paired with the model, but the baseline's AUC is not."""

    def __init__(self, layout: Layout, sums: GroupSums) -> None:
        self._layout, self._sums, self._counts = layout, sums, np.nan_to_num(sums.counts)
        # About the most points of AUC that sites' joined bins have cost: a tie counts as half a pair.
        self.lost = 50 * ratio(self._counts[:, TIED], self._counts[:, RANKED])
        self.tested = self._counts[:, 0].round().astype(np.int64)
        self.by_class = self._counts[:, BY_CLASS][:, 0].round().astype(np.int64)
        of_model = self._ranked if layout.ranked else self._averaged if sums.pairs is None else self._of_pairs
        self.models = [of_model(model) for model in range(layout.models)]
        if layout.ranked and (guess := self.models[GUESS].detail) and (ours := self.models[MODEL].detail):
            guess.paired = ours.variances  # a guess ranks nothing, and so has no noise

    @property
    def are_coarse(self) -> np.ndarray:
        """The groups whose rows lie so thinly over sites that their histograms rank too little."""
        return (self.lost > _MOST_LOST) | (2 * self._counts[:, BINNED] < self.tested)

    def risks(self, has_chances: bool, has_flags: bool) -> tuple[Risks, list[Evaluation]]:
        """By group, for what follows from them and for the summary."""
        sums = self._counts[:, : len(SUMS)].copy()
        sums[:, 2:_FLAGGED] *= 1 if has_chances else np.nan
        sums[:, _FLAGGED:] *= 1 if has_flags else np.nan
        bins = self._histograms(self._layout.histograms - 1)
        ranking = _ranking(bins)
        slopes = np.array([pooled_slope(one) if has_chances and len(one.bins) else np.nan for one in bins])
        entries = []
        for whole, told, auc, slope in zip(
            sums, self._counts[:, BY_CLASS], ranking.scores, slopes, strict=True
        ):
            parts = np.array([whole, [*(whole[:2] - told), 0, 0, np.nan, np.nan]])
            parts[0, :2] = told
            entries.append(overall(parts[: 1 + (parts[1, 0] > 0)], auc, slope))
        return Risks(sums, slopes, ranking), entries

    def _averaged(self, model: int) -> Tally:
        layout, sums, ours = self._layout, self._sums.powers[:, model], self._sums.powers[:, MODEL]
        sizes = np.nan_to_num(sums[..., 0]).round()
        groups, width = sizes.shape
        if layout.is_by_class:
            hits = np.nan_to_num(sums[..., TOTAL]).round()
            scored = mean_recall(np.arange(sizes.size), sizes.ravel(), hits.ravel(), groups, width, True)
            held = np.count_nonzero(sizes, axis=1)[:, None]
            paired = ratio(sums[..., APART], (sizes * held) ** 2).sum(axis=1)
        else:
            rows, own = sizes[:, 0], sums[:, 0]
            strata = Strata.of(groups, np.arange(groups), np.zeros(groups, np.int64), own[:, :POWERS])
            variances = _of_mean(rows, own[:, TOTAL], own[:, SQUARES])
            scored = Scored(
                ratio(own[:, TOTAL], rows, np.nan), variances, rows, 1.0 * (rows == 1), None, strata
            )
            paired = _of_mean(rows, own[:, TOTAL] - ours[:, 0, TOTAL], own[:, APART])
            paired = np.where(rows == 1, own[:, APART], paired)  # all of a difference on one row may be noise
        found = _tally(layout.metric, sizes.sum(axis=1), scored, layout.classes)
        assert found.detail is not None
        found.detail.paired, found.detail.same = paired, not sums[..., APART].any()
        return found

    def _of_pairs(self, model: int) -> Tally:
        assert self._sums.pairs is not None
        sums, ours = (np.nan_to_num(self._sums.pairs[:, one]) for one in (model, MODEL))
        found = _tally(self._layout.metric, self.by_class, scored_pairs(sums), 0)
        assert found.detail is not None
        found.detail.paired, found.detail.same = paired_variances(sums, ours), not sums[:, DD].any()
        return found

    def _ranked(self, model: int) -> Tally:
        """The mean AUC of one class against the rest, with `auc_score`'s allowance for their dependence."""
        ranked = len(self._layout.ranked)
        each = [_ranking(self._histograms(model * ranked + at)) for at in range(ranked)]
        details = [one.detail for one in each if one.detail]
        held = np.isfinite([one.scores for one in each]).sum(axis=0)
        weight = ratio(1.0, held * np.maximum(held - 1, 1))
        inverse, variances, blind = weight * np.sum(
            [(ratio(1.0, one.sizes), one.variances, one.blind) for one in details], axis=0
        )
        cells = [
            (np.repeat(np.arange(len(held)), own.held), 2 * place + own.kinds, own.sums, own.ties)
            for place, one in enumerate(details)
            if (own := one.strata)
        ]
        strata = Strata.of(len(held), *map(np.concatenate, zip(*cells, strict=True)))
        scores = ratio(np.nansum([one.scores for one in each], axis=0) / 100, held, np.nan)
        scored = Scored(scores, variances, ratio(1.0, inverse), blind, None, strata)
        return _tally("auc", self._counts[:, BINNED].round(), scored, self._layout.classes)

    def _histograms(self, place: int) -> list[Histogram]:
        own = self._sums.histograms[place :: self._layout.histograms]
        return [EMPTY if is_coarse else one for one, is_coarse in zip(own, self.are_coarse, strict=True)]


def _of_mean(rows: Vector, total: Vector, squares: Vector) -> Vector:
    """The unbiased variance of a mean."""
    return ratio(np.maximum(squares - ratio(total**2, rows), 0), rows * (rows - 1))


def _ranking(groups: list[Histogram]) -> Tally:
    """A histogram's rows, ranked by their bins, give its AUC and all that its interval needs."""
    sides = [(one.negatives, one.positives) for one in groups]
    counts = np.concatenate([side for both in sides for side in both])
    truth = np.repeat(np.concatenate([np.repeat([0, 1], len(one.bins)) for one in groups]), counts)
    ranks = np.repeat(np.concatenate([np.tile(np.arange(len(one.bins)), 2) for one in groups]), counts)
    said = Predictions(truth, np.column_stack([-ranks, ranks]))
    rows = Rows(np.cumsum([0, *(np.sum(both) for both in sides)]))
    found = auc_score(truth, said, rows, 2, detail=True)
    return _tally("auc", rows.counts, found, 2)


def _tally(metric: str, counts: np.ndarray, scored: Scored, classes: int) -> Tally:
    assert scored.sizes is not None and scored.variances is not None and scored.blind is not None
    detail = Detail(scored.sizes, scored.variances, scored.blind, None, None, [], scored.strata)
    unknown = np.full(len(counts), np.nan)
    return Tally(
        metric, counts.astype(np.int64), from_natural(metric, scored.scores), unknown, classes, detail
    )

"""What clients report about a model's predictions: counts and sums that add up across sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.metrics.fairness import summarize
from evenfed.metrics.histogram import Histogram, histogram, merge
from evenfed.metrics.scoring import Predictions, Rows, Scored, Vector, ranked_classes
from evenfed.metrics.strata import POWERS, Strata
from evenfed.packing import message
from evenfed.registry import METRICS
from evenfed.summary import FairnessMetrics


@message
@dataclass(eq=False)
class Detail:
    """What intervals and pooled metrics need. Variances are in the natural units of `scoring`."""

    sizes: Vector  # each client's effective number of rows
    variances: Vector  # of each client's score
    blind: Vector  # see `Scored`
    paired: Vector | None  # the variance of each score's difference from the other model's
    recalls: NDArray[np.int64] | None  # balanced accuracy: right rows and all rows, (2, classes + 1)
    histograms: list[Histogram]  # AUC: one for each ranked class
    strata: Strata | None = None  # a stored tally may be older than these
    same: bool = False  # the other model said the same of every row
    # The C-index of all rows together. It sets one client's times beside another's, so sites have none.
    pooled: float | None = None

    def widen(self, factors: Vector | float) -> None:
        """In place, for rows that are not independent. No client is left with under two of them."""
        factors = np.minimum(factors, np.maximum(self.sizes / 2, 1))
        self.sizes, self.variances = self.sizes / factors, self.variances * factors
        self.paired = None if self.paired is None else self.paired * factors


@message
@dataclass(eq=False)
class Tally:
    """Each client's rows, score and mean loss. Percent metrics are in percent; NaN is undefined."""

    metric: str
    counts: NDArray[np.int64]
    scores: Vector
    losses: Vector
    classes: int = 0
    detail: Detail | None = None
    loss_shifts: Vector | None = None  # the mean of rows' squared differences from the other model's loss
    loss_squares: Vector | None = None  # the mean of rows' squared losses


def tally(
    metric: str,
    truth: np.ndarray,
    predictions: Predictions,
    bounds: np.ndarray,
    *,
    classes: int,
    against: Predictions | None = None,
    detail: bool = False,
) -> Tally:
    """Score rows that are contiguous by client. A `truth` of -1 is a class that the model does not know."""
    rows, score = Rows(bounds), METRICS[metric].score
    with np.errstate(over="ignore", invalid="ignore"):  # a diverged model is for the caller to notice
        scored = score(truth, predictions, rows, classes, detail)
        unknown = np.full(len(rows.counts), np.nan)
        losses = unknown if predictions.losses is None else rows.means(predictions.losses)
        result = Tally(metric, rows.counts, from_natural(metric, scored.scores), losses, classes)
        if predictions.losses is not None:
            result.loss_squares = rows.means(np.square(predictions.losses, dtype=np.float64))
        if against is not None and against.losses is not None and predictions.losses is not None:
            result.loss_shifts = rows.means(np.square(predictions.losses - against.losses, dtype=np.float64))
        if detail:
            other = None if against is None else score(truth, against, rows, classes, detail)
            result.detail = _detail(result, truth, predictions, rows, scored, other)
            result.detail.same = against is not None and predictions.equals(against)
    return result


def from_natural(metric: str, means: Any) -> Any:
    """Shares as percent, and mean squared errors as their root."""
    return np.sqrt(means) if metric == "rmse" else means * (100 if METRICS[metric].percent else 1)


def to_natural(metric: str, scores: Any) -> Any:
    """Undo `from_natural`."""
    return scores**2 if metric == "rmse" else scores / (100 if METRICS[metric].percent else 1)


def fairness_metrics(tally: Tally) -> FairnessMetrics:
    """Those of the scores. Balanced accuracy, AUC and the C-index have `pooled` only with detail."""
    return summarize(tally.scores, metric=tally.metric, pooled=_pooled(tally))


def loss_metrics(tally: Tally) -> FairnessMetrics:
    return summarize(tally.losses, metric="loss", pooled=_row_mean(tally.losses, tally.counts))


def join(tallies: Sequence[Tally | None]) -> Tally:
    """Sites' tallies as one, in order. None is one client that did not answer; somebody must have."""
    answered = [entry for entry in tallies if entry is not None]
    if not answered:
        raise ValueError("no client answered")

    def column(parts: Sequence[Any], name: str, absent: float = 0) -> np.ndarray:
        return np.concatenate([[absent] if part is None else getattr(part, name) for part in parts])

    scores, losses = (column(tallies, name, np.nan) for name in ("scores", "losses"))
    joined = Tally(answered[0].metric, column(tallies, "counts"), scores, losses, answered[0].classes)
    for name in ("loss_shifts", "loss_squares"):
        if all(getattr(entry, name) is not None for entry in answered):
            setattr(joined, name, column(tallies, name, np.nan))
    given = [entry.detail for entry in answered if entry.detail is not None]
    if len(given) == len(answered):
        details = [entry and entry.detail for entry in tallies]
        recalls = [detail.recalls for detail in given if detail.recalls is not None]
        joined.detail = Detail(
            sizes=column(details, "sizes"),
            variances=column(details, "variances"),
            blind=column(details, "blind"),
            paired=column(details, "paired") if all(detail.paired is not None for detail in given) else None,
            recalls=np.sum(recalls, axis=0) if recalls else None,
            histograms=[merge(parts) for parts in zip(*(detail.histograms for detail in given), strict=True)],
            same=all(detail.same for detail in given),
        )
        if all(detail.strata for detail in given):
            joined.detail.strata = Strata.join(
                [one.detail.strata if one and one.detail else None for one in tallies]
            )
    return joined


def is_sound(tally: Any, clients: int, metric: str) -> bool:
    """Whether a reply is a tally of `metric` over `clients`, with the shapes and signs of one."""
    if not (isinstance(tally, Tally) and isinstance(tally.metric, str) and tally.metric == metric):
        return False
    least, most = -1e150 * METRICS[metric].unbounded, 100 if METRICS[metric].percent else 1e150
    return (
        isinstance(tally.classes, int)
        and tally.classes >= 0
        and _within(tally.counts, (clients,), "i", 0, 2**40)
        and _within(tally.scores, (clients,), "f", least, most, gaps=True)
        and _within(tally.losses, (clients,), "f", -1e150, 1e150, gaps=True)
        and all(
            squares is None or _within(squares, (clients,), "f", 0, 1e300, gaps=True)
            for squares in (tally.loss_shifts, tally.loss_squares)
        )
        and bool(np.isnan(tally.scores[tally.counts == 0]).all())
        and (tally.detail is None or _detail_is_sound(tally))
    )


def _detail_is_sound(tally: Tally) -> bool:
    detail, shape = tally.detail, tally.counts.shape
    if not isinstance(detail, Detail) or not isinstance(detail.histograms, list):
        return False
    columns = [detail.sizes, detail.variances, detail.blind] + [detail.paired] * (detail.paired is not None)
    if tally.metric == "balanced-accuracy":
        recalls: Any = detail.recalls
        if not _within(recalls, (2, tally.classes + 1), "i", 0, 2**40) or (recalls[0] > recalls[1]).any():
            return False
    elif detail.recalls is not None:
        return False
    return (
        all(_within(values, shape, "f", 0, 1e300) for values in columns)
        and bool((detail.sizes[~np.isnan(tally.scores)] > 0).all())
        and len(detail.histograms) == (len(ranked_classes(tally.classes)) if tally.metric == "auc" else 0)
        and all(histogram_is_sound(part) for part in detail.histograms)
        and isinstance(detail.same, bool)
        and _strata_are_sound(detail.strata, tally)
    )


def _strata_are_sound(strata: Any, tally: Tally) -> bool:
    metric = METRICS[tally.metric]
    most = (
        2 * len(ranked_classes(tally.classes))
        if metric.ranks
        else 1 + metric.needs_two_classes * tally.classes
    )
    if not (isinstance(strata, Strata) and _within(strata.held, tally.counts.shape, "i", 0, most)):
        return False
    cells = int(strata.held.sum())
    return (
        _within(strata.kinds, (cells,), "i", 0, most - 1)
        and _within(strata.sums, (cells, POWERS), "f", -1e300, 1e300)
        and _within(strata.ties, (cells,), "f", 0, 1)
        and not (metric.ranks and (strata.held % 2).any())
        and bool(strata.held[~np.isnan(tally.scores)].all())
        and bool((strata.sums[:, 0] >= 1).all())
        and not (metric.percent and ((strata.sums < 0) | (strata.sums > strata.sums[:, :1])).any())
    )


def histogram_is_sound(part: Any) -> bool:
    if not (isinstance(part, Histogram) and isinstance(part.shift, int) and 0 <= part.shift < 64):
        return False
    shape = (getattr(part.bins, "size", 0),)
    return _within(part.bins, shape, "i", -np.inf, np.inf) and all(
        _within(counts, shape, "i", 0, 2**40) for counts in (part.positives, part.negatives)
    )


def _within(
    values: Any, shape: tuple[int, ...], kind: str, low: float, high: float, gaps: bool = False
) -> bool:
    if not isinstance(values, np.ndarray) or values.shape != shape or values.dtype != f"{kind}8":
        return False
    return bool((((low <= values) & (values <= high)) | (gaps & np.isnan(values))).all())


def _detail(
    result: Tally, truth: np.ndarray, said: Predictions, rows: Rows, scored: Scored, other: Scored | None
) -> Detail:
    assert scored.variances is not None and scored.sizes is not None and scored.blind is not None
    detail = Detail(scored.sizes, scored.variances, scored.blind, None, None, [], scored.strata)
    if other is not None and other.influence is not None and scored.influence is not None:
        detail.paired = rows.sums((scored.influence - other.influence) ** 2)
    if result.metric == "balanced-accuracy":
        counted = (truth[said.are_right(truth)], truth)
        detail.recalls = np.array([np.bincount(part + 1, minlength=result.classes + 1) for part in counted])
    if METRICS[result.metric].of_pairs and len(rows.counts) > 1:
        together = Rows(rows.bounds[[0, -1]])
        detail.pooled = float(METRICS[result.metric].score(truth, said, together, 0, False).scores[0])
    if result.metric == "auc" and said.probabilities is not None:
        ranked = ranked_classes(result.classes)
        detail.histograms = [histogram(said.probabilities[:, label], truth == label) for label in ranked]
    return detail


def _pooled(tally: Tally) -> float | None:
    if METRICS[tally.metric].of_pairs and len(tally.scores) > 1:
        return None if tally.detail is None or tally.detail.pooled is None else 100 * tally.detail.pooled
    if tally.metric not in ("balanced-accuracy", "auc"):
        return from_natural(tally.metric, _row_mean(to_natural(tally.metric, tally.scores), tally.counts))
    if tally.detail is None:
        return None
    if tally.detail.recalls is not None:
        right, rows = tally.detail.recalls
        by_class = right[rows > 0] / rows[rows > 0]
    else:
        by_class = np.array([part.auc() for part in tally.detail.histograms])
    return 100 * _row_mean(by_class, np.ones(len(by_class)))


def _row_mean(means: Vector, counts: np.ndarray) -> float:
    known = ~np.isnan(means)
    rows = counts[known].sum()
    return float((means[known] * counts[known]).sum() / rows) if rows else np.nan

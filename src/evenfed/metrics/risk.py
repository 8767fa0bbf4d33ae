"""The figures of a model that gives the risk of an event, from what each client adds up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from evenfed.errors import InputError, choose_from
from evenfed.metrics.calibration import pooled_slope, slopes
from evenfed.metrics.fairness import plain_cells, records
from evenfed.metrics.histogram import Histogram, log_odds
from evenfed.metrics.scoring import Predictions, Rows, Vector, ratio
from evenfed.metrics.tallies import Tally, join, tally
from evenfed.options.evaluation import THRESHOLD, EvaluationOptions
from evenfed.packing import message
from evenfed.summary import Evaluation, PooledEvaluation

SUMS = ("rows", "events", "expected", "squared errors", "events flagged", "others flagged")


@dataclass(frozen=True)
class Event:
    """The positive one of two classes."""

    index: int
    label: Any
    threshold: float

    @classmethod
    def choose(
        cls, classes: Sequence[Any] | None, options: EvaluationOptions, key: Callable[[Any], str]
    ) -> "Event | None":
        """As the options say. Labels with the same `key` are one."""
        if classes is None or len(classes) != 2:
            if options.positive is None and options.threshold is None:
                return None
            name = "--threshold" if options.positive is None else "--positive"
            has = "is a number" if classes is None else f"has {len(classes):,}"
            raise InputError(f"{name} is for a target of two classes, and this one {has}. Leave it out.")
        wanted = classes[1] if options.positive is None else options.positive
        same = [one for one in classes if str(one) == str(wanted)] or [
            one for one in classes if key(one) == key(wanted)
        ]
        if not same:
            known = choose_from(wanted, list(map(str, classes)))
            raise InputError(f'--positive names "{wanted}", which is not a class of the target.{known}')
        return cls(list(classes).index(same[0]), same[0], options.threshold or THRESHOLD)


@message
@dataclass(eq=False)
class Risks:
    """By client. NaN is what the predictions cannot tell: labels give no AUC, and scores no calibration."""

    sums: Vector  # (clients, SUMS)
    slopes: Vector
    ranking: Tally | None  # of AUC

    @property
    def bins(self) -> Histogram | None:
        return self.ranking.detail.histograms[0] if self.ranking and self.ranking.detail else None

    @property
    def has_probabilities(self) -> bool:
        return bool(np.isfinite(self.sums[:, SUMS.index("expected")]).all())

    def miscalibrated(self) -> np.ndarray:
        """The clients whose events are over three standard deviations, and a quarter, from those expected."""
        rows, events, expected = self.sums.T[:3]
        rarer = np.minimum(expected, rows - expected)
        return np.abs(events - expected) > np.maximum(3 * np.sqrt(rarer) + 1, rarer / 4)

    def coarsened(self) -> "Risks":
        """As it may leave a site: exact log odds would tell the server too much of a row."""
        if not (self.ranking and self.ranking.detail and self.bins):
            return self
        detail = replace(self.ranking.detail, histograms=[self.bins.rounded()])
        return replace(self, ranking=replace(self.ranking, detail=detail))


class Said(NamedTuple):
    """What happened in each row, and what a model said of it."""

    happened: np.ndarray
    scores: Vector | None  # from 0 to 1, rising with the risk
    flagged: np.ndarray | None  # the rows at or over the threshold
    are_chances: bool

    def only(self, rows: np.ndarray) -> "Said":
        scores, flagged = (None if one is None else one[rows] for one in (self.scores, self.flagged))
        return Said(self.happened[rows], scores, flagged, self.are_chances)

    def sums(self, rows: Rows) -> Vector:
        """Of (clients, SUMS)."""
        happened, scores, flagged, are_chances = self
        sums = np.full((len(SUMS), len(rows.counts)), np.nan)
        sums[:2] = rows.counts, rows.sums(happened)
        if scores is not None and are_chances:
            sums[2:4] = rows.sums(scores), rows.sums((scores - happened) ** 2)
        if flagged is not None:
            sums[4:] = rows.sums(flagged & happened), rows.sums(flagged & ~happened)
        return np.ascontiguousarray(sums.T)


def said_of(happened: np.ndarray, chances: Vector, threshold: float, are_chances: bool) -> Said:
    """Of a trained model. One that gives no probabilities flags the class that it predicts."""
    return Said(happened, chances, chances >= (threshold if are_chances else 0.5), are_chances)


def risks(said: Said, rows: Rows) -> Risks:
    found, ranking = np.full(len(rows.counts), np.nan), None
    if (scores := said.scores) is not None:
        truth = said.happened.astype(np.int32)
        predictions = Predictions(truth, np.column_stack([1 - scores, scores]))
        ranking = tally("auc", truth, predictions, rows.bounds, classes=2, detail=True)
        if said.are_chances:
            found = slopes(log_odds(scores), truth, np.ones(len(truth), np.int8), rows)
    return Risks(said.sums(rows), found, ranking)


def join_risks(parts: Sequence[Risks | None]) -> Risks:
    """Sites' as one, in order. None is a client that did not answer."""
    sums = [part.sums if part else np.zeros((1, len(SUMS))) for part in parts]
    found = [part.slopes if part else [np.nan] for part in parts]
    return Risks(
        np.concatenate(sums), np.concatenate(found), join([part.ranking if part else None for part in parts])
    )


def by_client(found: Risks) -> list[Evaluation]:
    auc = found.ranking.scores if found.ranking else np.full(len(found.slopes), np.nan)
    return _entries(found.sums, auc, found.slopes)


def pooled(found: Risks, event: Event) -> PooledEvaluation:
    bins = found.bins
    auc, slope = 100 * bins.auc() if bins else np.nan, np.nan
    if bins and found.has_probabilities:
        slope = pooled_slope(bins)
    return {"positive": event.label, "threshold": event.threshold, **overall(found.sums, auc, slope)}


def overall(sums: Vector, auc: float, slope: float) -> Evaluation:
    """Of several clients' rows together."""
    (entry,) = _entries(sums.sum(axis=0, keepdims=True), np.array([auc]), np.array([slope]))
    told = sums[np.isfinite(sums[:, SUMS.index("events flagged")])]  # a site may withhold these
    if len(told) < len(sums) and (2 * _by_class(told) > _by_class(sums)).all():
        (some,) = _entries(told.sum(axis=0, keepdims=True), np.array([auc]), np.array([slope]))
        entry["sensitivity"], entry["specificity"] = some["sensitivity"], some["specificity"]
        entry["ppv"] = some["ppv"]
    return entry


def _by_class(sums: Vector) -> Vector:
    rows, events = sums[:, :2].sum(axis=0)
    return np.array([events, rows - events])


def _entries(sums: Vector, auc: Vector, slope: Vector) -> list[Evaluation]:
    rows, events, expected, squares, hits, false_alarms = sums.T
    columns: dict[str, Any] = {
        "auc": auc,
        "brier": ratio(squares, rows, np.nan),
        "observed_expected": ratio(events, expected, np.nan),
        "calibration_slope": slope,
        "sensitivity": 100 * ratio(hits, events, np.nan),
        "specificity": 100 - 100 * ratio(false_alarms, rows - events, np.nan),
        "ppv": 100 * ratio(hits, hits + false_alarms, np.nan),
    }
    cells = {"events": events.astype(np.int64).tolist()} | {
        key: plain_cells(one) for key, one in columns.items()
    }
    return records(cells)

"""What a survival run makes of event times. It is worked out where the rows are, and never sent."""

from collections.abc import Sequence

import numpy as np

from evenfed.data.lazy import blocks
from evenfed.exchange import Vector
from evenfed.exchange.backend import Backend
from evenfed.exchange.keeping import PERSONAL, SAVED_MODEL, SHARED, Keep, Kept
from evenfed.summary import RiskGroup, SurvivalCurves
from evenfed.tasks.hazards import Baselines, kaplan_meier

_TIMES = 61
_FOLLOWED = 0.9  # of the rows end within the curves; beyond, few are at risk
_MOST_GROUPS, _EVENTS_A_GROUP = 4, 10


def survival_of(
    backend: Backend, model: Vector, personal: bool, folds: Sequence[Kept | None] = ()
) -> tuple[Baselines | None, SurvivalCurves | None]:
    """The model's baseline hazards, and the curves of its test rows or of those that the folds tested."""
    if not backend.task.has_events:
        return None, None
    own, of_folds = backend.kept_in_sight(Keep(SAVED_MODEL, model, personal, np.zeros(1)), folds)
    if not own:
        return None, None
    return _baselines(own), _curves(of_folds or own)


def _curves(kept: Sequence[Kept]) -> SurvivalCurves | None:
    """Rows in groups of equal size by their risk. A client that never trained has no predicted survival."""
    truth = np.concatenate([one.truth for one in kept])
    if not len(truth):
        return None
    times = np.linspace(0, np.quantile(truth[:, 0], _FOLLOWED), _TIMES)
    outputs = np.concatenate([one.outputs.get(PERSONAL, one.outputs[SHARED]) for one in kept])
    baselines, counts = _baselines(kept), np.concatenate([one.counts for one in kept])
    owners = np.repeat(np.arange(len(counts)), counts)
    known = np.isfinite(baselines.followed(owners))
    truth, outputs, owners = truth[known], outputs[known], owners[known]
    if not truth[:, 1].any():
        return None

    def mean_survival(rows: np.ndarray) -> Vector:
        pieces = (rows[block] for block in blocks(len(rows), times.shape))
        chances = (baselines.survival(outputs[some], owners[some], times, False) for some in pieces)
        return sum((one.sum(axis=0) for one in chances), np.zeros(_TIMES)) / len(rows)

    count = int(np.clip(truth[:, 1].sum() // _EVENTS_A_GROUP, 1, _MOST_GROUPS))
    group = np.quantile(outputs[:, 0], np.arange(1, count) / count).searchsorted(outputs[:, 0])
    members = (np.flatnonzero(group == one) for one in np.unique(group))
    groups = [_group(truth[rows], mean_survival(rows), times) for rows in members]
    return {"times": times.tolist(), "groups": groups}


def _baselines(kept: Sequence[Kept]) -> Baselines:
    return Baselines.joined([one.baselines for one in kept if one.baselines])


def _group(truth: np.ndarray, predicted: Vector, times: Vector) -> RiskGroup:
    observed = (100 * kaplan_meier(truth, times)).tolist()
    return {
        "rows": len(truth),
        "events": int(truth[:, 1].sum()),
        "predicted": (100 * predicted).tolist(),
        "observed": [
            one if time <= truth[:, 0].max() else None for time, one in zip(times, observed, strict=True)
        ],
    }

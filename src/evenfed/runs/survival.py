"""What a survival run makes of event times. It is worked out where the rows are, and never sent."""

from collections.abc import Sequence

import numpy as np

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
    return Baselines.joined([one.baselines for one in own if one.baselines]), _curves(of_folds or own)


def _curves(kept: Sequence[Kept]) -> SurvivalCurves | None:
    """Rows in groups of equal size by their risk. A client that never trained has no predicted survival."""
    truth = np.concatenate([one.truth for one in kept])
    if not len(truth):
        return None
    times = np.linspace(0, np.quantile(truth[:, 0], _FOLLOWED), _TIMES)
    outputs = [one.outputs.get(PERSONAL, one.outputs[SHARED]) for one in kept]
    predicted = np.concatenate([_predicted(*pair, times) for pair in zip(kept, outputs, strict=True)])
    known = np.isfinite(predicted[:, 0])
    truth, predicted, risks = truth[known], predicted[known], np.concatenate(outputs)[known, 0]
    if not truth[:, 1].any():
        return None
    count = int(np.clip(truth[:, 1].sum() // _EVENTS_A_GROUP, 1, _MOST_GROUPS))
    group = np.quantile(risks, np.arange(1, count) / count).searchsorted(risks)
    groups = [_group(truth[group == one], predicted[group == one], times) for one in np.unique(group)]
    return {"times": times.tolist(), "groups": groups}


def _predicted(kept: Kept, outputs: np.ndarray, times: Vector) -> Vector:
    assert kept.baselines is not None
    return kept.baselines.survival(outputs, np.repeat(np.arange(len(kept.counts)), kept.counts), times, False)


def _group(truth: np.ndarray, predicted: Vector, times: Vector) -> RiskGroup:
    observed = (100 * kaplan_meier(truth, times)).tolist()
    return {
        "rows": len(truth),
        "events": int(truth[:, 1].sum()),
        "predicted": (100 * predicted.mean(axis=0)).tolist(),
        "observed": [
            one if time <= truth[:, 0].max() else None for time, one in zip(times, observed, strict=True)
        ],
    }

"""The part of a summary that says who is served how well, ready for JSON."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from evenfed.metrics import risk
from evenfed.metrics.calibration import calibration
from evenfed.metrics.diagnostics import Appraisal
from evenfed.metrics.fairness import marked_names, plain, plain_cells, records
from evenfed.metrics.risk import Event
from evenfed.metrics.skill import Skill
from evenfed.metrics.tallies import Tally, fairness_metrics, loss_metrics
from evenfed.metrics.uncertainty import Assessment, assess, assess_change, clearly_better
from evenfed.summary import Intervals, Results


def results(
    names: Sequence[str],
    counts: np.ndarray | None,
    tally: Tally,
    appraisal: Appraisal,
    event: Event | None,
    *,
    seed: int,
    baseline: Tally | None = None,
    others: dict[str, Tally] | None = None,
) -> Results:
    """The fairness metrics, the clients and the uncertainty of a model's test rows.

    All tallies have detail, and `tally` was paired with the baseline's model. `counts` has each client's
    training, validation and test rows.
    """
    others, guess, risks = others or {}, appraisal.guesses[0], appraisal.risks
    with np.errstate(over="ignore", invalid="ignore"):  # scores near the float's limit give null intervals
        own = assess(tally, seed)
        change = Assessment() if baseline is None else assess_change(tally, baseline, seed)
        alone = clearly_better(others["alone"], tally) if "alone" in others else None
        skill = Skill(tally, guess)
        base_rate = None if own.worse is None else skill.explains(own.worse) & ~appraisal.served_badly

    def cells(values: np.ndarray | None) -> list[float | None]:
        return [None] * len(names) if values is None else plain_cells(values)

    named = partial(marked_names, names)
    columns: dict[str, Any] = {"client": names}
    if counts is None:
        columns["test"] = tally.counts.tolist()
    else:
        columns |= dict(zip(("train", "validation", "test"), counts.T.tolist(), strict=True))
    columns |= {"score": cells(tally.scores), "low": cells(own.low), "high": cells(own.high)}
    columns |= {"loss": cells(tally.losses), "baseline": cells(None if baseline is None else baseline.scores)}
    if baseline is not None:
        columns |= {"change_low": cells(change.low), "change_high": cells(change.high)}
    columns |= {name: cells(other.scores) for name, other in others.items()}
    if "shared" in others:
        columns.setdefault("alone", cells(None))
    columns["no_skill"] = cells(guess.scores)
    columns["evaluation"] = risk.by_client(risks) if risks else cells(None)
    return {
        "test": fairness_metrics(tally),
        "test_loss": loss_metrics(tally),
        "baseline": None if baseline is None else fairness_metrics(baseline),
        "no_skill": fairness_metrics(guess),
        "evaluation": risk.pooled(risks, event) if risks and event else None,
        "calibration": calibration(risks.bins) if risks and risks.bins and risks.has_probabilities else None,
        "clients": records(columns),
        "subgroups": None,
        "uncertainty": {
            "test": cast(Intervals, _intervals(own)),
            "change": _intervals(change),
            "noise_share": plain(own.noise_share),
            "unscored": int((~np.isfinite(tally.scores)).sum()),
            "behind": named(own.worse),
            "worse_off": named(change.worse),
            "better_off": named(change.better),
            "better_alone": named(alone),
            "skill": [plain(limit) for limit in skill.interval],
            "base_rate": named(base_rate),
        },
    }


def _intervals(assessment: Assessment) -> Intervals | None:
    return {key: [plain(low), plain(high)] for key, (low, high) in assessment.intervals.items()} or None

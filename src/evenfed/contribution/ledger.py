"""Each client's line: its contribution, its reward and what it gains by joining."""

from typing import Any, cast

import numpy as np

from evenfed.contribution.payouts import payouts, shares
from evenfed.contribution.utility import ROUNDING, Valuation
from evenfed.exchange import Indexes, Vector
from evenfed.metrics.fairness import plain
from evenfed.registry import METRICS
from evenfed.summary import ContributionEntry, RunSummary, by_name

_NEGLIGIBLE = 0.01  # of the typical contribution's size
_NEGLIGIBLE_COSINE = 0.1  # r never reaches 0, and only decays toward its floor


def ledger(
    valuation: Valuation, members: Indexes, run: RunSummary, budget: float | None, *, by_cosine: bool
) -> tuple[dict[str, Any], list[ContributionEntry]]:
    """The summary's "joining" and "clients". `run` is the summary of the models that clients get."""
    entries = run["clients"]
    values, margins = np.zeros(len(entries)), np.zeros(len(entries))
    values[members] = valuation.values
    margins[members] = 0.0 if valuation.margins is None else valuation.margins
    spread = np.full(len(entries), np.nan) if valuation.margins is None else margins
    parts = shares(np.where(values > ROUNDING, values, 0.0))
    alone, scores = (
        np.array([by_name(entry)[key] for entry in entries], float) for key in ("alone", "score")
    )
    gains = METRICS[run["metric"]].sign * (scores - alone) + 0.0
    figures = {
        "contribution": values,
        "low": values - spread,
        "high": values + spread,
        "share": parts,
        "payout": [None] * len(entries) if budget is None else payouts(parts, budget),
        "alone": alone,
        "score": scores,
        "gain": gains,
    }
    found = findings(values, margins, _NEGLIGIBLE_COSINE if by_cosine else _NEGLIGIBLE)
    both = np.isfinite(gains)
    means: dict[str, Any] = {
        key: plain(np.mean(figures[key], where=both)) if both.any() else None
        for key in ("alone", "score", "gain")
    }
    joining = means | {
        "correlation": pearson(alone[both], scores[both]),
        "better_alone": run["uncertainty"]["better_alone"],
    }
    lines = [
        {
            **{key: by_name(entry)[key] for key in ("client", "train", "validation", "test")},
            **{key: plain(column[place]) for key, column in figures.items()},
            "finding": found[place],
        }
        for place, entry in enumerate(entries)
    ]
    return joining, cast(list[ContributionEntry], lines)


def findings(values: Vector, margins: Vector, negligible: float) -> list[str]:
    """For each client "adds", "harms", "nothing", or "unclear" where its interval leaves that open."""
    least = max(negligible * np.median(np.abs(values)), ROUNDING)
    cases = [values - margins > least, values + margins < -least, np.abs(values) + margins <= least]
    return np.select(cases, ["adds", "harms", "nothing"], "unclear").tolist()


def pearson(one: Vector, other: Vector) -> float | None:
    """The correlation, or None where it says nothing: of two clients, or of equal scores."""
    if len(one) < 3 or not (np.ptp(one) and np.ptp(other)):
        return None
    return plain(np.corrcoef(one, other)[0, 1])

"""Each client's line: its contribution, its share and payout, and what it gains by joining."""

from fractions import Fraction
from typing import Any, cast

import numpy as np

from evenfed.contribution.utility import ROUNDING, Valuation
from evenfed.exchange import Indexes, Vector
from evenfed.metrics.fairness import plain
from evenfed.registry import METRICS
from evenfed.summary import ContributionEntry, RunSummary, by_name

_NEGLIGIBLE = 0.01  # of the typical contribution's size
_NEGLIGIBLE_COSINE = 0.1  # r never reaches 0, and only decays toward its floor


def ledger(
    valuation: Valuation,
    members: Indexes,
    run: RunSummary,
    budget: float | None,
    *,
    by_cosine: bool,
    is_noise: bool = False,
) -> tuple[dict[str, Any], list[ContributionEntry]]:
    """The summary's "joining" and "clients". `run` is the summary of the models that clients get.

    `is_noise` says that all clients together achieved nothing clear, so that nobody is found to add or harm.
    """
    entries = run["clients"]
    values, margins = np.zeros(len(entries)), np.zeros(len(entries))
    values[members] = valuation.values
    margins[members] = 0.0 if valuation.margins is None else valuation.margins
    spread = np.full(len(entries), np.nan) if valuation.margins is None else margins
    parts = shares(np.where(values > ROUNDING, values, 0.0))
    alone, scores = np.array([(entry["alone"], entry["score"]) for entry in entries], float).T
    gains = METRICS[run["metric"]].sign * (scores - alone) + 0.0
    columns = {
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
    doubtful = ("adds", "harms") if is_noise else ()
    found = ["unclear" if finding in doubtful else finding for finding in found]
    if valuation.better_without is not None:
        for place in members[~valuation.better_without]:
            found[place] = "unclear" if found[place] == "harms" else found[place]
    both = np.isfinite(gains)
    joining: dict[str, Any] = {
        key: plain(np.mean(columns[key], where=both)) if both.any() else None
        for key in ("alone", "score", "gain")
    }
    joining["correlation"] = pearson(alone[both], scores[both])
    joining["better_alone"] = run["uncertainty"]["better_alone"]
    lines = [
        {
            **{key: by_name(entry)[key] for key in ("client", "train", "validation", "test")},
            **{key: plain(column[place]) for key, column in columns.items()},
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
    """The correlation, or None where it says nothing: of two clients, or of equal scores.

    That of scores alone with rewarded scores is 1 without any collaboration, so it is read beside the gain.
    """
    if len(one) < 3 or not (np.ptp(one) and np.ptp(other)):
        return None
    return plain(np.corrcoef(one, other)[0, 1])


def shares(values: Vector) -> Vector:
    """Each one's part of the positive values; all zero if there are none."""
    positive = np.maximum(values, 0.0)
    return positive / (positive.sum() or 1.0)


def payouts(parts: Vector, budget: float) -> list[float]:
    """The budget in whole cents, by largest remainders. Where nobody has a part, it is split evenly."""
    claims = [Fraction(part) for part in parts.tolist()] if parts.any() else [Fraction(1)] * len(parts)
    whole, cents = sum(claims), round(Fraction(budget) * 100)
    paid, remainders = map(list, zip(*(divmod(claim * cents, whole) for claim in claims), strict=True))
    for client in sorted(range(len(paid)), key=remainders.__getitem__, reverse=True)[: cents - sum(paid)]:
        paid[client] += 1
    return [amount / 100 for amount in paid]

"""The part of a summary that says how well each subgroup is served, and which stand out beyond chance."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evenfed.metrics.changes import Change
from evenfed.metrics.diagnostics import ranking_within
from evenfed.metrics.fairness import plain_cells, records
from evenfed.metrics.group_sums import BASELINE, GUESS, MODEL
from evenfed.metrics.group_tallies import GroupTallies
from evenfed.metrics.noise import noise_of
from evenfed.metrics.scoring import Vector, ratio
from evenfed.metrics.skill import Skill
from evenfed.metrics.tallies import Tally
from evenfed.metrics.uncertainty import discoveries, on_roster, shortfalls
from evenfed.registry import METRICS
from evenfed.summary import SubgroupEntry


class Column(NamedTuple):
    name: str
    values: Sequence[str | None]
    tallies: GroupTallies


def subgroup_entries(columns: Sequence[Column], risk: tuple[bool, bool] | None) -> list[SubgroupEntry]:
    """`risk`, for two classes, says whether the model gives probabilities, and whether it flags rows.

    A group is set beside the other rows of its column. The tests of all columns count together.
    """
    with np.errstate(all="ignore"):
        each = [_figures(column, risk) for column in columns]
        if not each:
            return []
        cells = {key: np.concatenate([one[key] for one in each]) for key in each[0]}
        behind, by_auc = discoveries(cells.pop("shortfall")), discoveries(cells.pop("auc_shortfall"))
        gains, served_badly = cells.pop("gain"), cells.pop("miscalibrated") | by_auc
        by_column = np.split(behind, np.cumsum([len(column.values) for column in columns])[:-1])
        explained = np.concatenate(list(map(_explained, columns, by_column)))
        marks = {"behind": behind, "base_rate": explained & ~served_badly, "behind_by_auc": by_auc}
        marks |= {"worse_off": discoveries(-gains), "better_off": discoveries(gains)}
    plain = {key: plain_cells(one) if one.dtype.kind == "f" else one.tolist() for key, one in cells.items()}
    plain["findings"] = [[key for key in marks if marks[key][place]] for place in range(len(behind))]
    return records(plain)


def _figures(column: Column, risk: tuple[bool, bool] | None) -> dict[str, Any]:
    tallies, groups = column.tallies, len(column.values)
    ours, unknown = tallies.models[MODEL], np.full(groups, np.nan)
    slack = tallies.lost * METRICS[ours.metric].ranks
    low, high = _limits(ours)
    found = {
        "column": np.full(groups, column.name, object),
        "value": np.array(column.values, object),
        "rows": ours.counts,
        "score": ours.scores,
        "low": low,
        "high": np.where(slack > 0, np.minimum(high + slack, 100), high),
        "no_skill": tallies.models[GUESS].scores,
        "evaluation": np.full(groups, None),
        **dict.fromkeys(("baseline", "change_low", "change_high", "gain", "auc_shortfall"), unknown),
        "shortfall": _shortfalls(ours, slack),
        "miscalibrated": np.zeros(groups, bool),
    }
    if len(tallies.models) > BASELINE:
        found |= _change(ours, tallies.models[BASELINE])
    if risk:
        risks, entries = tallies.risks(*risk)
        found["evaluation"] = np.array(entries, object)
        found["miscalibrated"] = risks.miscalibrated() & (ranking_within(risks.ranking)[0] > 0)
        if risks.ranking and not METRICS[ours.metric].ranks:
            found["auc_shortfall"] = _shortfalls(risks.ranking, tallies.lost)
    return found


def _limits(tally: Tally) -> list[Vector]:
    if not (chosen := np.isfinite(tally.scores)).any():
        return [np.full(len(chosen), np.nan)] * 2
    return [on_roster(limit, chosen) for limit in noise_of(tally, chosen).client_limits()]


def _shortfalls(tally: Tally, slack: Vector) -> Vector:
    """Groups count by their rows, since a group of two would drown the others' plain mean in noise."""
    if (chosen := np.isfinite(tally.scores)).sum() < 2:
        return np.full(len(chosen), np.nan)
    noise = noise_of(tally, chosen)
    found = shortfalls(noise, noise.sizes / noise.sizes.sum())
    return on_roster(np.maximum(found - ratio(slack[chosen], np.sqrt(noise.smoothed)), 0), chosen)


def _change(after: Tally, before: Tally) -> dict[str, Vector]:
    """AUCs come unpaired, as if from different rows, so their change has a wider interval than it needs."""
    found = {"baseline": before.scores}
    if not (chosen := np.isfinite(after.scores) & np.isfinite(before.scores)).any():
        return found
    paired = None if before.detail is None or before.detail.paired is None else before.detail.paired[chosen]
    change = Change(noise_of(after, chosen), noise_of(before, chosen), paired)
    figures = zip(
        ("change_low", "change_high", "gain"), (*change.client_limits(), change.gains()), strict=True
    )
    return found | {key: on_roster(values, chosen) for key, values in figures}


def _explained(column: Column, behind: np.ndarray) -> np.ndarray:
    ours, guess = column.tallies.models[MODEL], column.tallies.models[GUESS]
    return Skill(ours, guess).explains(behind, ours.counts)

"""--fair-over subgroup: which subgroups q weighs, and which values of q are tried for them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.errors import InputError, counted, shown, some_names
from evenfed.exchange import Evaluate
from evenfed.exchange.aggregator import FEWEST_MEMBERS
from evenfed.exchange.by_group import ByGroup
from evenfed.exchange.groups import GroupNames, Groups, ListGroups
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.search.choice import Candidate, affordable, choose, gain

FEWEST_ROWS = 20  # training rows of a subgroup, over all clients
MOST_GROUPS = 100
_MOST_REFINEMENTS, _POINTS = 3, 3


@dataclass(frozen=True)
class Subgroups:
    groups: Groups
    reason: str
    warnings: list[str]


def find_groups(engine: Engine) -> Subgroups:
    """The combinations of --subgroup's values. Tiny ones and rows with a missing cell are one more group."""
    listed: list[GroupNames] = engine.ask([ListGroups()], counted=False)[0]
    if not (columns := listed[0].columns):
        raise InputError(
            "--fair-over subgroup needs --subgroup. Name the column whose groups q is to weigh, or leave "
            "--fair-over out."
        )
    holders = Counter(name for own in listed for name in own.names)
    every = Groups(tuple(sorted(holders)), len(holders))
    (scores,) = engine.ask([ByGroup(Evaluate(engine.initial(), "train"), every)], counted=False)
    rows = scores.sums[0, :, 0]
    kept = np.flatnonzero(rows[:-1] >= FEWEST_ROWS)
    others = int(rows.sum() - rows[kept].sum())
    count, subject = len(kept) + (others >= FEWEST_ROWS), f"--subgroup {' by '.join(map(shown, columns))}"
    if count < 2:
        raise InputError(
            f"--fair-over subgroup needs two groups of {FEWEST_ROWS} training rows or more, and {subject} "
            f"gives {'one' if len(kept) else 'none'}. Name another column, or leave --fair-over out."
        )
    if count > MOST_GROUPS:
        raise InputError(
            f"--fair-over subgroup weighs {MOST_GROUPS} groups at most, and {subject} gives {count:,}. "
            "Name fewer columns, or ones with fewer values."
        )
    names = tuple(every.names[place] for place in kept)
    groups = Groups(names, len(kept) if count > len(kept) else int(rows[kept].argmax()))
    reason = f"q weighs the {count} groups of {subject}, across all clients."
    if others:
        where = "are one of them" if count > len(kept) else "count with the largest"
        reason += f" Rows with a missing cell or in a tiny group ({others:,} in training) {where}."
    warnings = []
    if withheld := sum(own.withheld for own in listed):
        warnings.append(
            f"At {counted(withheld, 'site')}, a subgroup has fewer training or validation rows than the "
            "site's min_rows, so q counts those rows with its largest subgroup."
        )
    exposed = ["/".join(name) for name in names if holders[name] < FEWEST_MEMBERS]
    if exposed and len(listed) > 1 and not engine.backend.aggregator.transparent:
        warnings.append(
            f"Fewer than three sites have the subgroup {some_names(exposed)}, so --secure does not hide "
            "their own sums for it."
        )
    return Subgroups(groups, reason, warnings)


def refine_q(
    simplest: Candidate,
    others: Sequence[Candidate],
    options: TrainOptions,
    attempt: Callable[[list[Objective]], list[Candidate]],
) -> list[Candidate]:
    """`others`, and more values of q where --max-drop cuts the path off.

    A subgroup can be a large part of every client, so one step of q may cost many points of the mean.
    """
    found = list(others)
    for _ in range(_MOST_REFINEMENTS if simplest.groups and options.q is None else 0):
        path = [one for one in found if one.objective.weighting == simplest.objective.weighting]
        costly = [one for one in path if not affordable(one, simplest, options.max_drop)]
        if not costly:
            break
        first = min(costly, key=lambda one: one.objective.q)
        high = first.objective.q
        low = max(one.objective.q for one in (simplest, *path) if one.objective.q < high)
        best = choose(simplest, found, options.max_drop)
        if high <= 1.5 * low or gain(first, simplest)[0] <= gain(best, simplest)[0]:
            break
        between = np.linspace(low, high, _POINTS + 2)[1:-1].tolist()
        if not (more := attempt([replace(simplest.objective, q=q) for q in between])):
            break
        found += more
    return found

"""Subgroups' figures, pooled over clients: their names, then each one's guess, then its scores."""

from dataclasses import replace
from functools import partial

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import counted, shown, some_names
from evenfed.exchange import ALL_ROWS, Vector
from evenfed.exchange.subgroup_names import ListSubgroups
from evenfed.exchange.subgroup_scores import ScoreSubgroups, SumTargets
from evenfed.metrics.group_sums import MODEL, Layout
from evenfed.metrics.group_tallies import GroupTallies
from evenfed.metrics.risk import Event
from evenfed.metrics.scoring import Rows
from evenfed.metrics.subgroups import Column, subgroup_entries
from evenfed.metrics.tallies import to_natural
from evenfed.pipeline.clients import Clients
from evenfed.registry import METRICS
from evenfed.summary import Results, SubgroupEntry


def score_subgroups(
    clients: Clients, engine: Engine, fitted: Fitted, event: Event | None, overall: Results
) -> tuple[list[SubgroupEntry], list[str]]:
    """The summary's entries, and warnings of the rows that sites kept back."""
    ask, backend = partial(engine.ask, counted=False), clients.backend
    (listed,) = ask([ListSubgroups()])
    # Sites know a column by its place, so one in which none has named a group is asked about too.
    groupings = [replace(one, values=one.values or (None,)) for one in listed]
    if backend.loss.stratified:  # one constant is as good as another
        guesses = [np.zeros((len(one.values), 1)) for one in groupings]
    else:
        (targets,) = ask([SumTargets(groupings, ALL_ROWS)])
        if not all(sums.any(axis=1).all() for sums in targets):  # such a group guesses from its test rows
            pairs = zip(targets, *ask([SumTargets(groupings, "test")]), strict=True)
            targets = [np.where(sums.any(axis=1, keepdims=True), sums, tested) for sums, tested in pairs]
        guesses = [_guesses(clients, np.nan_to_num(sums)) for sums in targets]
    positive, threshold = (event.index, event.threshold) if event else (None, 0.0)
    models, unit = (fitted.model, fitted.personalized, fitted.baseline), _unit(backend.metric, overall)
    (sums,) = ask([ScoreSubgroups(groupings, *models, guesses, positive, threshold, unit)])
    layout = Layout(backend.metric, backend.classes, fitted.baseline is not None, event is not None)
    with np.errstate(all="ignore"):
        columns = [
            Column(one.column, one.values, GroupTallies(layout, own))
            for one, own in zip(listed, sums, strict=True)
        ]
    rows = int(engine.roster.rows("test").sum())
    warnings = [warning for column in columns for warning in _warnings(column, rows, layout)]
    columns = [column for column in columns if column.values]
    return subgroup_entries(columns, (backend.loss.gives_probabilities, True) if event else None), warnings


def _guesses(clients: Clients, sums: Vector) -> Vector:
    """Each group's own commonest class, base rate or mean, as outputs."""
    task, guesses = clients.encoder.task, np.tile(clients.guess, (len(sums), 1)).astype(np.float64)
    for group in np.flatnonzero(sums.any(axis=1)):
        target: np.ndarray
        if task.classes:
            target = np.repeat(np.arange(len(task.classes)), sums[group].round().clip(0).astype(np.int64))
        elif task.has_exposure:
            target = sums[None, group, 1:]
        else:
            target = sums[group, 1:] / sums[group, 0]
        guesses[group] = task.guesses(target, Rows(np.array([0, len(target)])))[0]
    return guesses


def _unit(metric: str, overall: Results) -> float:
    """A power of two, which rounds nothing."""
    pooled = [one["pooled"] for one in (overall["test"], overall["no_skill"], overall["baseline"]) if one]
    largest = max((abs(to_natural(metric, value)) for value in pooled if value), default=1.0)
    return float(2.0 ** np.clip(np.round(np.log2(largest)), -500, 500))


def _warnings(column: Column, rows: int, layout: Layout) -> list[str]:
    tallies, warnings = column.tallies, []
    scored, by_class = int(tallies.models[MODEL].counts.sum()), int(tallies.by_class.sum())
    if scored < rows:
        warnings.append(
            f"The figures by {shown(column.name)} leave out {rows - scored:,} of "
            f"{counted(rows, 'test row')}, which sites did not report. A site keeps back a group too small "
            f"for its min_rows{', in rows or events' * METRICS[layout.metric].of_pairs}, and enough others "
            "to hide it."
        )
    if layout.has_risk and by_class < scored:
        warnings.append(
            f"The figures by {shown(column.name)} leave {counted(scored - by_class, 'more test row')} out of "
            "sensitivity, specificity and PPV, as a site had too few rows of a class in some group."
        )
    if layout.histograms and tallies.are_coarse.any():
        names = [column.values[group] or "no value" for group in np.flatnonzero(tallies.are_coarse).tolist()]
        warnings.append(
            f"The figures by {shown(column.name)} have no AUC for {some_names(names)}: sites report risks "
            "only for several rows together, and each has too few of these to rank them."
        )
    return warnings

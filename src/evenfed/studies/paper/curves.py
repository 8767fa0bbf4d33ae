"""The experiments that are pictures: histograms, accuracy by round, and the sweep of q."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from evenfed.report.chart import Chart, Kind, Series
from evenfed.report.findings import METRIC_LABELS
from evenfed.report.tables import Table
from evenfed.studies.paper.recipes import Method
from evenfed.studies.paper.results import SetResults, Spread, shown
from evenfed.studies.paper.tables import Section

_EDGES = np.arange(0, 101, 10)
_SOLVERS = ("q-FedAvg", "q-FedSGD")
_FASTER = {"synthetic": "q-FedSGD"}  # in the paper, second-hand like `REPORTED`
_ACCURACY = "test accuracy (%)"
_RANGE = "Dashes mark the lowest and the highest seed."
_MOST_DROP = 1.0  # in points: the paper's allowance when it chooses q


def histograms(results: SetResults, methods: Sequence[Method]) -> Section:
    columns = []
    for runs in map(results.finished, methods):
        counts = [np.histogram(np.round(list(run.scores.values()), 6), _EDGES)[0].tolist() for run in runs]
        columns.append([Spread.of(row[place] for row in counts) for place in range(len(_EDGES) - 1)])
    rows = [
        [f"{low} to {high}", *map(Spread.text, counts)]
        for (low, high), *counts in zip(pairwise(_EDGES), *columns, strict=True)
        if any(spread.mean for spread in counts)
    ]
    styles: list[tuple[Kind, str]] = [("dashed", "grey"), ("line", "blue")]
    outlines = [
        Series(kind, _EDGES.repeat(2), [0, *_means(column).repeat(2), 0], method.label, colour)
        for method, column, (kind, colour) in zip(methods, columns, styles, strict=True)
    ]
    chart = Chart("Clients by accuracy", _ACCURACY, "clients, on average over seeds", outlines)
    return Section(Table([_ACCURACY, *(method.label for method in methods)], rows), charts=[chart])


def efficiency(results: SetResults, methods: Sequence[Method]) -> Section:
    rounds = sorted({at for method in methods for run in results.outcomes[method] for at in run.curve})
    columns = [[results.spread(method, at, "curve") for at in rounds] for method in methods]
    rows = [[f"{at:,}", *map(Spread.text, spreads)] for at, *spreads in zip(rounds, *columns, strict=True)]
    series = [
        *_with_range(rounds, columns[0], _SOLVERS[0], "dots", "blue"),
        *_with_range(rounds, columns[1], _SOLVERS[1], "diamonds", "red"),
    ]
    title = f"Accuracy on all rows at q = {results.recipe.q:g}"
    chart = Chart(title, "round", _ACCURACY, series, _RANGE, x_log=True)
    findings = _leader(rounds, _means(columns[0]) - _means(columns[1]))
    if faster := _FASTER.get(results.recipe.name):
        findings.append(f"In the paper, {faster} is the faster on this set.")
    return Section(Table(["round", *_SOLVERS], rows), findings, [chart])


def sweep(results: SetResults, methods: Sequence[Method]) -> Section:
    keys = ("pooled", "worst10", "variance")
    columns = {key: [results.spread(method, key) for method in methods] for key in keys}
    rows = [
        [
            f"{method.q:g}",
            *(columns[key][place].text(key) for key in keys),
            *(shown(results.spread(method, key, "validation").mean, key) for key in keys[::2]),
        ]
        for place, method in enumerate(methods)
    ]
    headings = ["q", *(METRIC_LABELS[key] for key in keys), "val. all rows", "val. variance"]
    places = list(range(len(methods)))
    ticks = {float(place): f"{method.q:g}" for place, method in enumerate(methods)}
    accuracies = [
        *_with_range(places, columns["pooled"], METRIC_LABELS["pooled"], "dots", "blue"),
        *_with_range(places, columns["worst10"], METRIC_LABELS["worst10"], "diamonds", "red"),
    ]
    variances = _with_range(places, columns["variance"], "", "dots", "blue")
    charts = [
        Chart("Accuracy by q", "q", _ACCURACY, accuracies, _RANGE, x_ticks=ticks),
        Chart("Variance by q", "q", "variance of clients' accuracy (%²)", variances, _RANGE, x_ticks=ticks),
    ]
    return Section(Table(headings, rows), _choice(results, methods), charts)


def _with_range(
    x: Sequence[int], spreads: Sequence[Spread], label: str, kind: Kind, colour: str
) -> list[Series]:
    means = _means(spreads)
    ends = ([spread.low for spread in spreads], [spread.high for spread in spreads])
    return [
        *(Series("dashed", x, end, colour=colour) for end in ends if any(spread.std for spread in spreads)),
        Series("line", x, means, colour=colour),
        Series(kind, x, means, label, colour),
    ]


def _means(spreads: Sequence[Spread]) -> np.ndarray:
    return np.array([spread.mean for spread in spreads], dtype=float)


def _leader(rounds: Sequence[int], lead: np.ndarray) -> list[str]:
    """Which solver is ahead in the end and since when, from the first one's lead at each of `rounds`."""
    if not len(lead) or not abs(lead[-1]) > 0:
        return []
    since = 1 + max(np.flatnonzero(np.sign(lead) != np.sign(lead[-1])).tolist(), default=-1)
    return [
        f"On average {_SOLVERS[int(lead[-1] < 0)]} is ahead from round {rounds[since]:,} on, "
        f"and by {abs(lead[-1]):.1f} points at the end."
    ]


def _choice(results: SetResults, methods: Sequence[Method]) -> list[str]:
    """The paper's rule for q, on validation metrics averaged over seeds. The first method has q = 0."""
    accuracy, variance = (
        _means([results.spread(method, key, "validation") for method in methods])
        for key in ("pooled", "variance")
    )
    allowed = np.flatnonzero(accuracy >= accuracy[0] - _MOST_DROP)
    if not len(allowed):
        return []
    chosen = methods[allowed[variance[allowed].argmin()]]
    return [
        f"The paper's rule takes the least validation variance within {_MOST_DROP:g} point of q = 0's "
        f"validation accuracy. Here that is {chosen.label}; the paper's choice is q = {results.recipe.q:g}."
    ]

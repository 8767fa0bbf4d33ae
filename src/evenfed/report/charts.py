"""The charts of a run or an audit. Each is None where the summary has nothing for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from evenfed.report.chart import Chart, Kind, Series, Ticks, row_ticks
from evenfed.report.findings import Findings
from evenfed.report.words import INTERVAL
from evenfed.summary import ClientEntry

History = Sequence[Mapping[str, Any]]

MOST_NAMED = 24
MOST_ANNOTATED = 8
MOST_POINTS = 1200
MOST_STEPS = 400

# How a client is drawn by what is clear about it; the first is for all others.
Marks = Mapping[str, tuple[Kind, str, str]]
_CHANGES: Marks = {
    "": ("rings", "within noise", "grey"),
    "better_off": ("dots", "clearly better off", "blue"),
    "worse_off": ("diamonds", "clearly worse off", "red"),
}
_STANDING: Marks = {"": ("dots", "client", "blue"), "behind": ("diamonds", "clearly behind", "red")}
_STAGE_COLOURS = ("blue", "orange", "green", "purple", "sky", "red")


def scores(found: Findings) -> Chart | None:
    """Clients' scores, before and after: by name where they are few, and as curves where they are many."""
    if not found.scored:
        return None
    title = found.of_listed("Clients' scores" + ", before and after" * found.is_changed)
    if len(found.scored) > MOST_NAMED:
        series = [_curve(found, "score", "line", found.model_name, "blue")]
        caption = "A flatter curve serves clients more evenly."
        if found.is_changed:
            series.insert(0, _curve(found, "baseline", "dashed", found.baseline_name, "grey"))
            caption += " Each is sorted on its own."
        return Chart(title, "clients, from worst served to best (%)", found.scale.axis, series, caption)
    clients, ticks = _by_name(found, found.scored)
    rows, names = list(ticks), column(clients, "client")
    series = [Series("ranges", column(clients, "low"), rows, INTERVAL, "sky", ends=column(clients, "high"))]
    if found.is_changed:
        series.append(Series("rings", column(clients, "baseline"), rows, found.baseline_name, "grey", names))
    series.append(Series("dots", column(clients, "score"), rows, found.model_name, names=names))
    caption = "A gap between clients means little where their intervals overlap widely."
    return Chart(title, found.scale.axis, "", series, caption, y_ticks=ticks)


def changes(found: Findings) -> Chart | None:
    """Who gained and who lost: by name where clients are few, or else against how they were served before."""
    if not found.paired:
        return None
    title = found.of_listed("Who gained and who lost")
    axis = (
        "gain (points)" if found.scale.metric.percent else f"gain ({found.scale.gain} in {found.scale.label})"
    )
    if len(found.scored) > MOST_NAMED:
        before = np.array(column(found.paired, "baseline"))
        points, note = _points(found, found.paired, before, found.gains(), _CHANGES)
        level = Series("dashed", [before.min(), before.max()], [0, 0], colour="grey")
        caption = f"Above the line, a client scored better than before.{note}"
        return Chart(title, f"{found.baseline_name}: {found.scale.axis}", axis, [level, *points], caption)
    clients, ticks = _by_name(found, found.paired)
    rows = np.array(list(ticks))
    after, before, low, high = (
        found.sign * np.array(column(clients, key), float)
        for key in ("score", "baseline", "change_low", "change_high")
    )
    series = [
        Series("dashed", [0, 0], [-0.5, len(rows) - 0.5], colour="grey"),
        Series("ranges", low, rows, INTERVAL, "sky", ends=high),
        *_points(found, clients, after - before, rows, _CHANGES)[0],
    ]
    caption = "Right of the line, a client scored better than before."
    return Chart(title, axis, "", series, caption, y_ticks=ticks)


def sizes(found: Findings) -> Chart | None:
    """Score against client size."""
    clients = found.scored
    if len(clients) < 2:
        return None
    rows = np.array([one.get("train", 0) + one.get("validation", 0) + one["test"] for one in clients])
    measured = np.array(column(clients, "score"))
    points, note = _points(found, clients, rows, measured, _STANDING)
    if _have_room(np.log(rows), measured):
        points = [replace(series, annotate=True) for series in points]
    mean = Series("dashed", [rows.min(), rows.max()], [found.test["mean"]] * 2, "mean", "grey")
    caption = f"Small clients scatter more by chance alone.{note}"
    title = found.of_listed("Score and size")
    return Chart(title, "client's rows", found.scale.axis, [mean, *points], caption, x_log=True)


def tradeoff(found: Findings) -> Chart | None:
    """The validation mean and worst tenth at each q that auto tried, with its choice marked."""
    if (run := found.run) is None:
        return None
    shared = [entry for entry in run.get("candidates") or () if entry["kind"] == "shared"]
    shared = [entry for entry in shared if entry.get("model") != "blend"]  # those are all at one q
    chosen_q, weighting = run.get("q"), run.get("weighting")
    # Of a blend's two parts, the one whose q the summary gives.
    model = next((one.get("model") for one in shared[::-1] if one["chosen"] and one["q"] == chosen_q), None)
    shared = [entry for entry in shared if entry.get("model") == model]

    def preference(entry: Mapping[str, Any]) -> tuple[bool, ...]:
        return entry["chosen"], entry["weighting"] == weighting, entry["l2"] == run.get("l2")

    by_q = {entry["q"]: entry for entry in sorted(shared, key=preference)}
    if len(by_q) < 2:
        return None
    values = sorted(by_q)
    places = range(len(values))
    mean, worst = ([by_q[q]["validation"][key] for q in values] for key in ("mean", "worst10"))
    series = [
        Series("line", places, mean),
        Series("dots", places, mean, "mean client"),
        Series("dashed", places, worst, colour="red"),
        Series("diamonds", places, worst, found.label("worst10"), "red"),
    ]
    if chosen_q in by_q:
        place = values.index(chosen_q)
        series.append(Series("choice", [place] * 2, [mean[place], worst[place]], "chosen", "green"))
    what = f"blend's {model} part" if run.get("model") == "blend" else "shared model"
    caption = f"The {what} on validation rows. Pass --q to take another point."
    ticks = {float(place): f"{q:g}" for place, q in enumerate(values)}
    return Chart("The trade-off over q", "q", found.scale.axis, series, caption, x_ticks=ticks)


def importance(found: Findings, most: int = 15) -> Chart | None:
    """The columns that the trees gain most from."""
    if not (listed := found.run and found.run.get("importance")):
        return None
    shown = listed[:most][::-1]
    names, shares = [one["column"] for one in shown], [100 * one["share"] for one in shown]
    series = [Series("bars", [0.0] * len(shown), range(len(shown)), ends=shares, names=names)]
    caption = (
        "A column's share of all that the shared trees' splits gained on the rows that they learned from. "
        "Columns with many values get some by chance, and it says nothing of cause."
    )
    return Chart("Which columns matter", "percent of the gain", "", series, caption, y_ticks=row_ticks(names))


def training_loss(history: History) -> Chart | None:
    """The training loss by round."""
    rounds, losses = _steps(history, "train_loss")
    if len(rounds) < 2:
        return None
    trained = (row for row in history if row["train_loss"] is not None)
    stages = [(stage, list(rows)) for stage, rows in groupby(trained, lambda row: row["stage"])]
    series = [Series("line", rounds, losses)]
    if 1 < len(stages) <= len(_STAGE_COLOURS):
        series = [
            Series("line" if len(rows) > 1 else "dots", *_steps(rows, "train_loss"), stage, colour)
            for (stage, rows), colour in zip(stages, _STAGE_COLOURS, strict=False)
        ]
    caption = "Models are fitted in turn, each with its own objective, so the loss jumps." * (len(stages) > 1)
    log = 0 < 20 * min(losses) < max(losses)
    return Chart("Convergence", "round", "training loss", series, caption, y_log=log)


def validation(found: Findings, history: History) -> Chart | None:
    """The validation mean and worst tenth by round."""
    # A row without a loss scores a finished candidate, and a line through those would mean nothing.
    history = [row for row in history if row["train_loss"] is not None]
    mean, worst = _steps(history, "validation_mean"), _steps(history, "validation_worst10")
    if len(mean[0]) < 2:
        return None
    series = [Series("line", *mean, "mean client"), Series("dashed", *worst, found.label("worst10"), "red")]
    stages = {row["stage"] for row in history if row["validation_mean"] is not None}
    caption = "Models are fitted in turn, so the score falls where one starts afresh." * (len(stages) > 1)
    return Chart("Validation during training", "round", found.scale.axis, series, caption)


def column(clients: Sequence[Mapping[str, Any]], key: str) -> list[Any]:
    return [client[key] for client in clients]


def _by_name(found: Findings, clients: Sequence[ClientEntry]) -> tuple[list[ClientEntry], Ticks]:
    """Clients as the rows of a chart, with the lowest score on top, and the rows' labels."""
    clients = sorted(clients, key=lambda client: -found.sign * client["score"])
    return clients, row_ticks(column(clients, "client"))


def _have_room(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether points are few and far enough apart to have their names beside them."""
    if len(x) > MOST_ANNOTATED:
        return False
    near = (abs(x - x[:, None]) <= 0.3 * np.ptp(x)) & (abs(y - y[:, None]) <= 0.07 * np.ptp(y))
    return bool(near.sum() == len(x))


def _thinned(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indexes, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _curve(found: Findings, key: str, kind: Kind, label: str, colour: str) -> Series:
    ordered = np.sort([value for value in column(found.scored, key) if value is not None])[:: found.sign]
    shown = _thinned(len(ordered), MOST_STEPS)
    return Series(kind, 100 * shown / max(len(ordered) - 1, 1), ordered[shown], label, colour)


def _steps(history: History, key: str) -> tuple[list[int], list[float]]:
    rows = [row for row in history if row.get(key) is not None]
    rows = [rows[index] for index in _thinned(len(rows), MOST_STEPS)]
    return column(rows, "round"), column(rows, key)


def _points(
    found: Findings, clients: Sequence[ClientEntry], x: np.ndarray, y: np.ndarray, marks: Marks
) -> tuple[list[Series], str]:
    """Clients as points in the style of their finding, and a note if there were too many to draw."""
    names = column(clients, "client")
    groups = np.zeros(len(names), int)
    for group, finding in enumerate(marks):
        if marked := found.marked.get(finding):
            groups[[name in marked for name in names]] = group
    series, drawn = [], 0
    for group, (kind, label, colour) in enumerate(marks.values()):
        members = np.flatnonzero(groups == group)
        share = max(MOST_POINTS * len(members) // len(names), MOST_POINTS // 10)
        shown = members[np.argsort(y[members], kind="stable")][_thinned(len(members), share)]
        drawn += len(shown)
        if len(shown):
            series.append(Series(kind, x[shown], y[shown], label, colour, [names[index] for index in shown]))
    return series, f" {drawn:,} of {len(names):,} clients are drawn." * (drawn < len(names))

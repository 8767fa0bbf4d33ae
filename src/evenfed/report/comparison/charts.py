"""The mean against the worst tenth, with a point for each method."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from evenfed.report.chart import COLOURS, Axis, Chart, Kind, Series
from evenfed.report.comparison import privacy
from evenfed.report.comparison.tables import Standings
from evenfed.report.words import Entry, printable, shortened

if TYPE_CHECKING:
    from evenfed.report.figure import NotebookFigure

_SHAPES: tuple[Kind, ...] = ("dots", "squares", "diamonds", "rings")
_FEWEST_FOR_ZOOM, _LEAST_ZOOM = 3, 2
_REFERENCES = ("alone", "pooled")  # large rings, since a method often lands on one
# The size of a label, in percent of a small plot.
_LETTER_WIDTH, _LINE_HEIGHT = 1.7, 7.0


def trade_offs(standings: Standings) -> list[Chart]:
    """All methods; and the shared models on a scale of their own, where personal ones would crowd them."""
    if standings.summary.get("rehearsal"):
        return privacy.charts(standings)
    if not standings.ranked:
        return []
    shared = standings.kinds.get(False, [])
    charts = [_chart(standings, standings.ranked, "Mean against worst tenth")]
    means = [method["test"]["mean"] for method in standings.ranked]
    shared_means = [method["test"]["mean"] for method in shared]
    if len(shared) >= _FEWEST_FOR_ZOOM and np.ptp(means) > _LEAST_ZOOM * np.ptp(shared_means):
        charts.append(_chart(standings, shared, "The shared models, closer"))
    return charts


def trade_off_figure(standings: Standings) -> "NotebookFigure":
    """The charts for a paper, with one legend beside them."""
    from evenfed.report.figure import figure

    drawing = figure(*trade_offs(standings))
    legend, *others = filter(None, (axes.get_legend() for axes in drawing.axes))
    for repeated in others:
        repeated.remove()
    legend.set_loc("upper right")
    legend.set_bbox_to_anchor((-0.13, 1.08))
    legend.set_frame_on(False)
    width, height = drawing.get_size_inches()
    drawing.set_size_inches(width + 1.2, max(height, 0.5 + 0.21 * len(standings.ranked)))
    return drawing


def _chart(standings: Standings, methods: Sequence[Entry], title: str) -> Chart:
    order = [method["algorithm"] for method in standings.summary["methods"]]
    names = [method["algorithm"] for method in methods]
    x, y = (np.array([method["test"][key] for method in methods]) for key in ("mean", "worst10"))
    series = []
    for name, across, up, has_room in zip(names, x, y, _have_room(names, x, y), strict=True):
        turn, colour = divmod(order.index(name), len(COLOURS))  # the same sign in every chart
        shape: Kind = "choice" if name in _REFERENCES else _SHAPES[turn % len(_SHAPES)]
        label = shortened(printable(name), 30)
        series.append(Series(shape, [across], [up], label, list(COLOURS)[colour], [name], annotate=has_room))
    axis, corner = standings.scale.axis, "upper right" if standings.scale.metric.sign > 0 else "lower left"
    caption = f"Better is toward the {corner}. The table says which gaps are within noise."
    return Chart(title, f"mean client's {axis}", f"worst tenth's {axis}", series, caption)


def _have_room(names: Sequence[str], x: np.ndarray, y: np.ndarray) -> list[bool]:
    """Which points can be named beside them without covering another name."""
    across, up = Axis(x).place(x), Axis(y).place(y)
    widths = np.array([_LETTER_WIDTH * min(len(name), 22) for name in names])
    named = np.zeros(len(names), bool)
    for place in range(len(names)):
        is_level = abs(up - up[place]) < _LINE_HEIGHT
        is_near = is_level & (abs(across - across[place]) < np.maximum(widths, widths[place]) + 3)
        named[place] = not (is_near & named).any()
    return named.tolist()

"""A chart as inline SVG. Places are in percent, so it fits any width while its text keeps its size."""

import numpy as np
from markupsafe import Markup

from evenfed.report.chart import COLOURS, Axis, Chart, Series
from evenfed.report.words import printable, shortened

HEIGHT, ROW_HEIGHT = 220, 22

_SHAPES = {
    "dots": '<circle cx="{x:.2f}%" cy="{y:.2f}%" r="4">{title}</circle>',
    "rings": '<circle cx="{x:.2f}%" cy="{y:.2f}%" r="4">{title}</circle>',
    "choice": '<circle cx="{x:.2f}%" cy="{y:.2f}%" r="9">{title}</circle>',
    "squares": '<rect x="{x:.2f}%" y="{y:.2f}%" width="8" height="8">{title}</rect>',
    "diamonds": '<rect x="{x:.2f}%" y="{y:.2f}%" width="8" height="8">{title}</rect>',
    "ranges": '<line x1="{x:.2f}%" x2="{end:.2f}%" y1="{y:.2f}%" y2="{y:.2f}%">{title}</line>',
    "bars": '<line x1="{x:.2f}%" x2="{end:.2f}%" y1="{y:.2f}%" y2="{y:.2f}%">{title}</line>',
}
_X_TICK = Markup(
    '<line class="grid" x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/>'
    '<text x="{0:.2f}%" y="100%" dy="16" text-anchor="middle">{1}</text>'
)
_Y_TICK = Markup(
    '<line class="grid" x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>'
    '<text x="-8" y="{0:.2f}%" dy="4" text-anchor="end">{1}</text>'
)


def draw(chart: Chart) -> Markup:
    """The plot itself, with its tick labels."""
    across, up = chart.axes()
    parts = [_X_TICK.format(float(across.place(at)), label) for at, label in across.ticks.items()]
    parts += [_Y_TICK.format(100 - float(up.place(at)), label) for at, label in up.ticks.items()]
    for series in chart.series:
        x, y, ends = series.arrays()
        parts.append(_group(series, across.place(x), 100 - up.place(y), across.place(ends)))
    height = max(ROW_HEIGHT * len(chart.y_ticks), HEIGHT // 2) if chart.y_ticks else HEIGHT
    return Markup(
        '<div class="plot" style="margin-left:{}px">'
        '<svg role="img" aria-label="{}" height="{}">{}</svg></div>'
    ).format(_label_width(up), printable(chart.title), height, Markup().join(parts))


def swatch(series: Series) -> Markup:
    """A series's sign in the legend."""
    places = {"line": [0, 100], "dashed": [0, 100], "ranges": [10], "bars": [0]}.get(series.kind, [50])
    x = np.array(places, dtype=float)
    group = _group(Series(series.kind, x, x, colour=series.colour), x, np.full(len(x), 50), 100 - x)
    return Markup('<svg width="22" height="12" aria-hidden="true">{}</svg>').format(group)


def _group(series: Series, x: np.ndarray, y: np.ndarray, ends: np.ndarray) -> Markup:
    shown = np.flatnonzero(np.isfinite(x + y + ends)).tolist()
    if series.kind in ("line", "dashed"):
        content = Markup(
            '<svg viewBox="0 0 100 100" preserveAspectRatio="none"><polyline points="{}"/></svg>'
        ).format(" ".join(f"{x[index]:.2f},{y[index]:.2f}" for index in shown))
    else:
        content = Markup().join(_point(series, index, x[index], y[index], ends[index]) for index in shown)
    classes = series.kind + " crowded" * (len(shown) > 150 and series.kind in _SHAPES)
    return Markup('<g class="{}" color="{}">{}</g>').format(classes, COLOURS[series.colour], content)


def _point(series: Series, index: int, x: float, y: float, end: float) -> Markup:
    name = shortened(printable(series.names[index]), 60) if series.names else ""
    title = Markup("<title>{}</title>").format(name) if name else ""
    shape = Markup(_SHAPES[series.kind]).format(x=x, y=y, end=end, title=title)
    if not series.annotate:
        return shape
    side, anchor = (-8, "end") if x > 60 else (8, "start")
    label = Markup('<text x="{:.2f}%" y="{:.2f}%" dx="{}" dy="-5" text-anchor="{}">{}</text>')
    return shape + label.format(x, y, side, anchor, shortened(name, 22))


def _label_width(axis: Axis) -> int:
    """Room for the longest label, in pixels. Letters from U+1100 on are mostly twice as wide."""
    widths = (sum(13 if letter >= "\u1100" else 7 for letter in label) for label in axis.ticks.values())
    return 10 + max(widths, default=0)

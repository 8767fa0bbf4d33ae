"""Charts drawn with matplotlib, without pyplot and its global state."""

from io import BytesIO

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from evenfed.report.chart import COLOURS, Chart, Series
from evenfed.report.words import printable, shortened

_STYLES: dict[str, dict] = {
    "line": {},
    "dashed": {"linestyle": "--"},
    "dots": {"marker": "o", "linestyle": ""},
    "rings": {"marker": "o", "linestyle": "", "markerfacecolor": "none"},
    "choice": {"marker": "o", "linestyle": "", "markerfacecolor": "none", "markersize": 14},
    "squares": {"marker": "s", "linestyle": ""},
    "diamonds": {"marker": "D", "linestyle": ""},
}


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook even where pyplot was never loaded."""

    def png(self, dpi: int | None = None) -> bytes:
        picture = BytesIO()
        self.savefig(picture, format="png", dpi=dpi)
        return picture.getvalue()

    _repr_png_ = png


def figure(*charts: Chart) -> NotebookFigure:
    """The charts side by side."""
    rows = max(len(chart.y_ticks or ()) for chart in charts)
    drawing = NotebookFigure(figsize=(6.4 * len(charts), max(4, 1.5 + rows / 5)), layout="constrained")
    for axes, chart in zip(drawing.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
        _draw(axes, chart)
    texts = drawing.findobj(Text)
    fallbacks = _fonts_for({letter for text in texts for letter in text.get_text()})
    for text in texts:  # names are shown as typed, never as mathematics
        text.set(parse_math=False, usetex=False, fontfamily=[*text.get_fontfamily(), *fallbacks])
    return drawing


def _draw(axes: Axes, chart: Chart) -> None:
    artists = [_draw_series(axes, series) for series in chart.series]
    across, up = chart.axes()
    axes.set(xscale="log" if chart.x_log else "linear", yscale="log" if chart.y_log else "linear")
    axes.set_xticks(list(across.ticks), list(across.ticks.values()))
    axes.set_yticks(list(up.ticks), list(up.ticks.values()))
    axes.set(xlim=across.limits, ylim=up.limits, xlabel=chart.x_label, ylabel=chart.y_label, axisbelow=True)
    axes.set_title(chart.title, loc="left")
    axes.minorticks_off()
    axes.grid(color="#dde2e8", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    labelled = [index for index, series in enumerate(chart.series) if series.label]
    if labelled:
        legend = axes.legend([artists[index] for index in labelled], ["x"] * len(labelled), fontsize="small")
        for text, index in zip(legend.get_texts(), labelled, strict=True):
            text.set_text(chart.series[index].label)  # matplotlib would hide a label that starts with "_"


def _draw_series(axes: Axes, series: Series) -> Artist:
    x, y, ends = series.arrays()
    colour = COLOURS[series.colour]
    if series.kind in ("ranges", "bars"):
        return axes.hlines(y, x, ends, color=colour, linewidth=3 if series.kind == "ranges" else 9, zorder=1)
    if series.annotate:
        for name, across, up in zip(series.names, x, y, strict=True):
            label = shortened(printable(name), 22)
            axes.annotate(label, (across, up), (5, 4), textcoords="offset points", fontsize="small")
    faint = 0.4 if len(x) > 150 and "marker" in _STYLES[series.kind] else 1
    return axes.plot(x, y, color=colour, alpha=faint, **_STYLES[series.kind])[0]


def _fonts_for(letters: set[str]) -> list[str]:
    """Installed fonts for the letters that the default one lacks, such as Chinese."""
    default = FT2Font(font_manager.findfont(font_manager.FontProperties()))
    missing = {ord(letter) for letter in letters if not default.get_char_index(ord(letter))}
    families = []
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: "Sans" not in entry.name):
        if not missing:
            break
        if entry.name.startswith("Last Resort"):  # it has a placeholder for everything
            continue
        try:
            covered = missing & FT2Font(entry.fname).get_charmap().keys()
        except (OSError, RuntimeError):  # removed since matplotlib listed it
            continue
        if covered:
            families.append(entry.name)
            missing -= covered
    return families

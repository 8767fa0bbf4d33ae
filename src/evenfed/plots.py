"""The report's charts as matplotlib figures. Each function takes a `Run`, an audit, or the summary of one."""

from collections.abc import Mapping
from typing import Any, cast

from matplotlib.figure import Figure

from evenfed.errors import InputError
from evenfed.report import charts
from evenfed.report.chart import Chart
from evenfed.report.figure import figure
from evenfed.report.findings import Findings
from evenfed.summary import Summary

__all__ = ["changes", "convergence", "scores", "sizes", "tradeoff"]


def scores(run: Any) -> Figure:
    """Clients' scores beside the baseline's: by name with intervals, or as sorted curves for many clients."""
    return _drawn("no client has a score", charts.scores(_findings(run)))


def changes(run: Any) -> Figure:
    """Each client's gain over the baseline, against its baseline score."""
    return _drawn("there is no baseline, or no score differs from it", charts.changes(_findings(run)))


def sizes(run: Any) -> Figure:
    """Each client's score against its number of rows."""
    return _drawn("fewer than two clients have a score", charts.sizes(_findings(run)))


def tradeoff(run: Any) -> Figure:
    """The validation mean and worst tenth at each q that `auto` tried, with its choice marked."""
    return _drawn("the run did not try several values of q", charts.tradeoff(_findings(run)))


def convergence(run: Any) -> Figure:
    """The training loss and the validation scores by round. This one needs a `Run`."""
    history = getattr(run, "history", ())
    loss, validation = charts.training_loss(history), charts.validation(_findings(run), history)
    return _drawn("only a Run of several rounds has a history", loss, validation)


def _findings(run: Any) -> Findings:
    summary = getattr(run, "summary", run)
    if not isinstance(summary, Mapping) or "uncertainty" not in summary:
        raise InputError(
            f"A plot needs a Run, an audit or the summary of one, not this {type(run).__name__}."
        )
    return Findings(cast(Summary, summary))


def _drawn(otherwise: str, *wanted: Chart | None) -> Figure:
    available = [chart for chart in wanted if chart is not None]
    if not available:
        raise InputError(f"There is nothing to plot: {otherwise}.")
    return figure(*available)

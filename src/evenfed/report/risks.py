"""The table and the calibration plot of a model that gives the risk of an event."""

from collections.abc import Sequence

from evenfed.report.chart import Chart, Series
from evenfed.report.findings import Findings
from evenfed.report.tables import Cell, Table, number_cell
from evenfed.report.words import INTERVAL, class_label, target_of
from evenfed.summary import ClientEntry, Evaluation, by_name

# Each figure's heading, and a number with the decimals that suit it.
_FIGURES = {
    "auc": ("AUC", 10),
    "brier": ("Brier", 0.1),
    "observed_expected": ("O/E", 1),
    "calibration_slope": ("slope", 1),
    "sensitivity": ("sensitivity", 10),
    "specificity": ("specificity", 10),
    "ppv": ("PPV", 10),
}


def risk_heading(found: Findings) -> str:
    assert found.evaluation is not None
    risk = found.evaluation
    flagged = f", flagged from {100 * risk['threshold']:g}%" * (risk["brier"] is not None)
    return f"The risk that {target_of(found.summary['data'])} is {class_label(risk['positive'])}{flagged}"


def risk_table(found: Findings, clients: Sequence[ClientEntry]) -> Table | None:
    """All rows together, and then each of `clients`."""
    return evaluations_table(
        found, "client", [(one["client"], one.get("evaluation")) for one in clients if one["test"]]
    )


def evaluations_table(
    found: Findings, heading: str, named: Sequence[tuple[str, Evaluation | None]]
) -> Table | None:
    if not (pooled := found.evaluation):
        return None
    keys = [key for key in _FIGURES if by_name(pooled)[key] is not None]
    entries = [("all rows", pooled), *named]
    rows = (
        [Cell(name), Cell(f"{entry['events']:,}", entry["events"])]
        + [number_cell(by_name(entry)[key], _FIGURES[key][1]) for key in keys]
        for name, entry in entries
        if entry
    )
    return Table([heading, "events", *(_FIGURES[key][0] for key in keys)], rows)


def calibration(found: Findings) -> Chart | None:
    """How often the event happened, against its predicted risk."""
    if not (groups := found.summary.get("calibration")):
        return None
    predicted, observed, low, high = (
        [by_name(group)[key] for group in groups] for key in ("predicted", "observed", "low", "high")
    )
    most = max(*predicted, *high)
    names = [f"{group['rows']:,} rows" for group in groups]
    intervals = [
        Series("line", [risk, risk], limits, INTERVAL * (not place), "sky")
        for place, (risk, *limits) in enumerate(zip(predicted, low, high, strict=True))
    ]
    series = [
        Series("dashed", [0, most], [0, most], "as predicted", "grey"),
        *intervals,
        Series("dots", predicted, observed, "group of rows", names=names),
    ]
    caption = "All rows, grouped by predicted risk. Above the line, the model expects too few events."
    return Chart("Calibration", "predicted risk (%)", "events (%)", series, caption)

"""The report of a run or an audit, as one HTML page that needs nothing else."""

from itertools import islice
from pathlib import PureWindowsPath
from typing import NamedTuple

from evenfed.report import charts
from evenfed.report.charts import History
from evenfed.report.findings import Findings
from evenfed.report.html import fill, framed
from evenfed.report.tables import candidates_table, clients_rows, figures_table
from evenfed.report.words import INTERVAL, requirement_line
from evenfed.summary import Summary

MOST_CLIENTS = 1000
NOTEBOOK_CLIENTS = 100


def render(summary: Summary, history: History = (), most_clients: int = MOST_CLIENTS) -> str:
    """The text of report.html."""
    found = Findings(summary)
    listed = found.worst(most_clients)
    unscored = (client for client in summary["clients"] if client["score"] is None)
    listed += islice(unscored, most_clients - len(listed))
    tried = found.run and found.run.get("candidates")
    return fill(
        "report.html",
        summary=summary,
        found=found,
        source=PureWindowsPath(summary["data"]["source"]).name,  # which knows both kinds of slash
        requirements=[requirement_line(entry) for entry in found.audit["requirements"]]
        if found.audit
        else [],
        headline=_headline(found),
        figures=figures_table(found, full=True),
        clients=clients_rows(found, listed, full=True),
        candidates=candidates_table(found, tried) if tried else None,
        scores=charts.scores(found),
        changes=charts.changes(found),
        sizes=charts.sizes(found),
        tradeoff=charts.tradeoff(found),
        training=[charts.training_loss(history), charts.validation(found, history)],
    )


def notebook(summary: Summary, history: History = ()) -> str:
    """The report as a notebook's output, with fewer clients so that the notebook stays small."""
    return framed(render(summary, history, NOTEBOOK_CLIENTS))


class Tile(NamedTuple):
    """One of the few figures at the top. `tone` is "good" or "bad" where `change` is beyond noise."""

    label: str
    value: str
    notes: list[str]
    change: str = ""
    tone: str = ""


def _headline(found: Findings) -> list[Tile]:
    if len(found.scored) < 2:
        return []
    notes = [f"of {len(found.scored):,} clients"]
    notes += [f"{len(found.marked['worse_off']):,} clearly worse off"] * found.is_changed
    behind = Tile("clearly behind", f"{len(found.marked['behind']):,}", notes)
    return [*(_tile(found, key) for key in ("mean", "worst10", "best10")), behind]


def _tile(found: Findings, key: str) -> Tile:
    scale, value = found.scale, found.test[key]
    tile = Tile(
        found.label(key), scale.score(value), [f"{INTERVAL} {scale.interval(found.uncertainty['test'][key])}"]
    )
    if not found.is_changed or found.baseline is None or None in (value, found.baseline[key]):
        return tile
    change = value - found.baseline[key]
    tile.notes.append(f"{found.baseline_name} {scale.score(found.baseline[key])}")
    tone = ("good" if found.sign * change > 0 else "bad") * found.is_clear(key)
    return tile._replace(change=scale.number(change, signed=True), tone=tone)

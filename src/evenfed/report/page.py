"""HTML pages that need nothing else, and the one of a run or an audit. All that goes in is escaped."""

from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from evenfed.errors import counted
from evenfed.report import charts, svg
from evenfed.report.charts import History
from evenfed.report.coefficients import coefficients_view
from evenfed.report.findings import Findings
from evenfed.report.private import spending
from evenfed.report.risks import calibration, risk_heading, risk_table
from evenfed.report.subgroups import subgroups_table, subgroups_view
from evenfed.report.survival import survival_chart
from evenfed.report.tables import candidates_table, clients_rows, importance_table, metrics_table
from evenfed.report.validation import forest, tested_on, unseen_findings
from evenfed.report.words import INTERVAL, columns_by_role, data_line, interval, printable, requirement_line
from evenfed.summary import ClientEntry, Summary, by_name

MOST_CLIENTS = 1000
NOTEBOOK_CLIENTS = 100


def fill(template: str, **values: Any) -> str:
    """The page that a file in `templates/` makes of `values`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    helpers = svg.draw, svg.swatch, columns_by_role, counted, data_line
    environment.globals.update({helper.__name__: helper for helper in helpers})
    return environment.get_template(template).render(values)


def framed(page: str) -> str:
    """A page for a notebook, in a frame that keeps their styles and scripts apart."""
    frame = Markup('<iframe title="evenfed" sandbox="allow-scripts" srcdoc="{}" style="{}"></iframe>')
    return str(frame.format(page, "width:100%;height:720px;border:0;resize:vertical"))


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def render(summary: Summary, history: History = (), most_clients: int = MOST_CLIENTS) -> str:
    """The text of report.html."""
    found, unseen = Findings(summary), unseen_findings(summary)
    listed = _listed(found, most_clients)
    required = by_name(summary)["requirements"] if found.is_audit else ()
    tried = found.run and found.run.get("candidates")
    gains = found.run and found.run.get("importance")
    drawn = forest(found, "Forest plot of clients") if by_name(summary).get("folds") else None
    are_few = len(found.scored) <= charts.MOST_NAMED  # then it takes the place of the usual chart
    return fill(
        "report.html",
        summary=summary,
        found=found,
        source=PureWindowsPath(summary["data"]["source"]).name,  # which knows both kinds of slash
        requirements=[requirement_line(entry) for entry in required],
        headline=_headline(found),
        figures=metrics_table(found, full=True),
        clients=clients_rows(found, listed, full=True),
        risks=(risks := risk_table(found, listed)),
        risk_heading=risks and risk_heading(found),
        calibration=calibration(found),
        survival=survival_chart(found),
        subgroups=subgroups_view(found),
        coefficients=coefficients_view(summary),
        candidates=candidates_table(found, tried) if tried else None,
        importance=charts.importance(found),
        columns=importance_table(gains) if gains else None,
        spending=found.privacy and spending(found.privacy),
        tested_on=tested_on(summary),
        forest=None if are_few else drawn,
        unseen=unseen,
        unseen_forest=unseen and forest(unseen, "Forest plot of the clients that never trained"),
        unseen_subgroups=unseen and subgroups_table(unseen),
        unseen_figures=unseen and metrics_table(unseen, full=True),
        unseen_clients=unseen and clients_rows(unseen, _listed(unseen, most_clients), full=True),
        scores=drawn if drawn and are_few else charts.scores(found),
        changes=charts.changes(found),
        sizes=charts.sizes(found),
        tradeoff=charts.tradeoff(found),
        training=[charts.training_loss(history), charts.validation(found, history)],
    )


def _listed(found: Findings, most: int) -> list[ClientEntry]:
    worst = found.worst(most)
    unscored = (client for client in found.summary["clients"] if client["score"] is None)
    return [*worst, *islice(unscored, most - len(worst))]


def notebook(summary: Summary, history: History = ()) -> str:
    """The report as a notebook's output, with fewer clients so that the notebook stays small."""
    return framed(render(summary, history, NOTEBOOK_CLIENTS))


class Tile(NamedTuple):
    """One of the few numbers at the top. `tone` is "good" or "bad" where `change` is beyond noise."""

    label: str
    value: str
    notes: list[str]
    change: str = ""
    tone: str = ""


def _headline(found: Findings) -> list[Tile]:
    if found.counted < 2 or found.test["mean"] is None:
        return []
    tiles = [_tile(found, key) for key in ("mean", "worst10", "best10")]
    if found.withheld:  # only the verdict has the number of all who are behind
        return tiles
    notes = [f"of {len(found.scored):,} clients"]
    notes += [f"{len(found.marked['worse_off']):,} clearly worse off"] * found.is_changed
    behind = Tile("clearly behind", f"{len(found.marked['behind']):,}", notes)
    return [*tiles, behind]


def _tile(found: Findings, key: str) -> Tile:
    scale, value = found.scale, found.test[key]
    notes = [f"{INTERVAL} {interval(found.uncertainty['test'][key], scale.like)}"]
    if not found.is_changed or (change := found.change(key)) is None:
        return Tile(found.label(key), scale.score(value), notes)
    notes.append(f"{found.baseline_name} {scale.score(found.baseline[key])}")
    tone = ("good" if found.sign * change > 0 else "bad") * found.is_clear(key)
    return Tile(found.label(key), scale.score(value), notes, scale.number(change, signed=True), tone)

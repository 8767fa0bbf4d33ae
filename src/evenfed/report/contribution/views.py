"""The terminal's table, clients.csv and the page."""

import polars as pl
from rich.console import Console

from evenfed.report.contribution.ranking import Ranking, money
from evenfed.report.page import MOST_CLIENTS, fill
from evenfed.report.tables import Cell
from evenfed.report.terminal import print_heading, print_section, print_table, text
from evenfed.report.words import number
from evenfed.spreadsheet import csv_text
from evenfed.summary import ContributionSummary

TERMINAL_CLIENTS = 20
METHODS = {
    "exact": "Shapley values from a model for every coalition",
    "shapley": "Shapley values of each round's updates",
    "loo": "What the model loses without each client",
    "cgsv": "Cosine gradient Shapley values",
}


def print_contributions(console: Console, summary: ContributionSummary) -> None:
    """Show the largest and smallest contributions, and the verdict."""
    ranking = Ranking(summary)
    table = ranking.table(TERMINAL_CLIENTS, full=False)
    if hidden := len(ranking.ranked) - len(table.rows):
        gap = [Cell(f"({hidden:,} more)"), *[Cell("")] * (len(table.headings) - 1)]
        table.rows.insert(len(table.rows) // 2, gap)
    print_heading(console, f"{METHODS[summary['method']]} (--method {summary['method']})")
    total = "" if ranking.by_cosine else f", {number(summary['total'])} for all together"
    console.print(text(console, f"  contribution: {ranking.unit}{total}", "dim"))
    console.print(text(console, f"  gain: over training alone, in test {ranking.scale.label}", "dim"))
    console.print()
    print_table(console, table)
    print_section(console, "Verdict", summary["verdict"])


def clients_csv(summary: ContributionSummary) -> str:
    """The text of clients.csv, with payouts written to the cent."""
    frame = pl.DataFrame(summary["clients"], infer_schema_length=None)
    if summary["budget"] is not None:
        frame = frame.with_columns(payout=pl.Series([f"{amount:.2f}" for amount in frame["payout"]]))
    return csv_text(frame)


def render(summary: ContributionSummary, most_clients: int = MOST_CLIENTS) -> str:
    """The text of report.html."""
    ranking = Ranking(summary)
    return fill(
        "contribution.html",
        summary=summary,
        ranking=ranking,
        method=METHODS[summary["method"]],
        headline=_headline(ranking),
        clients=ranking.table(most_clients, full=True),
    )


def _headline(ranking: Ranking) -> list[tuple[str, str, str]]:
    summary, joining, scale = ranking.summary, ranking.joining, ranking.scale
    paid = sum(client["share"] > 0 for client in ranking.ranked)
    tiles = [("clients with a share", f"{paid:,}", f"of {len(ranking.ranked):,}")]
    if not ranking.by_cosine:
        tiles.insert(0, ("value of all clients", number(summary["total"]), ranking.unit))
    if summary["budget"] is not None:
        tiles.append(("budget", money(summary["budget"]), "paid out to the cent"))
    if joining["gain"] is not None:
        alone, joined = scale.score(joining["alone"]), scale.score(joining["score"])
        note = f"{scale.label} {alone} alone, {joined} {ranking.joined}"
        tiles.append(("mean gain by joining", scale.number(joining["gain"], signed=True), note))
    if ranking.by_cosine and joining["correlation"] is not None:
        tiles.append(("correlation", f"{joining['correlation']:.2f}", "of rewarded scores with scores alone"))
    return tiles

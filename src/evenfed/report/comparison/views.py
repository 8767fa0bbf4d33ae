"""A comparison in the terminal and on a page."""

from io import StringIO
from itertools import accumulate

from rich.console import Console

from evenfed.report.comparison.charts import trade_offs
from evenfed.report.comparison.tables import KINDS, MARKED, Standings
from evenfed.report.page import fill
from evenfed.report.tables import Table
from evenfed.report.terminal import WIDEST, print_heading, print_section, print_sentences, print_table
from evenfed.summary import ComparisonSummary


def print_comparison(console: Console, summary: ComparisonSummary) -> None:
    """A table for each kind, the methods without a result, and last of all the verdict."""
    standings = Standings(summary)
    for kind, methods in standings.kinds.items():
        print_heading(console, f"{KINDS[kind]}: {standings.scale.axis} on test rows")
        print_table(console, _narrowed(standings.table(methods), min(console.width, WIDEST)))
    console.print()
    print_sentences(console, standings.legend())
    print_section(console, "Without a result", standings.failures())
    print_section(console, "Verdict", summary["verdict"])


def _narrowed(table: Table, width: int) -> Table:
    """The table without as many of its last columns, the costs, as would make numbers fold."""
    widths = [
        max(len(heading), *(len(row[at].text) for row in table.rows))
        for at, heading in enumerate(table.headings)
    ]
    kept = max(sum(end <= width for end in accumulate(size + 2 for size in widths)), 1 + len(MARKED))
    return Table(table.headings[:kept], [row[:kept] for row in table.rows])


def plain_text(summary: ComparisonSummary) -> str:
    """What the terminal shows, without its styles."""
    text = StringIO()
    print_comparison(Console(file=text, width=WIDEST, color_system=None, force_jupyter=False), summary)
    return text.getvalue().strip("\n")


def page(summary: ComparisonSummary) -> str:
    """The text of report.html."""
    standings = Standings(summary)
    keys = (*MARKED, "worst", "pooled")
    tables = {KINDS[kind]: standings.table(methods, keys) for kind, methods in standings.kinds.items()}
    charts = trade_offs(standings)
    return fill("compare.html", summary=summary, standings=standings, tables=tables, charts=charts)

"""A summary in the terminal. Users' text goes through `Text`, so it is never read as markup."""

from collections.abc import Sequence

import numpy as np
from rich import box
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.table import Column, Table as Grid
from rich.text import Text

from evenfed.report.chart import even_ticks
from evenfed.report.findings import Findings
from evenfed.report.risks import risk_heading, risk_table
from evenfed.report.subgroups import subgroups_table
from evenfed.report.tables import Table, clients_rows, metrics_table
from evenfed.report.validation import tested_on, unseen_findings
from evenfed.report.words import capitalised, columns_by_role, data_line, printable, shortened
from evenfed.summary import DataEntry, Summary, by_name

WIDEST = 100
WORST_SHOWN = 5
COLUMNS_SHOWN = 14
BAR_WIDTH = 20
_ASCII_RULE = box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)


def print_data(console: Console, data: DataEntry) -> None:
    """Say how the data was understood: its size, its task and each column's role."""
    _print(console, text(console, data_line(data), "bold"))
    grid = _hanging(gap=2)
    for role, columns in columns_by_role(data).items():
        shown = columns if len(columns) <= COLUMNS_SHOWN else columns[: COLUMNS_SHOWN // 2]
        names = [shortened(one["name"], 40) + (f" ({one['note']})" if one["note"] else "") for one in shown]
        more = f" and {len(columns) - len(shown):,} more" * (len(shown) < len(columns))
        grid.add_row(role, text(console, ", ".join(names) + more))
    _print(console, Padding.indent(grid, 2))
    for note in data.get("notes") or ():
        _print(console, Padding.indent(text(console, note, "dim"), 2))


def print_results(console: Console, summary: Summary) -> None:
    """Show the metrics, how clients' scores are spread, the worst served, and last of all the verdict."""
    found = Findings(summary)
    if found.counted and found.test["mean"] is not None:
        print_heading(
            console, capitalised(found.scale.axis) + f" {tested_on(summary)}" * (not found.is_audit)
        )
        print_table(console, metrics_table(found, full=False), bold=("mean client", "worst tenth"))
    if len(found.scored) > 1 and not found.withheld:
        print_heading(console, f"Number of clients by {found.scale.label}, worst first")
        _print(console, Padding.indent(_histogram(console, found), 2))
    heading, shown = "Worst served, allowing for the luck of few rows", found.worst_served(WORST_SHOWN)
    if found.withheld and not found.is_anonymous:
        own = [one for one in summary["clients"] if one["client"] == by_name(summary)["site"]]
        shown = own + [one for one in found.worst(WORST_SHOWN) if one not in own]
        heading = f"This site{' and others' * (len(shown) > 1)} ({len(shown)} of {found.clients:,} clients)"
    if shown:
        print_heading(console, heading)
        print_table(console, clients_rows(found, shown, full=False))
    if (unseen := unseen_findings(summary)) and unseen.scored:
        worst = unseen.worst(WORST_SHOWN)
        some = f" ({len(worst)} of {unseen.clients:,}, worst first)" * (len(worst) < unseen.clients)
        print_heading(console, f"Clients that never trained{some}")
        print_table(console, clients_rows(unseen, worst, full=False))
    if subgroups := subgroups_table(found):
        print_heading(console, "Subgroups, across clients")
        print_table(console, subgroups)
    if found.counted and (risks := risk_table(found, shown)):
        print_heading(console, risk_heading(found))
        print_table(console, risks)
    print_section(console, _reasons_heading(found), by_name(summary).get("reasons", ()))
    print_section(console, "Verdict", summary["verdict"])


def _reasons_heading(found: Findings) -> str:
    """Under --folds the figures are the folds', and the reasons are not."""
    summary = by_name(found.summary)
    has_folds = bool(summary.get("folds")) and not found.is_adapted
    if found.privacy or found.is_adapted or summary.get("algorithm") != "auto":
        return f"How {'the saved model' if has_folds else 'it'} was trained"
    return f"What auto chose{' for the saved model' * has_folds}, and why"


def text(console: Console, words: str, style: str = "") -> Text:
    """`words` as they were typed, as far as the terminal's encoding can show them."""
    encoded = printable(words).encode(console.encoding, "backslashreplace")
    return Text(encoded.decode(console.encoding), style)


def print_heading(console: Console, words: str) -> None:
    console.print()
    _print(console, text(console, words, "bold"))


def print_section(console: Console, heading: str, sentences: Sequence[str]) -> None:
    """Sentences under a heading, or nothing if there are none."""
    if sentences:
        print_heading(console, heading)
        print_sentences(console, sentences)


def print_sentences(console: Console, sentences: Sequence[str]) -> None:
    grid = _hanging(gap=1)
    for sentence in sentences:
        grid.add_row("-", text(console, sentence))
    _print(console, Padding.indent(grid, 2))


def print_table(console: Console, table: Table, bold: Sequence[str] = ()) -> None:
    """Print a table; rows whose first cell is in `bold` stand out."""
    rule = _ASCII_RULE if console.options.ascii_only else box.SIMPLE
    grid = Grid(box=rule, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
    for index, heading in enumerate(table.headings):
        side: JustifyMethod = "left" if table.is_text(index) else "right"
        grid.add_column(text(console, shortened(heading, 24)), justify=side, overflow="fold")
    for row in table.rows:
        cells = (text(console, shortened(cell.text, 60)) for cell in row)
        grid.add_row(*cells, style="bold" if row[0].text in bold else None)
    _print(console, Padding.indent(grid, 2))


def _hanging(gap: int) -> Grid:
    """A dim label, and beside it text that folds."""
    return Grid.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, gap))


def _histogram(console: Console, found: Findings) -> Grid:
    series = {found.model_name: np.array([client["score"] for client in found.scored])}
    if found.is_changed:
        series[f"{found.baseline_name} "] = np.array([client["baseline"] for client in found.paired])
    everyone = np.concatenate(list(series.values()))
    edges = even_ticks(everyone.min(), everyone.max(), most=min(len(found.scored), 10), cover=True)
    counts = [np.histogram(scores, [-np.inf, *list(edges)[1:-1], np.inf])[0] for scores in series.values()]
    tallest, labels = max(column.max() for column in counts), list(edges.values())
    block = "#" if console.options.ascii_only else "█"
    grid = Grid(box=None, pad_edge=False, show_header=len(series) > 1, header_style="dim")
    grid.add_column(justify="right", no_wrap=True)
    for name in series:
        grid.add_column(text(console, shortened(name, BAR_WIDTH)), overflow="fold")

    def bar(count: int, style: str) -> Text:
        length = int(np.ceil(BAR_WIDTH * count / tallest))
        return Text.assemble((block * length, style), f" {count:,}") if count else Text()

    for index in range(len(edges) - 1)[:: found.sign]:
        bars = map(bar, (column[index] for column in counts), ("cyan", "dim"))
        grid.add_row(f"{labels[index]} to {labels[index + 1]:>{max(map(len, labels))}}", *bars)
    return grid


def _print(console: Console, content: Text | Padding) -> None:
    """Print without the spaces that pad each line, which would wrap in a narrowed window or a log."""
    options = console.options.update(width=min(console.width, WIDEST))
    for segments in console.render_lines(content, options, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)

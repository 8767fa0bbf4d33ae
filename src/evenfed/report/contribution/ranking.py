"""A contribution summary as tables and charts."""

from evenfed.report.chart import Chart, Series, row_ticks
from evenfed.report.charts import MOST_NAMED, MOST_POINTS, Marks, column
from evenfed.report.tables import Cell, Table, number_cell
from evenfed.report.words import INTERVAL, Scale, interval
from evenfed.summary import ContributionEntry, ContributionSummary

_FINDINGS: Marks = {
    "adds": ("dots", "adds", "blue"),
    "unclear": ("rings", "unclear", "grey"),
    "nothing": ("rings", "adds nothing", "grey"),
    "harms": ("diamonds", "harms", "red"),
}


def money(amount: float) -> str:
    return f"{amount:,.2f}"


class Ranking:
    """The clients of a summary, the largest contribution first."""

    def __init__(self, summary: ContributionSummary) -> None:
        self.summary, self.joining = summary, summary["joining"]
        self.ranked = sorted(summary["clients"], key=lambda client: -client["contribution"])
        self.scale = Scale(summary["metric"], self.joining["score"])
        self.by_cosine = summary["valued_by"] == "cosine"
        self.is_sampled = any(client["low"] != client["high"] for client in self.ranked)
        first, last = self.ranked[0]["contribution"], self.ranked[-1]["contribution"]
        self._like = max(first, -last / 10, 1e-3)
        self.joined = "rewarded" if self.by_cosine else "joined"
        self.unit = "agreement with the common update"  # of a contribution
        if not self.by_cosine:
            by = Scale(summary["valued_by"])
            self.unit = f"{'points of' if by.metric.percent else by.gain + ' in'} validation {by.label}"

    def table(self, most: int, *, full: bool) -> Table:
        """All clients, or the `most` largest and smallest. A column with nothing to say is left out."""
        ranked, half = self.ranked, most // 2

        def cells(client: ContributionEntry) -> dict[str, Cell]:
            limits = (client["low"], client["high"]) if self.is_sampled else None
            payout = client["payout"]
            return {
                "client": Cell(client["client"]),
                "training rows": Cell(f"{client['train']:,}" * full, client["train"]),
                "contribution": number_cell(client["contribution"], self._like),
                INTERVAL: Cell(interval(limits, self._like), client["low"]),
                "share": Cell(f"{client['share']:.1%}", client["share"]),
                "payout": Cell("" if payout is None else money(payout), payout),
                "alone": number_cell(client["alone"], self.scale.like),
                self.joined: number_cell(client["score"], self.scale.like),
                "gain": number_cell(client["gain"], self.scale.like, signed=True),
                "finding": Cell("" if client["finding"] == "adds" else _FINDINGS[client["finding"]][1]),
            }

        rows = list(map(cells, ranked if len(ranked) <= most else ranked[:half] + ranked[-half:]))
        headings = [heading for heading in rows[0] if any(row[heading].text for row in rows)]
        if self.is_sampled and not full:  # the terminal has no room for both
            headings = [heading for heading in headings if heading not in ("alone", self.joined)]
        return Table(headings, [[row[heading] for heading in headings] for row in rows], words=["finding"])

    def contributions_chart(self) -> Chart:
        """Bars by name where clients are few, and points in order where they are many."""
        named = len(self.ranked) <= MOST_NAMED
        clients = self.ranked[:: 1 + len(self.ranked) // MOST_POINTS][::-1]
        series = []
        if self.is_sampled:
            low, high = column(clients, "low"), column(clients, "high")
            series.append(Series("ranges", low, range(len(clients)), INTERVAL, "sky", ends=high))
        for finding, (kind, label, colour) in _FINDINGS.items():
            if rows := [row for row, client in enumerate(clients) if client["finding"] == finding]:
                some = [clients[row] for row in rows]
                names, values = column(some, "client"), column(some, "contribution")
                if named and not self.is_sampled:
                    series.append(Series("bars", [0] * len(some), rows, label, colour, names, values))
                else:
                    series.append(Series(kind, values, rows, label, colour, names))
        series.append(Series("dashed", [0, 0], [-0.4, len(clients) - 0.6], colour="grey"))
        title, caption = "What each client added", "Only positive contributions earn a share."
        if named:
            return Chart(title, self.unit, "", series, caption, y_ticks=row_ticks(column(clients, "client")))
        return Chart(title, self.unit, "clients, from the smallest contribution up", series, caption)

    def joining_chart(self) -> Chart | None:
        """Each client's score after joining, against its score alone."""
        clients = [client for client in self.ranked if client["gain"] is not None]
        if not clients:
            return None
        clients = clients[:: 1 + len(clients) // MOST_POINTS]
        alone, scores, names = (column(clients, key) for key in ("alone", "score", "client"))
        limits = [min(alone + scores), max(alone + scores)]
        series = [
            Series("dashed", limits, limits, "no gain", "grey"),
            Series("dots", alone, scores, "client", names=names, annotate=len(names) <= 6),
        ]
        side = "Above" if self.scale.metric.sign > 0 else "Below"
        caption = f"{side} the line, a client gains by joining. Scores are on its own test rows."
        x_label, y_label = (f"{model}: {self.scale.axis}" for model in ("alone", self.joined))
        return Chart("What each gains by joining", x_label, y_label, series, caption)

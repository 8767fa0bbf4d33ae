"""A contribution summary as tables and charts."""

from collections.abc import Sequence
from typing import Any

from evenfed.registry import METRICS
from evenfed.report.chart import Chart, Series
from evenfed.report.charts import MOST_NAMED, MOST_POINTS, column
from evenfed.report.tables import Cell, Table, number_cell
from evenfed.report.words import INTERVAL, Scale, interval, printable, shortened
from evenfed.summary import ContributionEntry, ContributionSummary

FINDINGS = {"adds": "", "harms": "harms", "nothing": "adds nothing", "unclear": "unclear"}


def money(amount: float) -> str:
    return f"{amount:,.2f}"


def percent(share: float) -> str:
    return f"{share:.1%}"


class Ranking:
    """The clients of a summary, the largest contribution first."""

    def __init__(self, summary: ContributionSummary) -> None:
        self.summary, self.joining = summary, summary["joining"]
        self.ranked: list[ContributionEntry] = sorted(
            summary["clients"], key=lambda client: -client["contribution"]
        )
        self.scale = Scale(summary["metric"], self.joining["score"])
        self.by_cosine = summary["valued_by"] == "cosine"
        self.is_sampled = any(client["low"] != client["high"] for client in self.ranked)
        first, last = self.ranked[0]["contribution"], self.ranked[-1]["contribution"]
        self._like = max(first, -last / 10, 1e-3)
        self.joined = "rewarded" if self.by_cosine else "joined"

    @property
    def unit(self) -> str:
        """What a contribution is measured in."""
        if self.by_cosine:
            return "agreement with the common update"
        metric = METRICS[self.summary["valued_by"]]
        return f"{'points of' if metric.percent else 'fall in'} validation {metric.label}"

    def those(self, finding: str) -> list[ContributionEntry]:
        """Clients with a finding, the smallest contribution first."""
        return [client for client in reversed(self.ranked) if client["finding"] == finding]

    def ends(self, most: int) -> list[ContributionEntry]:
        """At most `most` clients: all, or else the largest and the smallest contributions."""
        ranked = self.ranked
        return ranked if len(ranked) <= most else ranked[: most // 2] + ranked[-(most // 2) :]

    def table(self, clients: Sequence[ContributionEntry], *, full: bool) -> Table:
        """A row for each of `clients`. A column with nothing to say is left out."""

        def cells(client: ContributionEntry) -> dict[str, Cell]:
            limits = (client["low"], client["high"]) if self.is_sampled else None
            payout = client["payout"]
            return {
                "client": Cell(client["client"]),
                "training rows": Cell(f"{client['train']:,}" * full, client["train"]),
                "contribution": number_cell(client["contribution"], self._like),
                INTERVAL: Cell(interval(limits, self._like), client["low"]),
                "share": Cell(percent(client["share"]), client["share"]),
                "payout": Cell("" if payout is None else money(payout), payout),
                "alone": number_cell(client["alone"], self.scale.like),
                self.joined: number_cell(client["score"], self.scale.like),
                "gain": number_cell(client["gain"], self.scale.like, signed=True),
                "finding": Cell(FINDINGS[client["finding"]]),
            }

        rows = [cells(client) for client in clients]
        headings = [heading for heading in rows[0] if any(row[heading].text for row in rows)]
        if self.is_sampled and not full:  # the terminal has no room for both
            headings = [heading for heading in headings if heading not in ("alone", self.joined)]
        return Table(headings, [[row[heading] for heading in headings] for row in rows], words=["finding"])

    def contributions_chart(self) -> Chart:
        """Bars by name where clients are few, and points in order where they are many."""
        named = len(self.ranked) <= MOST_NAMED
        clients = self.ranked[:: 1 + len(self.ranked) // MOST_POINTS][::-1]
        places = {client["client"]: place for place, client in enumerate(clients)}
        series = []
        if self.is_sampled:
            low, high = column(clients, "low"), column(clients, "high")
            series.append(Series("ranges", low, range(len(clients)), INTERVAL, "sky", ends=high))
        for finding, colour in (("adds", "blue"), ("unclear", "grey"), ("nothing", "grey"), ("harms", "red")):
            if some := [client for client in clients if client["finding"] == finding]:
                names, values = column(some, "client"), column(some, "contribution")
                rows, label = [places[name] for name in names], FINDINGS[finding] or "adds"
                if named and not self.is_sampled:
                    series.append(Series("bars", [0] * len(some), rows, label, colour, names, values))
                else:
                    kind: Any = {"blue": "dots", "grey": "rings", "red": "diamonds"}[colour]
                    series.append(Series(kind, values, rows, label, colour, names))
        series.append(Series("dashed", [0, 0], [-0.4, len(clients) - 0.6], colour="grey"))
        ticks = {float(place): shortened(printable(name), 22) for name, place in places.items()}
        return Chart(
            "What each client added",
            self.unit,
            "" if named else "clients, from the smallest contribution up",
            series,
            "Only positive contributions earn a share.",
            y_ticks=ticks if named else None,
        )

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
        side = "Above" if self.scale.metric.higher_is_better else "Below"
        caption = f"{side} the line, a client gains by joining. Scores are on its own test rows."
        axis = self.scale.axis
        return Chart(
            "What each gains by joining", f"alone: {axis}", f"{self.joined}: {axis}", series, caption
        )

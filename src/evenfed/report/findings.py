"""What a summary says, worked out once for the verdict, the terminal, the charts and the page."""

import heapq
from functools import cached_property
from typing import cast

import numpy as np

from evenfed.metrics.fairness import tenth
from evenfed.report.words import Scale, printable
from evenfed.summary import AuditSummary, ClientEntry, RunSummary, Summary, by_name

FIGURE_LABELS = {
    "mean": "mean client",
    "pooled": "all rows",
    "worst": "worst client",
    "worst10": "worst tenth",
    "best10": "best tenth",
    "variance": "variance",
    "std": "std",
    "gini": "Gini",
    "jain": "Jain",
    "entropy": "entropy",
}
FINDINGS = {
    "behind": "behind",
    "worse_off": "worse off",
    "better_off": "better off",
    "better_alone": "better alone",
}


class Findings:
    """A view of the summary of a run or of an audit."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.scale = Scale.of(summary)
        self.sign = self.scale.metric.sign
        self.test = summary["test"]
        self.baseline = summary.get("baseline")
        self.uncertainty = summary["uncertainty"]
        self.is_audit = "prediction" in summary
        self.run = None if self.is_audit else cast(RunSummary, summary)
        self.audit = audit = cast(AuditSummary, summary) if self.is_audit else None
        self.model_name = printable(audit["prediction"]) if audit else "this model"
        self.baseline_name = printable((audit and audit["against"]) or "baseline")
        self.marked = {key: set(by_name(self.uncertainty)[key]) for key in FINDINGS}

    @cached_property
    def scored(self) -> list[ClientEntry]:
        return [client for client in self.summary["clients"] if client["score"] is not None]

    @cached_property
    def is_changed(self) -> bool:
        """Whether there is a baseline, and any client's score differs from it."""
        return self.baseline is not None and any(
            client["score"] != client["baseline"] for client in self.scored
        )

    @cached_property
    def paired(self) -> list[ClientEntry]:
        """The clients that have a score under both models."""
        return [client for client in self.scored if client["baseline"] is not None]

    @cached_property
    def gains(self) -> np.ndarray:
        """By how much each of `paired` is served better than under the baseline."""
        return self.sign * np.array([client["score"] - client["baseline"] for client in self.paired])

    @property
    def spread_is_noise(self) -> bool:
        """Whether the scores could be those of clients who are all served alike."""
        return not self.uncertainty["test"]["variance"][0] and not self.marked["behind"]

    def label(self, key: str) -> str:
        """A figure's name in a sentence. Below 20 clients, a tenth is one client."""
        label = FIGURE_LABELS[key]
        return label.replace("tenth", "client") if tenth(len(self.scored)) == 1 else label

    def is_clear(self, key: str) -> bool:
        """Whether a figure's change from the baseline has an interval on its own side of zero."""
        assert self.baseline is not None
        change = self.test[key] - self.baseline[key]
        limits = (self.uncertainty["change"] or {}).get(key) or (None,)
        return all(limit is not None and limit * change > 0 for limit in limits)

    def hardest_hit(self, most: int) -> list[ClientEntry]:
        """Of those who are clearly worse off, the ones who lost the most."""
        return heapq.nsmallest(
            most,
            self.those("worse_off"),
            key=lambda client: self.sign * (client["score"] - client["baseline"]),
        )

    def worst(self, most: int, among: str | None = None) -> list[ClientEntry]:
        """The worst served by the hopeful end of their intervals, which bad luck on few rows cannot sink."""
        behind = self.marked["behind"]

        def rank(client: ClientEntry) -> tuple[bool, float, float]:
            hopeful = client["high"] if self.sign > 0 else client["low"]
            bound = client["score"] if hopeful is None else hopeful
            return client["client"] not in behind, self.sign * bound, self.sign * client["score"]

        return heapq.nsmallest(most, self.scored if among is None else self.those(among), key=rank)

    def those(self, finding: str) -> list[ClientEntry]:
        marked = self.marked[finding]
        return [client for client in self.scored if client["client"] in marked] if marked else []

    def notes(self, client: ClientEntry) -> str:
        """What is clear about a client, beyond noise."""
        notes = [label for key, label in FINDINGS.items() if client["client"] in self.marked[key]]
        return f"clearly {', '.join(notes)}" if notes else ""

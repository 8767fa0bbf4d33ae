"""What a summary says, worked out once for the verdict, the terminal, the charts and the page."""

import heapq
from collections.abc import Collection
from typing import cast

import numpy as np

from evenfed.metrics.fairness import tenth
from evenfed.options.privacy import CLIENT
from evenfed.registry import METRICS, TASKS
from evenfed.report.words import Scale, printable
from evenfed.summary import ClientEntry, Results, RunSummary, Summary, by_name

RARE = 0.2  # below this share of rows, a class moves accuracy little
METRIC_LABELS = {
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


def skill_of(results: Results, metric: str) -> float | None:
    """How far the mean client is better than under guessing."""
    ours, guessed = results["test"]["mean"], (results.get("no_skill") or {}).get("mean")
    return None if ours is None or guessed is None else METRICS[metric].sign * (ours - guessed)


class Findings:
    """A view of the summary of a run or of an audit."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.scale = Scale(summary["metric"], summary["test"]["mean"])
        self.sign = self.scale.metric.sign
        self.test = summary["test"]
        self.baseline = summary.get("baseline") or {}
        self.uncertainty = summary["uncertainty"]
        self.is_audit = "prediction" in summary
        self.run = None if self.is_audit else cast(RunSummary, summary)
        self.model_name = printable(by_name(summary).get("prediction", "this model"))
        self.is_adapted = "adapted" in summary
        usual = "shared model" if self.is_adapted else "baseline"
        self.baseline_name = printable((self.is_audit and by_name(summary)["against"]) or usual)
        self.other = f'"{self.baseline_name}"' if self.is_audit else "plain federated training (q = 0)"
        self.marked = {key: set(by_name(self.uncertainty)[key]) for key in FINDINGS}
        # Summaries of format 1 have none of these.
        self.no_skill, self.evaluation = summary.get("no_skill") or {}, summary.get("evaluation")
        self.marked["base_rate"] = set(self.uncertainty.get("base_rate", ()))
        self.subgroups, self.fair_over = summary.get("subgroups") or [], by_name(summary).get("fair_over")
        self.task = TASKS[summary["data"]["task"]]
        self.guesses_outputs = self.task.needs_own_loss  # and not from the target
        self.constant = "rate" if self.task.has_exposure else "commonest class, base rate or mean"  # guessed
        self.has_classes = summary["data"]["task"] == "classification"
        self.scored = [client for client in summary["clients"] if client["score"] is not None]
        # A site's own summary lists only some of the clients that its overall figures count.
        # That of a run which protects clients lists none.
        self.privacy = self.run and self.run.get("privacy")
        self.is_anonymous = bool(self.privacy and self.privacy["unit"] == CLIENT)
        lists_some = "site" in summary or self.is_anonymous
        self.withheld = summary["data"]["clients"] - len(summary["clients"]) if lists_some else 0
        self.clients = len(summary["clients"]) + self.withheld
        self.counted = self.clients - self.uncertainty["unscored"] if self.withheld else len(self.scored)
        rows = sum(client["test"] for client in summary["clients"])
        if self.withheld:  # the events are those of all clients, listed or not
            rows = sum(group["rows"] for group in summary.get("calibration") or ())
        self.event_rate = self.evaluation["events"] / rows if self.evaluation and rows else 0.5
        self.is_rare = min(self.event_rate, 1 - self.event_rate) < RARE
        self.is_changed = bool(self.baseline) and (
            any(one["score"] != one["baseline"] for one in self.scored)
            or (self.withheld > 0 and self.test != self.baseline)
        )
        # Those with a score under both models, if the models differ.
        self.paired = [one for one in self.scored if one["baseline"] is not None] if self.is_changed else []

    def gains(self) -> np.ndarray:
        """By how much each of `paired` is served better than under the baseline."""
        return self.sign * np.array([client["score"] - client["baseline"] for client in self.paired])

    def change(self, key: str) -> float | None:
        """A metric less the baseline's, where both are defined."""
        return None if None in (self.test[key], self.baseline[key]) else self.test[key] - self.baseline[key]

    def label(self, key: str) -> str:
        """A metric's name in a sentence. Below 20 clients, a tenth is one client."""
        label = METRIC_LABELS[key]
        return label.replace("tenth", "client") if tenth(self.counted) == 1 else label

    def worst_tenth(self) -> str:
        """A clause on its score."""
        score = self.scale.with_interval(self.test["worst10"], self.uncertainty["test"]["worst10"])
        return f"The {self.label('worst10')} scores {score}"

    def cause_of_gap(self, many: bool) -> str:
        """What sets back one client or group, or `many`, under guessing too."""
        its = "their" if many else "its"
        return f"{its} base rate{'s' * many}" if self.has_classes else f"the spread of {its} target"

    def of_listed(self, title: str) -> str:
        """The title of a view of the listed clients, which says so if they are not all."""
        listed = f" (only {self.clients - self.withheld:,} of {self.clients:,} clients)"
        return title + listed * bool(self.withheld)

    def is_clear(self, key: str) -> bool:
        """Whether a metric's change from the baseline has an interval on its own side of zero."""
        change = self.test[key] - self.baseline[key]
        limits = (self.uncertainty["change"] or {}).get(key) or (None,)
        return all(limit is not None and limit * change > 0 for limit in limits)

    def hardest_hit(self, most: int) -> list[ClientEntry]:
        """Of those who are clearly worse off, the ones who lost the most."""
        losers = self._those("worse_off")
        return heapq.nsmallest(most, losers, key=lambda one: self.sign * (one["score"] - one["baseline"]))

    def worst(self, most: int, among: str | None = None) -> list[ClientEntry]:
        """The worst served by the better end of their intervals, which bad luck on few rows cannot sink."""
        return heapq.nsmallest(most, self.scored if among is None else self._those(among), key=self._rank)

    def _rank(self, client: ClientEntry) -> tuple[bool, float, float]:
        better_end = client["high"] if self.sign > 0 else client["low"]
        bound = client["score"] if better_end is None else better_end
        return client["client"] not in self.marked["behind"], self.sign * bound, self.sign * client["score"]

    def worst_served(self, most: int) -> list[ClientEntry]:
        """The first of `worst` that are clearly behind, or at least below the mean."""
        behind, mean = self.marked["behind"], self.test["mean"]
        below = [
            one for one in self.scored if one["client"] in behind or self.sign * (one["score"] - mean) < 0
        ]
        return heapq.nsmallest(most, below, key=self._rank)

    def _those(self, finding: str) -> list[ClientEntry]:
        marked = self.marked[finding]
        return [client for client in self.scored if client["client"] in marked] if marked else []

    def notes(self, client: ClientEntry) -> str:
        """What is clear about a client, beyond noise."""
        return self.worded([key for key, names in self.marked.items() if client["client"] in names])

    def worded(self, findings: Collection[str]) -> str:
        notes = [label for key, label in FINDINGS.items() if key in findings]
        if "base_rate" in findings:
            return ", ".join(["behind by base rate" if self.has_classes else "behind by spread", *notes[1:]])
        return f"clearly {', '.join(notes)}" if notes else ""

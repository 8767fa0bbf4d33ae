"""The comparison's tables, as cells that the terminal, the page, Markdown and LaTeX all use."""

from collections.abc import Sequence
from functools import partial
from statistics import median, mode
from typing import Any

from evenfed.errors import counted
from evenfed.report.findings import METRIC_LABELS
from evenfed.report.tables import Cell, Table, number_cell
from evenfed.report.words import INTERVAL, MISSING, Entry, Scale, interval, number
from evenfed.summary import ComparisonSummary

MARKED = ("mean", "worst10", "variance")
KINDS = {False: "One shared model", True: "A model for each client"}
BEST, NOISE = "*", "~"
_MARKS = {"within noise": NOISE, "better": "+", "worse": "-"}
_NOISE_SOURCES = {
    "fresh data": "paired over the seeds",
    "splits": "paired over the seeds, and widened because their splits share rows",
    "rows": "paired over the test rows",
}


class Standings:
    """The finished methods of each kind, the best mean first, and how their metrics are written."""

    def __init__(self, summary: ComparisonSummary) -> None:
        self.summary = summary
        finished = [one for one in summary["methods"] if one["test"] and one["test"]["mean"] is not None]
        self.unfinished = [method for method in summary["methods"] if method["status"] != "done"]
        self.scale = Scale(summary["metric"], median([one["test"]["mean"] for one in finished] or [0.0]))
        self.ranked = sorted(finished, key=lambda one: -self.scale.metric.sign * one["test"]["mean"])
        if summary.get("rehearsal"):  # in the order of ε
            self.ranked = finished
        kinds = {kind: [one for one in self.ranked if one["personal"] == kind] for kind in KINDS}
        self.kinds = {kind: methods for kind, methods in kinds.items() if methods}
        variance = median([one["test"]["variance"] or 0.0 for one in finished] or [0.0])
        self.like = partial(self.scale.like_for, variance=variance)

    def value(self, method: Entry, key: str) -> tuple[str, str]:
        """A metric, and its standard error or nothing."""
        mean, error = method["test"][key], method["test_error"][key]
        like = self.like(key)
        return number(mean, like=like), "" if error is None else number(error, like=like)

    def mark(self, method: Entry, key: str) -> str:
        """How the metric stands against the best of its kind, or against the method that was named."""
        finding = method["differences"].get(key, {}).get("finding")
        if self.summary["against"] is not None:
            return _MARKS.get(finding, "")
        if key in method["best"]:
            return BEST if len(self.kinds[method["personal"]]) > 1 else ""
        return NOISE if finding == "within noise" else ""

    def table(self, methods: Sequence[Entry], keys: Sequence[str] = MARKED) -> Table:
        """Metrics with their standard errors and marks, and the cost."""

        def cell(method: Entry, key: str) -> Cell:
            mean, error = self.value(method, key)
            # A no-break space stands in for a missing mark, to keep digits in line.
            mark = f" {self.mark(method, key) or chr(0xA0)}" if key in MARKED else ""
            return Cell(mean + f" ±{error}" * bool(error) + mark, method["test"][key])

        rows = [[one["algorithm"], *(cell(one, key) for key in keys), *costs(one)] for one in methods]
        return Table(["method", *(METRIC_LABELS[key] for key in keys), "rounds", "updates", "time"], rows)

    def differences(self) -> Table:
        """Each difference that was judged, with its interval."""
        rows = [
            [
                method["algorithm"],
                METRIC_LABELS[key],
                found["against"],
                number_cell(found["difference"], self.like(key), signed=True),
                Cell(interval((found["low"], found["high"]), self.like(key), signed=True), found["low"]),
                found["finding"],
            ]
            for method in self.ranked
            for key, found in method["differences"].items()
        ]
        headings = ["method", "figure", "against", "difference", INTERVAL, "finding"]
        return Table(headings, rows, words=["figure", "against", "finding"])

    def settings(self) -> Table:
        """What tuning chose."""
        rows = [[method["algorithm"], _tuned(method["runs"])] for method in self.ranked]
        return Table(["method", "settings"], rows, words=["settings"])

    def legend(self) -> list[str]:
        """How to read the table."""
        summary, seeds = self.summary, len(self.summary["seeds"])
        means = f"Means over {seeds} seeds, ± their standard errors." if seeds > 1 else "One seed."
        marks = (
            f"{BEST} is the best of its kind, and {NOISE} is within noise of it"
            if summary["against"] is None
            else f"Against {summary['against']}, + is better, - is worse and {NOISE} is within noise"
        )
        if rehearsal := summary.get("rehearsal"):
            shared = ", with shared noise" * rehearsal["secure"]
            return [
                f"{means} {marks} (95%, {_NOISE_SOURCES[summary['noise']]}).",
                f"Not private. Each ε is for one {rehearsal['unit']} at δ = {rehearsal['delta']:g}{shared}. "
                "Without privacy, auto fits the same kind of model on the same rows.",
            ]
        tuning = "Named methods ran at their defaults"
        if summary["trials"] > 1:
            tuning = f"Each named method had up to {counted(summary['trials'], 'trial')} on validation rows"
        return [
            f"{means} {marks} (95%, {_NOISE_SOURCES[summary['noise']]}).",
            f"{tuning}. All methods end on training and validation rows together. Rounds, client updates and "
            "time are for one seed, tuning included.",
        ]

    def failures(self) -> list[str]:
        """A sentence for each method that has no result."""
        return [f"{one['algorithm']} {one['status']}: {one['reason']}" for one in self.unfinished]

    def warnings(self) -> list[str]:
        """The comparison's own, and the methods', each of them once."""
        whose: dict[str, list[str]] = {}
        for method in self.summary["methods"]:
            for warning in method["warnings"]:
                whose.setdefault(warning, []).append(method["algorithm"])
        own = [f"{', '.join(names)}: {warning}" for warning, names in whose.items()]
        return [*self.summary["warnings"], *own]


def costs(method: Entry) -> list[Cell]:
    """Rounds, client updates and time."""
    counts = (method["rounds"], method["client_updates"])
    seconds = method["seconds"]
    time = f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f}s"
    cells = [Cell(MISSING if count is None else f"{count:,}", count) for count in counts]
    return [*cells, Cell(time, seconds)]


def _tuned(runs: Sequence[Entry]) -> str:
    """Each setting's range over the seeds, or its most frequent word."""

    def described(values: list[Any]) -> str:
        if not all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
            return str(mode(values))
        return " to ".join(dict.fromkeys(f"{value:.3g}" for value in (min(values), max(values))))

    names = dict.fromkeys(name for run in runs for name in run["settings"])
    chosen = {name: [run["settings"][name] for run in runs if name in run["settings"]] for name in names}
    return ", ".join(f"{name} {described(values)}" for name, values in chosen.items())

"""Numbers and names as people read them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from evenfed.errors import counted, some_names
from evenfed.labels import as_text
from evenfed.registry import METRICS
from evenfed.summary import ClientEntry, ColumnEntry, DataEntry

Entry = Mapping[str, Any]

MISSING = "-"
NAMED = 3  # clients, in a sentence
INTERVAL = "95% interval"
# Control characters, marks that reorder text, and halves of characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """A user's text, with anything that would act on a screen spelt out."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shortened(text: str, most: int) -> str:
    """`text` cut in the middle, since long names often differ only at the end."""
    tail = (most - 3) // 2
    return text if len(text) <= most else f"{text[: most - 3 - tail]}...{text[-tail:]}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def number(value: float | None, *, like: float | None = None, signed: bool = False, digits: int = 3) -> str:
    """`value` with the decimals that give `like`, or else itself, `digits` significant ones."""
    if value is None:
        return MISSING
    size = abs(like or value)
    if size and not 1e-4 <= size < 1e9:
        return f"{value:{'+' * signed}.{digits}g}"
    decimals = max(0, digits - 1 - math.floor(math.log10(size))) if size else 0
    rounded = round(value, decimals) + 0.0  # no negative zero
    return f"{rounded:{'+' * (signed and rounded != 0)},.{decimals}f}"


class Scale:
    """How the scores of one metric are written, all with the same decimals."""

    def __init__(self, metric: str, typical: float | None = None) -> None:
        self.metric = METRICS[metric]
        self.like = 10.0 if self.metric.percent else typical
        self.label = self.metric.label
        better = "higher" if self.metric.sign > 0 else "lower"
        self.axis = f"{self.label} (%)" if self.metric.percent else f"{self.label} ({better} is better)"
        self.gain = "rise" if self.metric.sign > 0 else "fall"

    def like_for(self, key: str, variance: float | None) -> float | None:
        """A number whose three significant digits suit a fairness metric, given a typical `variance`."""
        if key in ("gini", "jain", "entropy"):
            return 0.1
        if key == "variance":
            return max(variance or 0, 10) if self.metric.percent else variance
        return self.like

    def shows(self, change: float) -> bool:
        """Whether a change is large enough not to be written as zero."""
        return self.number(abs(change)) != self.number(0)

    def number(self, value: float | None, signed: bool = False) -> str:
        return number(value, like=self.like, signed=signed)

    def score(self, value: float | None) -> str:
        """A score in a sentence: "80.6%"."""
        return self.number(value) + "%" * (self.metric.percent and value is not None)

    def between(self, limits: Sequence[float | None]) -> str:
        """An interval in a sentence: "71.2% to 85.0%"."""
        return " to ".join(map(self.score, limits))

    def with_interval(self, value: float | None, limits: Sequence[float | None]) -> str:
        """A score in a sentence: "80.6% (95% interval 71.2% to 85.0%)"."""
        return f"{self.score(value)} ({INTERVAL} {self.between(limits)})"

    def amount(self, change: float, signed: bool = False) -> str:
        """A change in a sentence: "1.2 points", or "-1.2 points" if it is `signed`."""
        return self.number(change if signed else abs(change), signed) + " points" * self.metric.percent


def interval(limits: Sequence[float | None] | None, like: float | None = None, signed: bool = False) -> str:
    """ "71.2 to 85.0", or nothing."""
    if not limits or None in limits:
        return ""
    return " to ".join(number(limit, like=like, signed=signed) for limit in limits)


def data_line(data: DataEntry) -> str:
    """ "heart.csv: 4 clients, 920 rows, classification into 2 classes, split 60/20/20"."""
    classes = f" into {counted(len(labels), 'class', 'classes')}" if (labels := data.get("classes")) else ""
    rows = [] if data["rows"] is None else [counted(data["rows"], "row")]
    parts = [counted(data["clients"], "client"), *rows, f"{data['task']}{classes}"]
    if split := data.get("split"):
        parts.append(split if "folds" in split else f"split {split}")
    return f"{data['source']}: {', '.join(parts)}"


def named_clients(first: Sequence[ClientEntry], count: int) -> str:
    """The first few of `count` clients."""
    if not count:
        return "no client"
    names = [shortened(client["client"], 60) for client in first]
    return f"client{'s' * (count > 1)} {some_names(names + [''] * (count - len(names)), NAMED)}"


def clients_are(first: Sequence[ClientEntry], count: int) -> str:
    """`named_clients`, as the subject of a sentence, with its verb."""
    return f"{named_clients(first, count)} {'are' if count > 1 else 'is'}"


def class_label(label: object) -> str:
    return f'"{shortened(label, 60)}"' if isinstance(label, str) else as_text(label)


def target_of(data: DataEntry) -> str:
    """The target, in a sentence."""
    return column_of(data, "target") or "the target"


def outcome_of(data: DataEntry) -> str:
    """What predictions should rise with: the event if there is one, and else the target."""
    return column_of(data, "event") or target_of(data)


def column_of(data: DataEntry, role: str) -> str | None:
    names = [one["name"] for one in data.get("columns") or () if one["role"] == role]
    return f'"{shortened(names[0], 60)}"' if names else None


def columns_by_role(data: DataEntry) -> dict[str, list[ColumnEntry]]:
    """The data's columns under each role's label: the client first, and features and dropped ones last."""
    plurals = {"number": "numbers", "date": "dates", "category": "categories"}

    def place(column: ColumnEntry) -> tuple[bool, ...]:
        return column["role"] == "dropped", column["role"] in plurals, column["role"] != "client"

    by_role: dict[str, list[ColumnEntry]] = {}
    for column in sorted(data.get("columns") or (), key=place):
        by_role.setdefault(plurals.get(column["role"], column["role"]), []).append(column)
    return by_role


def requirement_line(entry: Entry) -> str:
    """Whether a requirement of an audit is met, and by what value."""
    value = "undefined" if entry["value"] is None else f"{entry['value']:.6g}"
    return f"{'Met' if entry['met'] else 'Not met'}: {entry['requirement']}, as the figure is {value}."

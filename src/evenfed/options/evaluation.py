"""Options that say how predictions of two classes are judged."""

from dataclasses import dataclass
from typing import Any

from evenfed.options.fields import Options, option

THRESHOLD = 0.5
POSITIVE = (
    "Of two classes, the event; by default the second in sorted order. With --event, that column's value for "
    "an event; by default 1, yes or true."
)


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    """Which class is the event, and which rows count as flagged for it."""

    positive: Any = option(None, POSITIVE, metavar="LABEL")
    threshold: float | None = option(
        None,
        f"The event's probability from which a row is flagged, for sensitivity, specificity and PPV; "
        f"{THRESHOLD} by default.",
        above=0,
        maximum=1,
        metavar="P",
    )

"""What training ends with."""

from dataclasses import dataclass, field
from typing import Any

from evenfed.exchange import Vector
from evenfed.metrics.tallies import Tally
from evenfed.summary import CandidateEntry, ImportanceEntry


@dataclass(eq=False)
class Fitted:
    """The shared model, and how it came about. Personal models stay with the back end."""

    model: Vector
    q: float | None = None
    weighting: str = "size"
    l2: float = 0.0
    lr: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    personalized: bool = False
    baseline: Vector | None = None  # q = 0, size-weighted and shared
    alone: Tally | None = None  # the test rows of clients that trained alone, with detail
    candidates: list[CandidateEntry] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    model_reason: str | None = None  # which kind of model was chosen, and why
    importance: list[ImportanceEntry] | None = None
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None  # why training stopped early; `model` is then the last good one
    fair_over: str = "client"  # what q weighs
    inference: Any = None  # what intervals of a linear model's coefficients need

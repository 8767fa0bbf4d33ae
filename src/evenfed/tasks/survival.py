"""The time to an event, by Cox's model with a stratum for each client."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from evenfed.errors import InputError
from evenfed.metrics.reversal import correlations
from evenfed.metrics.scoring import Rows
from evenfed.moments import Moments
from evenfed.tasks.losses import Loss
from evenfed.tasks.task import ClassCounts, TargetColumn, Task, are_all_zero


class Cox(Loss):
    """The negative log partial likelihood. A censored row has no loss of its own, but has a gradient."""

    typical_hessian = 0.15  # about the share of rows with an event
    # Events are too few to choose it by. As a prior, a column's hazard ratio is 0.7 to 1.4 for one deviation.
    usual_penalty = 30.0
    is_likelihood = stratified = True

    def value(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.terms(outputs, target)[0]

    def gradient(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.terms(outputs, target)[1]

    def hessian(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.terms(outputs, target)[2]

    def terms(self, outputs: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        from evenfed.tasks.efron import partial_likelihood  # listing the tasks must not load Numba

        value, gradient, hessian = partial_likelihood(outputs, target)
        return value, gradient[:, None], hessian[:, None]


@dataclass(frozen=True)
class Survival(Task):
    """A row's target is its time, and 1 if that ends in the event. An output is a log relative hazard."""

    name = "survival"
    metrics = ("c-index", "loss")
    losses: ClassVar[dict[str, Loss]] = {"linear": Cox()}
    has_events, ratio = True, "hazard ratio"

    @property
    def note(self) -> str:
        return "a time"

    @classmethod
    def read(cls, column: TargetColumn) -> tuple[Self, np.ndarray]:
        times = column.numbers()
        column.refuse(times < 0, "is a negative time. Fix it, or mark it as missing.")
        return cls(), np.column_stack([times, column.events()])

    @classmethod
    def read_predictions(cls, columns: Any, metric: str | None) -> Any:
        return columns.risks(cls, metric)

    def strata(self, target: np.ndarray, kind: str) -> np.ndarray:
        return self.rare_kinds(target)

    def rare_kinds(self, target: np.ndarray) -> np.ndarray:
        return target[:, 1].astype(np.int32)

    def summands(self, target: np.ndarray) -> np.ndarray:
        """Events, and never times."""
        return target[:, 1:2]

    @classmethod
    def fit(cls, counts: ClassCounts, moments: Moments) -> Self:
        if not moments.mean[0] > 0:
            raise InputError("No training row has an event. Check --event, --positive and the split.")
        return cls()

    def converted(self, own: Task, outputs: np.ndarray, kind: str) -> np.ndarray:
        return outputs

    def odd_clients(self, target: np.ndarray, spans: np.ndarray) -> dict[str, np.ndarray]:
        return {"training rows without any event": are_all_zero(target[:, 1], spans)}

    def arranged(self, target: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The loss also sees each row's client, and its place by client and time. A row of 0s is nobody's."""
        places = np.empty(len(target))
        places[np.lexsort((target[:, 0], rows.owners))] = np.arange(1, len(target) + 1)
        return np.column_stack([target, rows.owners + 1, places]), target

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0].astype(np.float64)

    def no_skill(self, target: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def guesses(self, target: np.ndarray, rows: Rows) -> np.ndarray:
        return np.zeros((len(rows.counts), 1))

    def trends(self, outputs: np.ndarray, target: np.ndarray, rows: Rows) -> np.ndarray:
        return correlations(self.expected(outputs), target[:, 1], rows)

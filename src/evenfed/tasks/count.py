"""A count, by Poisson regression with the log of its exposure as an offset."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from evenfed.errors import InputError
from evenfed.metrics.counts import deviances
from evenfed.metrics.reversal import correlations
from evenfed.metrics.scoring import Rows, ratio
from evenfed.moments import Moments, too_large
from evenfed.tasks.losses import Loss
from evenfed.tasks.task import ClassCounts, TargetColumn, Task, are_all_zero

LARGEST_LOG = 60.0  # keeps a wild row's loss, and its square, finite
_LEAST_COUNT = 0.5  # of a guess, so that meeting a first event costs a bounded loss


class Poisson(Loss):
    """Half the deviance. A row's target is its count, and its expected count at an output of 0."""

    max_hessian = 5.0  # it has no bound, and is about 1 in the mean
    is_likelihood = True

    def value(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return deviances(target[:, 0], self.hessian(outputs, target)[:, 0]) / 2

    def gradient(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return self.hessian(outputs, target) - target[:, :1]

    def hessian(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        return target[:, 1:] * np.exp(np.minimum(outputs, LARGEST_LOG))

    def terms(self, outputs: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A leaf's step is then 2 (O − E) / (O + E): close to ln(O / E), where Newton's would overshoot."""
        counts, means = target[:, :1], self.hessian(outputs, target)
        return deviances(counts, means)[:, 0] / 2, means - counts, (means + counts) / 2


@dataclass(frozen=True)
class Count(Task):
    """A row's target is its count and its exposure. An output is the log of its rate over the usual one."""

    name = "count"
    metrics = ("deviance", "rmse", "mae", "loss")
    losses: ClassVar[dict[str, Loss]] = {"linear": Poisson()}
    has_exposure, ratio, summed = True, "rate ratio", 2

    rate: float = 1.0  # of all training rows
    unit: float = 1.0  # the loss counts in these, so that one step and one penalty suit counts of any size

    @property
    def note(self) -> str:
        return "a count"

    @property
    def loss_unit(self) -> float:
        return self.unit

    @property
    def units(self) -> tuple[float, float]:
        return math.log(self.rate), 1.0

    @classmethod
    def read(cls, column: TargetColumn) -> tuple[Self, np.ndarray]:
        counts = column.numbers()
        column.refuse(counts < 0, "is a negative count. Fix it, or mark it as missing.")
        column.refuse(
            counts != counts.round(),
            "is not a whole number, as a count is. For a rate, give its count and its exposure; "
            "for any other number, use the task regression.",
        )
        return cls(), np.column_stack([counts, column.exposures()])

    @classmethod
    def read_predictions(cls, columns: Any, metric: str | None) -> Any:
        return columns.counts(cls, metric)

    def summands(self, target: np.ndarray) -> np.ndarray:
        return target

    @classmethod
    def fit(cls, counts: ClassCounts, moments: Moments) -> Self:
        count, exposure = moments.mean.tolist()
        if not count > 0:
            raise InputError("The count is 0 in every training row. Check the target and the split.")
        if not (exposure > 0 and 0 < count / exposure < math.inf):
            raise too_large("the exposure")
        return cls(count / exposure, max(count, 1.0))

    def converted(self, own: Task, outputs: np.ndarray, kind: str) -> np.ndarray:
        return outputs + (own.units[0] - self.units[0])

    def odd_clients(self, target: np.ndarray, spans: np.ndarray) -> dict[str, np.ndarray]:
        return {"a count of 0 in every training row": are_all_zero(target[:, 0], spans)}

    def encode(self, truth: np.ndarray) -> np.ndarray:
        return truth * [1 / self.unit, self.rate / self.unit]

    def arranged(self, target: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return self.encode(target), target[:, 0].copy()

    def in_own_units(
        self, truth: np.ndarray, target: np.ndarray, learned: np.ndarray, rows: Rows
    ) -> tuple[np.ndarray, np.ndarray]:
        shifts = self.guesses(target * learned[:, None], rows)[:, 0]
        units = np.maximum(ratio(rows.sums(truth * learned), rows.sums(learned)), 1)
        factors = np.column_stack([np.ones(len(shifts)), np.exp(shifts)]) * (self.unit / units)[:, None]
        return target * factors[rows.owners], np.array([shifts, np.ones(len(shifts))])

    def offsets(self, target: np.ndarray) -> np.ndarray:
        return np.log(target[:, 1] * (self.unit / self.rate))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self.rate * np.exp(outputs[:, 0].astype(np.float64).clip(-600, 600))

    def no_skill(self, target: np.ndarray) -> np.ndarray:
        return self.guesses(target, Rows(np.array([0, len(target)])))[0]

    def no_skill_of(self, means: np.ndarray) -> np.ndarray:
        return np.zeros(1)

    def guesses(self, target: np.ndarray, rows: Rows) -> np.ndarray:
        counts = np.maximum(rows.sums(target[:, 0]), _LEAST_COUNT / self.unit)
        return np.log(ratio(counts, rows.sums(target[:, 1]), 1.0))[:, None]

    def trends(self, outputs: np.ndarray, target: np.ndarray, rows: Rows) -> np.ndarray:
        return correlations(self.expected(outputs), target[:, 0] / target[:, 1], rows)

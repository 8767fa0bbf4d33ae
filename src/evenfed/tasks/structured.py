"""An array of any shape for each row, such as several labels or a mask, under the user's own loss."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from evenfed.metrics.scoring import Rows
from evenfed.moments import Moments
from evenfed.tasks.losses import Loss
from evenfed.tasks.task import ClassCounts, TargetColumn, Task


class UsersLoss(Loss):
    """Stands for `loss=`, which only PyTorch can call."""

    def value(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        raise NotImplementedError("the loss is the user's own")

    gradient = hessian = value


@dataclass(frozen=True)
class Structured(Task):
    """The loss sees the target as it was given, and `predict` gives the outputs as they are."""

    name = "structured"
    metrics = ("loss",)
    losses: ClassVar[dict[str, Loss]] = {"linear": UsersLoss()}
    needs_own_loss = True

    size: int = 1  # the values in a row's target

    @property
    def outputs(self) -> int:
        """Of a built-in model. A module may give any shape that its loss takes."""
        return self.size

    @classmethod
    def read(cls, column: TargetColumn) -> tuple[Self, np.ndarray]:
        target = column.array()
        return cls(math.prod(target.shape[1:])), target

    def as_given(self, target: np.ndarray) -> np.ndarray:
        return target

    def measure(self, blocks: Iterable[np.ndarray], seen: np.ndarray | None) -> tuple[ClassCounts, Moments]:
        """Nothing is scaled, so only the size of a row's target is summed."""
        return super().measure((np.full(len(block), float(self.size)) for block in blocks), seen)

    @classmethod
    def fit(cls, counts: ClassCounts, moments: Moments) -> Self:
        return cls(round(moments.mean[0]))

    def encode(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def no_skill(self, target: np.ndarray) -> np.ndarray:
        """Only the loss knows what outputs mean, so the back end makes the guesses."""
        return np.zeros(self.size)

    def trends(self, outputs: np.ndarray, target: np.ndarray, rows: Rows) -> np.ndarray:
        return np.full(len(rows.counts), np.nan)

    def columns(self, outputs: np.ndarray, model: str) -> dict[str, Any]:
        cells = np.ndindex(outputs.shape[1:])
        return {"_".join(["prediction", *map(str, cell)]): outputs[:, *cell] for cell in cells}

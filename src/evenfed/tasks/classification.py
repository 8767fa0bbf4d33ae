"""One of two or more classes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from evenfed.errors import InputError, some_names
from evenfed.labels import as_text, class_key, positions
from evenfed.metrics.scoring import Predictions, Rows
from evenfed.moments import Moments
from evenfed.registry import METRICS
from evenfed.tasks.losses import CrossEntropy, Hinge, Loss, softmax
from evenfed.tasks.task import ClassCounts, TargetColumn, Task

ONLY_IN_TEST = "Only test rows have the class"
_NEVER = 20.0  # the log odds against a class that a model lacks: next to no chance, at a finite loss


@dataclass(frozen=True)
class Classification(Task):
    """The target is an int32 index into `classes`, or -1 for a class that only test rows have."""

    name = "classification"
    ratio = "odds ratio"
    metrics = ("accuracy", "balanced-accuracy", "auc", "loss")
    losses: ClassVar[dict[str, Loss]] = {"logistic": CrossEntropy(), "svm": Hinge()}

    classes: tuple[Any, ...] = ()  # sorted: str, int, float or bool

    def __str__(self) -> str:
        return f"{self.name} into {len(self.classes):,} classes"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def note(self) -> str:
        names = ", ".join(map(str, self.classes))
        return f"{len(self.classes):,} classes" + (f": {names}" if len(names) <= 60 else "")

    @classmethod
    def read(cls, column: TargetColumn) -> tuple[Self, np.ndarray]:
        classes, codes = column.labels()
        return cls(classes), codes

    @classmethod
    def read_predictions(cls, columns: Any, metric: str | None) -> Any:
        return columns.labels(cls, metric)

    def as_given(self, target: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[target]

    def strata(self, target: np.ndarray, kind: str) -> np.ndarray:
        keys = [class_key(label, kind) for label in self.classes]  # so that no spelling changes the split
        return positions(keys, sorted(keys))[target]

    def rare_kinds(self, target: np.ndarray) -> np.ndarray:
        return target

    def measure(self, blocks: Iterable[np.ndarray], seen: np.ndarray | None) -> tuple[ClassCounts, Moments]:
        count = len(self.classes)
        rows = sum((np.bincount(block, minlength=count) for block in blocks), np.zeros(count, np.int64))
        named = range(count) if seen is None else np.unique(seen).tolist()
        return {self.classes[index]: int(rows[index]) for index in named}, Moments.empty(1)

    @classmethod
    def fit(cls, counts: ClassCounts, moments: Moments) -> Self:
        assert counts is not None
        if len(present := [label for label, rows in counts.items() if rows]) == 1:
            raise InputError(
                f'The target is "{as_text(present[0])}" in every training row, and a classifier needs two '
                "classes. Check the target and the split."
            )
        return cls(tuple(sorted(counts)))

    def align(self, own: Task, target: np.ndarray, kind: str) -> tuple[np.ndarray, list[str]]:
        labels = own.classes or ()
        agreed = (class_key(label, kind) for label in self.classes)
        truth = positions((class_key(label, kind) for label in labels), agreed)[target]
        if not len(unseen := np.unique(target[truth < 0])):
            return truth, []
        return truth, [
            f"{ONLY_IN_TEST} {some_names(as_text(labels[label]) for label in unseen)}, so "
            f"the model cannot predict it. Rows that count as wrong: {np.count_nonzero(truth < 0):,}."
        ]

    def converted(self, own: Task, outputs: np.ndarray, kind: str) -> np.ndarray:
        wanted, given = ([class_key(label, kind) for label in one.classes or ()] for one in (self, own))
        places = positions(wanted, given)
        return np.column_stack([outputs, outputs.min(axis=1) - _NEVER])[:, places]

    def odd_clients(self, target: np.ndarray, spans: np.ndarray) -> dict[str, np.ndarray]:
        changes = np.concatenate([[0], np.cumsum(target[1:] != target[:-1], dtype=np.int32)])
        several = spans[:, 1] - spans[:, 0] > 1
        starts, stops = spans[several].T
        several[several] = changes[starts] == changes[stops - 1]
        return {"training rows of one class only": several}

    def encode(self, truth: np.ndarray) -> np.ndarray:
        return truth

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self.as_given(outputs.argmax(axis=1))

    def no_skill(self, target: np.ndarray) -> np.ndarray:
        rates = np.bincount(target[target >= 0], minlength=len(self.classes)) / len(target)
        return np.log(np.maximum(rates, 1e-15))

    def guesses(self, target: np.ndarray, rows: Rows) -> np.ndarray:
        """Classes that a client lacks share half a row, so that meeting one costs a bounded loss."""
        counts = class_counts(target, rows, len(self.classes))
        counts = np.maximum(counts, 0.5 / np.maximum((counts == 0).sum(axis=1, keepdims=True), 1))
        return np.log(counts / counts.sum(axis=1, keepdims=True))

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(outputs) @ np.arange(len(self.classes))

    def predictions(self, outputs: np.ndarray, losses: np.ndarray, metric: str) -> Predictions:
        probabilities = softmax(outputs) if METRICS[metric].ranks else None
        return Predictions(outputs.argmax(axis=1), probabilities, losses)

    def columns(self, outputs: np.ndarray, model: str) -> dict[str, Any]:
        labels = [as_text(label) for label in self.classes]
        made = {"prediction": np.array(labels, object)[outputs.argmax(axis=1)].tolist()}
        if self.loss(model).gives_probabilities:
            made |= dict(zip((f"p_{label}" for label in labels), softmax(outputs).T, strict=True))
        return made


def class_counts(target: np.ndarray, rows: Rows, classes: int) -> np.ndarray:
    """Each client's rows of each class."""
    cells = (rows.owners * classes + target)[target >= 0]
    return np.bincount(cells, minlength=len(rows.counts) * classes).reshape(-1, classes)

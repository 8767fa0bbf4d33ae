"""A task: how its target is read, encoded and decoded, its losses and its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from evenfed.errors import InputError
from evenfed.metrics.reversal import correlations
from evenfed.metrics.scoring import Predictions, Rows
from evenfed.moments import Moments, too_large
from evenfed.registry import CUSTOM, TASKS
from evenfed.tasks.losses import Loss

ClassCounts = dict[Any, int] | None  # label -> training rows


class TargetColumn(Protocol):
    """A target as a table or an array holds it. A task reads it in one of these ways."""

    is_shaped: bool  # a row has several values

    def holds_labels(self) -> bool:
        """What it looks like, where no task was named. Test rows have no say."""

    def labels(self) -> tuple[tuple[Any, ...], np.ndarray]:
        """The sorted labels, and each row's index into them."""

    def numbers(self) -> np.ndarray:
        """Each row's number, as float64."""

    def array(self) -> np.ndarray:
        """Each row's numbers, in their own shape and type."""

    def events(self) -> np.ndarray:
        """After `numbers`: 1 where a row's time ends in the event, and 0 where it is censored."""

    def exposures(self) -> np.ndarray:
        """After `numbers`: each row's exposure, which is 1 where none is given."""

    def refuse(self, rows: np.ndarray, problem: str) -> None:
        """Raise an `InputError` that names the first of the marked rows, if there is one."""


class Task(ABC):
    """A frozen dataclass, whose fields are what was learned of the target. They are stored as JSON.

    The defaults suit a target that is one number, which the loss sees as it is.
    """

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]  # the default first
    losses: ClassVar[Mapping[str, Loss]]  # by the linear model that has it; any other model has the first
    # Only the user's loss relates outputs to the target. They may be huge, so back ends keep rows' losses.
    needs_own_loss: ClassVar[bool] = False
    has_events: ClassVar[bool] = False  # a time may be censored, and each client has a baseline hazard
    has_exposure: ClassVar[bool] = False  # a count, whose variance the loss takes to be its mean
    ratio: ClassVar[str] = ""  # what e to the power of a coefficient is called
    summed: ClassVar[int] = 1  # the columns of `summands`
    classes: tuple[Any, ...] | None = None

    def __str__(self) -> str:
        return self.name

    @property
    def outputs(self) -> int:
        """How many a model gives for a row."""
        return 1

    @property
    def note(self) -> str:
        """On the target's column, for people."""
        return "a number"

    @property
    def loss_unit(self) -> float:
        """What a likelihood's loss was divided by."""
        return 1.0

    @property
    def units(self) -> tuple[float, float]:
        """The shift and the scale that take an output to the scale on which coefficients are given."""
        return 0.0, 1.0

    @classmethod
    def has_second_column(cls) -> bool:
        return cls.has_events or cls.has_exposure

    @classmethod
    def read(cls, column: TargetColumn) -> tuple[Self, np.ndarray]:
        """The task of one source's rows, and their target."""
        return cls(), column.numbers()

    @classmethod
    def read_predictions(cls, columns: Any, metric: str | None) -> Any:
        """What `audit` scores, from its `PredictionColumns`."""
        raise InputError(f"audit does not take predictions of the task {cls.name}.")

    def as_given(self, target: np.ndarray) -> np.ndarray:
        """Undo `read`, so that another task can read the target."""
        target = self.first(target)
        whole = np.abs(target).max() < 2**53 and (target == target.round()).all()
        return target.astype(np.int64) if whole else target

    def first(self, target: np.ndarray) -> np.ndarray:
        """The target's own column, without the one beside it."""
        return target[:, 0] if self.has_second_column() else target

    def strata(self, target: np.ndarray, kind: str) -> np.ndarray:
        """Each row's stratum in the split. `kind` is the schema's."""
        return np.zeros(len(target), np.int32)

    def rare_kinds(self, target: np.ndarray) -> np.ndarray | None:
        """Each row's class, if a site must hide the classes that few of its rows have."""
        return None

    def summands(self, target: np.ndarray) -> np.ndarray:
        """The columns of a target whose sums may leave a site."""
        return target[:, None]

    def measure(self, blocks: Iterable[np.ndarray], seen: np.ndarray | None) -> tuple[ClassCounts, Moments]:
        """Sums of the training rows' target, which add up over sites. Only `seen` values may be named."""
        return None, sum((Moments.of(self.summands(block)) for block in blocks), Moments.empty(self.summed))

    @classmethod
    def fit(cls, counts: ClassCounts, moments: Moments) -> Self:
        """The task that all clients share, from what `measure` gave."""
        return cls()

    def unscaled(self) -> Self:
        """The same task, but that its loss sees the target as it was given."""
        return self

    def align(self, own: "Task", target: np.ndarray, kind: str) -> tuple[np.ndarray, list[str]]:
        """A target that was read under `own` as this task's metrics see it, and any warnings."""
        return target, []

    def converted(self, own: "Task", outputs: np.ndarray, kind: str) -> np.ndarray:
        """The outputs of a model that was fitted under `own`, as one of this task would give them."""
        return self.encode(own.decode(outputs))[:, None]

    def odd_clients(self, target: np.ndarray, spans: np.ndarray) -> dict[str, np.ndarray]:
        """What is odd about some clients' spans of training rows, with a mark for each of them."""
        return {}

    def encode(self, truth: np.ndarray) -> np.ndarray:
        """The target as the loss sees it."""
        with np.errstate(over="ignore"):
            encoded = truth.astype(np.float32)
        if not np.isfinite(encoded).all():
            raise too_large("the target")
        return encoded

    def arranged(self, target: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Clients' aligned target as the loss sees it, and as metrics do."""
        return self.encode(target), target

    def in_own_units(
        self, truth: np.ndarray, target: np.ndarray, learned: np.ndarray, rows: Rows
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The target as each client would encode it from its own `learned` rows, to train alone.

        With it come each client's shift and scale that take its outputs to this task's, if they differ.
        """
        return target, None

    def offsets(self, target: np.ndarray) -> np.ndarray | None:
        """What is added to the outputs of rows with this encoded target before they are decoded."""
        return None

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """What `predict` gives for a model's outputs."""

    @abstractmethod
    def no_skill(self, target: np.ndarray) -> np.ndarray:
        """The outputs that suit an encoded target best, if every row gets the same."""

    def no_skill_of(self, means: np.ndarray) -> np.ndarray:
        """`no_skill` from the means of the training rows' `summands`."""
        return self.no_skill(self.encode(means))

    def guesses(self, target: np.ndarray, rows: Rows) -> np.ndarray:
        """`no_skill` for each client by its own rows, of which it has some."""
        return np.array([self.no_skill(own) for own in np.split(target, rows.bounds[1:-1])])

    def expected(self, outputs: np.ndarray) -> np.ndarray:
        """The encoded target's mean under each row's outputs, or what rises with it."""
        return outputs[:, 0].astype(np.float64)

    def trends(self, outputs: np.ndarray, target: np.ndarray, rows: Rows) -> np.ndarray:
        """Within each client, the correlation of what the outputs expect with the encoded target."""
        return correlations(self.expected(outputs), target, rows)

    def predictions(self, outputs: np.ndarray, losses: np.ndarray, metric: str) -> Predictions:
        """What the metric scores."""
        return Predictions(self.decode(outputs), losses=losses)

    def columns(self, outputs: np.ndarray, model: str) -> dict[str, Any]:
        """What `evenfed predict` writes."""
        return {"prediction": self.decode(outputs)}

    @classmethod
    def loss(cls, model: str = "") -> Loss:
        return cls.losses.get(model) or next(iter(cls.losses.values()))

    @classmethod
    def choose_metric(cls, name: str | None) -> str:
        """The metric that was asked for, if it suits the task, or else the default."""
        if name is None or name in (*cls.metrics, CUSTOM):
            return name or cls.metrics[0]
        if cls.needs_own_loss:
            raise InputError(
                f"--metric {name} needs one label or number in each row. Leave it out to score by the loss, "
                "or pass metric= a function of (outputs, targets) that gives a value for each row."
            )
        needed = next(task.name for task in TASKS.values() if name in task.metrics)
        raise InputError(
            f"--metric {name} is for {needed}, and the target was read as {cls.name}. "
            f"Choose from {', '.join(cls.metrics)}, or pass --task {needed}."
        )

    def to_json(self) -> dict[str, Any]:
        """Its keys in a stored encoder. Format 1 has three, and no name for a task that they imply."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        if type(self) is usual_task(self.classes is not None):
            return {"classes": None, "target_mean": 0.0, "target_scale": 1.0} | own
        return {"task": self.name} | own


def usual_task(has_labels: bool) -> type[Task]:
    """The task of a target of labels or of numbers, where none is named."""
    return TASKS["classification" if has_labels else "regression"]


def read_target(column: TargetColumn, name: str | None) -> tuple[Task, np.ndarray]:
    """The named task, or else the one that the column looks like, and the target under it."""
    if name is not None and name not in TASKS:
        raise InputError(f'task cannot be "{name}". Choose from {", ".join(TASKS)}.')
    name = name or ("structured" if column.is_shaped else None)
    return (TASKS[name] if name else usual_task(column.holds_labels())).read(column)


def stored_task(plain: Mapping[str, Any]) -> Task:
    """Undo `Task.to_json`."""
    kind: Any = TASKS[plain["task"]] if "task" in plain else usual_task(plain["classes"] is not None)
    return kind(**{field.name: plain[field.name] for field in fields(kind)})


def are_all_zero(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Of each span, which an empty one is not."""
    before = np.append(0, (values != 0).cumsum())[spans]
    return (before[:, 0] == before[:, 1]) & (spans[:, 0] < spans[:, 1])


def with_offsets(outputs: np.ndarray, offsets: np.ndarray | None) -> np.ndarray:
    return outputs if offsets is None else outputs + offsets[:, None]


def linear_models() -> list[str]:
    """The names of every task's linear models."""
    return list(dict.fromkeys(name for task in TASKS.values() for name in task.losses))

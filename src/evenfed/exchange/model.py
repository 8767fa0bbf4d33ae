"""What every model offers, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange.roster import Indexes, Vector
from evenfed.packing import message


def linear_weights(tensors: Mapping[str, np.ndarray]) -> NDArray[np.float64]:
    """A linear layer's tensors as one matrix, with a row for the intercept and then one for each input."""
    return np.vstack([tensors["bias"], tensors["weight"].T], dtype=np.float64)


@message
@dataclass(eq=False)
class Personal:
    """Personal models: for some clients, their own values of some entries of the flat vector."""

    entries: Indexes
    clients: Indexes  # rising
    values: NDArray[np.float32]  # (clients, entries)
    # What is no entry of the vector, such as a client's own trees. Each array has a row for each client.
    tables: dict[str, np.ndarray] = field(default_factory=dict)


class Model(ABC):
    """A model's layout and its predictions. It holds neither rows nor trained values.

    One that takes local steps has `size` entries: `trainable` parameters, and then any statistics such as
    BatchNorm's. One that grows, as trees do, says in `accepts` which vectors are its own.
    """

    spec: dict[str, Any]  # JSON that rebuilds it; "name" is the model's, or "module" for a user's own
    size: int
    trainable: int
    shares_batch_norm = False  # some BatchNorm layer has statistics that are averaged over clients
    has_gradient_hooks = False  # which may hold weights still, so that only gradients may move any

    @property
    def tensor_sizes(self) -> tuple[int, ...]:
        """How the `trainable` entries divide into tensors."""
        return (self.trainable,)

    @property
    def tensor_shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple((size,) for size in self.tensor_sizes)

    def accepts(self, vector: Vector) -> bool:
        return vector.shape == (self.size,)

    def delivered(self, vector: Vector) -> "Model":
        """The layout that a trained vector is stored under, where training chose among several."""
        return self

    def check_personal(self, vector: Vector, personal: Personal) -> None:  # noqa: B027 (most need no check)
        """Raise an `InputError` for personal models that `outputs` could not safely use."""

    @abstractmethod
    def initial(self) -> Vector:
        """The untrained model."""

    @abstractmethod
    def to_tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        """The model by name, as `model.safetensors` stores it."""

    @abstractmethod
    def from_tensors(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        """Undo `to_tensors`. A missing name or a wrong shape is an `InputError`."""

    @abstractmethod
    def outputs(
        self, vector: Vector, inputs: Any, personal: Personal | None = None, owners: Indexes | None = None
    ) -> NDArray[np.float32]:
        """The task's outputs for each row of some `Inputs`.

        `owners` gives each row's index into `personal.values`, or -1 for the shared model.
        """

    def row_scores(self, outputs: np.ndarray, truth: np.ndarray, losses: np.ndarray) -> Vector:
        """Each row's value by the user's own metric, for a family that takes one."""
        raise NotImplementedError("only PyTorch calls a metric function")

    def export(self, vector: Vector) -> Any:
        """What `Run.model` hands to the user."""
        return self.to_tensors(vector)

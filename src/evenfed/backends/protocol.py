"""The two seams of a back end: how clients are reached, and what the model is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange import Indexes, Request, Roster, Vector
from evenfed.tasks.losses import Loss

if TYPE_CHECKING:
    from evenfed.data.schema import Inputs


@dataclass(eq=False)
class Personal:
    """Personal models: for some clients, their own values of some entries of the flat vector."""

    entries: Indexes
    clients: Indexes  # rising
    values: NDArray[np.float32]  # (clients, entries)


class Model(Protocol):
    """A model's layout and its predictions. It holds neither rows nor trained values."""

    spec: dict[str, Any]  # JSON that rebuilds it; "name" is the model's, or "module" for a user's own
    size: int
    trainable: int
    convex: bool  # whether it answers Gradient, Curvature and Personalize by pulls

    def initial(self) -> Vector:
        """The untrained model."""

    def to_tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        """The model by name, as `model.safetensors` stores it."""

    def from_tensors(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        """Undo `to_tensors`. A missing name or a wrong shape is an `InputError`."""

    def outputs(
        self,
        vector: Vector,
        inputs: "Inputs",
        personal: Personal | None = None,
        owners: Indexes | None = None,
    ) -> NDArray[np.float32]:
        """A score for each class, or one column of the scaled target, for each row.

        `owners` gives each row's index into `personal.values`, or -1 for the shared model.
        """

    def export(self, vector: Vector) -> Any:
        """What `Run.model` hands to the user."""


class Backend(Protocol):
    """Clients, wherever they are."""

    roster: Roster
    model: Model
    metric: str
    classes: int  # 0 for regression
    loss: Loss
    personal: Personal | None  # what clients keep, where this process can see it

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        """One round: hand over all requests at once, and return the reply to each."""

    def take_faults(self) -> list[tuple[int, str]]:
        """Clients left out since the last call, each with what it did: `(3, "did not answer in time")`."""

    def close(self) -> None:
        """Stop whatever the back end started."""

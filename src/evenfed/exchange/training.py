"""The requests that a model learns from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from evenfed.exchange.aggregator import Summed
from evenfed.exchange.checks import NEGATIVE_LOSS, WRONG_COUNT, InvalidReply
from evenfed.exchange.request import CohortRequest, Listed, Setup
from evenfed.exchange.roster import Indexes, Part, Roster, Vector
from evenfed.packing import message

LOSS_FLOOR = 1e-10  # rules divide by losses
_LOSSES = Listed(low=0, fault=NEGATIVE_LOSS, floor=LOSS_FLOOR)
_NEGATIVE_SQUARES = "sent a negative sum of squares"


@message
@dataclass(frozen=True, slots=True)
class Work:
    """A client's local training, in terms that every back end can carry out."""

    lr: float
    epochs: int = 1
    batch_size: int = 0  # 0: all of the client's rows
    l2: float = 0.0  # adds l2 · weights to each gradient; never for intercepts
    pull: float = 0.0  # the proximal term: adds pull · (local − shared) to each gradient
    loss_bound: float | None = None  # scales a batch's gradient by 1 / max(bound − its loss, loss_margin)
    loss_margin: float = 0.0
    # Instead of epochs: one full step on a random half of the rows, then the loss and lr · gradient of the
    # other half at that adapted model. A single row serves as both halves.
    adapt: bool = False
    # Also train the client's personal model for the same epochs, with this proximal term.
    # A client that has none yet starts from the shared model.
    personal_pull: float | None = None
    report_accuracy: bool = False
    part: Part = "train"
    loss_rows: int = 0  # the loss steers nothing, so a back end may estimate it from this many rows
    sample: int = 0  # train on only this many of the client's rows, drawn anew each round; 0: all. Torch only
    optimizer: str = "sgd"  # or "adamw", whose weight decay is `l2`. Its moments start afresh in each round
    momentum: float | None = None  # of SGD, or AdamW's β₁
    clip: float | None = None  # the longest that the gradient of a batch's loss may be

    @property
    def firmest_pull(self) -> float:
        """The larger proximal term: the local model's or the personal one's. With `l2` it bounds the step."""
        return max(self.pull, self.personal_pull or 0.0)


@message
@dataclass(slots=True, eq=False)
class Reports:
    """The reply to `Train`: one entry for each client that answered."""

    clients: Indexes
    losses: Vector  # F_k: the mean loss at the shared model before training, plus LOSS_FLOOR, no penalty
    updates: Vector  # D_k = shared − local, (clients, trainable)
    accuracies: Vector | None = None  # from 0 to 1, measured like the loss
    statistics: Vector | None = None  # each client's statistics after training, (clients, size − trainable)
    # The engine fills in the rest before a rule sees the reports.
    weights: Any = None  # p_k / π_k: the client's weight over its chance of being in the round
    inclusion: Any = None  # π_k
    squared_norms: Any = None  # ‖D_k‖²
    lr: float = 0.0  # η, the local step


@message
@dataclass(slots=True, eq=False)
class Train(CohortRequest):
    """Do `work` from `model`. Random draws follow from the seed, `round` and the client's name."""

    model: Vector
    clients: Indexes
    work: Work
    round: int

    reply: ClassVar[type] = Reports
    may_diverge = True
    sends = "update"
    lists_vectors = True

    def answer(self, backend: Any) -> Reports:
        return backend.train(self)

    def rows_behind(self, roster: Roster) -> int:
        rows = int(roster.rows(self.work.part)[0])
        return max(rows // 2, min(rows, 1)) if self.work.adapt else rows

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        size, trainable = setup.model.size, setup.model.trainable
        parts: dict[str, Listed | Summed] = {"losses": _LOSSES, "updates": Listed((trainable,))}
        if size > trainable:
            parts["statistics"] = Listed((size - trainable,))
        if self.work.report_accuracy:
            parts["accuracies"] = Listed(low=0, high=1, fault="sent an impossible accuracy")
        return parts

    def client_updates(self, reply: Reports, roster: Roster) -> int:
        return len(reply.clients)

    @property
    def personal_round(self) -> int | None:
        return None if self.work.personal_pull is None else self.round


@message
@dataclass(slots=True, eq=False)
class Gradients:
    """The reply to `Gradient`."""

    clients: Indexes
    losses: Vector
    gradient: Vector  # the mean of clients' gradients under weights ∝ p_k F_k^q, without any penalty


@message
@dataclass(slots=True, eq=False)
class Gradient(CohortRequest):
    """Report the loss and its gradient at `model`."""

    model: Vector
    clients: Indexes
    q: float = 0.0
    uniform: bool = False
    part: Part = "train"
    log_scale: float = 0.0

    reply = Gradients
    sends = "gradient"

    def answer(self, backend: Any) -> Gradients:
        return backend.gradient(self)

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        return {"losses": _LOSSES, "gradient": Summed(self.model.shape, mean=True)}

    def log_weights(self, clients: Indexes, listed: Mapping[str, Vector], roster: Roster) -> Vector:
        sizes = 0.0 if self.uniform else np.log(np.maximum(roster.rows(self.part)[clients], 1))
        return float(self.q) * np.log(listed["losses"]) + sizes

    def client_updates(self, reply: Gradients, roster: Roster) -> int:
        return len(reply.clients)


@message
@dataclass(slots=True, eq=False)
class SecondMoments:
    """The reply to `Curvature`."""

    clients: Indexes
    smoothness: Vector  # a bound on the Hessian of each client's loss, in batches of the size asked for
    gram: Vector  # Σ x xᵀ over the leading inputs, the intercept first
    diagonal: Vector  # Σ x² of the remaining inputs

    @property
    def rows(self) -> float:
        return float(self.gram[0, 0])


@message
@dataclass(slots=True, eq=False)
class Curvature(CohortRequest):
    """Report second moments of the training rows' inputs to a linear model."""

    clients: Indexes
    batch_size: int | None = None  # of the local steps that `smoothness` is to bound; None leaves it at 0

    reply = SecondMoments
    sends = "second moments"

    def answer(self, backend: Any) -> SecondMoments:
        return backend.curvature(self)

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        model: Any = setup.model
        return {
            "smoothness": Listed(low=0, fault=_NEGATIVE_SQUARES),
            "gram": Summed((model.gram_side, model.gram_side)),
            "diagonal": Summed((model.inputs - model.gram_side,)),
        }

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        finite = CohortRequest.check(self, reply, setup, client)
        if finite and setup.aggregator.transparent:
            if (reply.diagonal < 0).any() or (np.diag(reply.gram) < 0).any():
                raise InvalidReply(_NEGATIVE_SQUARES)
            if reply.rows != setup.roster.rows("train")[client]:
                raise InvalidReply(WRONG_COUNT)
        return finite

"""The requests that a model learns from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from evenfed.exchange.aggregator import Summed
from evenfed.exchange.checks import NEGATIVE_LOSS, WRONG_COUNT, InvalidReply
from evenfed.exchange.request import AFTER_ROUNDS, Acknowledged, CohortRequest, Listed, Setup
from evenfed.exchange.roster import Indexes, Part, Roster, Vector
from evenfed.options.train import LearningOptions
from evenfed.packing import message

LOSS_FLOOR = 1e-10  # rules divide by losses
_LEAST_DECAY = 1e-30  # and by the step
LEAST_SIZE = 1e-3  # of a client without events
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
    lr_decay: float = 1.0  # the server lowers `lr` by this factor for each round
    # SCAFFOLD: adds c − c_k to each gradient, where c comes with the request and the client keeps c_k.
    corrected: bool = False
    local_layers: bool = False  # the model has layers that the client keeps

    @classmethod
    def of(cls, options: LearningOptions, lr: float, batch_size: int) -> "Work":
        """As the options describe it, with the step and the batch whose defaults are the caller's."""
        return cls(
            lr,
            options.local_epochs or 1,
            batch_size,
            options.l2 or 0.0,
            optimizer=options.optimizer,
            momentum=options.momentum,
            clip=options.clip,
            lr_decay=options.lr_decay or 1.0,
            local_layers=bool(options.kept_local()),
        )

    def in_round(self, round_: int) -> "Work":
        """With the step of that round, counted from 0."""
        if self.lr_decay == 1:
            return self
        return replace(self, lr=self.lr * max(self.lr_decay**round_, _LEAST_DECAY))

    def steps(self, rows: Indexes) -> Indexes:
        """How many a client with so many rows takes in a round."""
        rows = np.minimum(rows, self.sample) if self.sample else rows
        if self.adapt:
            return np.ones_like(rows)
        return self.epochs * (-(-rows // self.batch_size) if self.batch_size else np.ones_like(rows))

    @property
    def gain(self) -> float:
        """How many times `lr` a steady gradient moves the model in a step. AdamW has no such bound."""
        return math.inf if self.optimizer == "adamw" else 1 / (1 - (self.momentum or 0.0))

    @property
    def keeps_state(self) -> bool:
        """Whether it changes something that stays at the client."""
        return self.personal_pull is not None or self.corrected or self.local_layers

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
    gain: float = 1.0  # `Work.gain`
    steps: Any = None  # K_k, under `Work.corrected`


@message
@dataclass(slots=True, eq=False)
class Train(CohortRequest):
    """Do `work` from `model`. Random draws follow from the seed, `round` and the client's name."""

    model: Vector
    clients: Indexes
    work: Work
    round: int
    control: Vector | None = field(default=None, kw_only=True)  # c of `Work.corrected`; None is zero

    reply: ClassVar[type] = Reports
    may_diverge = True
    sends = "update"
    lists_vectors = True

    def answer(self, backend: Any) -> Reports:
        return backend.train(self)

    def rows_behind(self, roster: Roster) -> int:
        rows = int(roster.rows(self.work.part)[0])
        rows = min(rows, self.work.sample or rows)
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

    def suits(self, setup: Setup) -> bool:
        fits = self.control is None or self.control.shape == (setup.model.trainable,)
        return fits and CohortRequest.suits(self, setup)

    @property
    def is_trial(self) -> bool:
        """Whether the round will be done again, so that clients must keep nothing of it."""
        return False

    @property
    def personal_round(self) -> int | None:
        return self.round if self.work.keeps_state else None


@message
@dataclass(slots=True, eq=False)
class Reset(Acknowledged):
    """Clients forget what they keep between rounds: their control variates, and their `models` too."""

    models: bool = True

    def answer(self, backend: Any) -> bool:
        backend.reset(self)
        return True

    @property
    def personal_round(self) -> int | None:
        return -1 if self.models else AFTER_ROUNDS


@message
@dataclass(slots=True, eq=False)
class Gradients:
    """The reply to `Gradient`."""

    clients: Indexes
    losses: Vector
    gradient: Vector  # the mean of clients' gradients under weights ∝ p_k F_k^q, without any penalty
    # Under a stratified loss: each client's summed null loss, which takes the place of its number of rows.
    sizes: Vector | None = None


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
        sizes = {"sizes": Listed(low=LEAST_SIZE)} if setup.loss.stratified else {}
        return {"losses": _LOSSES, "gradient": Summed(self.model.shape, mean=True), **sizes}

    def log_weights(self, clients: Indexes, listed: Mapping[str, Vector], roster: Roster) -> Vector:
        sizes = listed["sizes"] if "sizes" in listed else np.maximum(roster.rows(self.part)[clients], 1)
        return float(self.q) * np.log(listed["losses"]) + (0.0 if self.uniform else np.log(sizes))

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

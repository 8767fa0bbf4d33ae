"""What the server may ask of clients, and what they report: plain data, with no rows in it.

A model is one flat float64 vector. Its first `trainable` entries are parameters, and any others are
statistics such as BatchNorm's. Clients are indexes into the roster.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Indexes = NDArray[np.int64]
Part = Literal["train", "validation", "test", "train+validation"]

ALL_ROWS: Part = "train+validation"  # that may be learned from
LOSS_FLOOR = 1e-10


@dataclass(frozen=True, eq=False)
class Roster:
    """Who takes part: names in sorted order, and each one's training, validation and test row counts."""

    names: tuple[str, ...]
    counts: Indexes  # (clients, 3)

    def rows(self, part: Part) -> Indexes:
        """Each client's number of rows in `part`."""
        columns = [("train", "validation", "test").index(name) for name in part.split("+")]
        return self.counts[:, columns].sum(axis=1)


@dataclass(frozen=True, slots=True)
class Work:
    """A client's local training, in terms that every back end can carry out."""

    lr: float
    epochs: int = 1
    batch_size: int = 0  # 0: all of the client's rows
    l2: float = 0.0  # adds l2 · weights to each gradient; never for intercepts
    pull: float = 0.0  # adds pull · (local − shared) to each gradient
    loss_bound: float | None = None  # scales a batch's gradient by 1 / max(bound − its loss, loss_margin)
    loss_margin: float = 0.0
    # Instead of epochs: one full step on a random half of the rows, then the loss and lr · gradient of the
    # other half at that adapted model. A single row serves as both halves.
    adapt: bool = False
    # Also train the client's personal model for the same epochs, with this pull toward the shared one.
    # A client that has none yet starts from the shared model.
    personal_pull: float | None = None
    report_accuracy: bool = False
    part: Part = "train"
    loss_rows: int = 0  # the loss steers nothing, so a back end may estimate it from this many rows

    @property
    def firmest_pull(self) -> float:
        """On the local model or the personal one. With `l2`, it bounds the step."""
        return max(self.pull, self.personal_pull or 0.0)


@dataclass(slots=True, eq=False)
class Train:
    """Do `work` from `model`. Random draws follow from the seed, `round` and the client's name."""

    model: Vector
    clients: Indexes
    work: Work
    round: int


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


@dataclass(slots=True, eq=False)
class Gradient:
    """Report the loss and its gradient at `model`. For convex models only."""

    model: Vector
    clients: Indexes
    q: float = 0.0
    uniform: bool = False
    part: Part = "train"


@dataclass(slots=True, eq=False)
class Gradients:
    """The reply to `Gradient`. Gradients are merged on the way, so that a million clients need one vector."""

    clients: Indexes
    losses: Vector
    gradient: Vector  # the mean of clients' gradients under weights ∝ p_k F_k^q, without any penalty


@dataclass(slots=True, eq=False)
class Curvature:
    """Report second moments of the training rows. For convex models only."""

    batch_size: int | None = None  # of the local steps that `smoothness` is to bound; None leaves it at 0


@dataclass(slots=True, eq=False)
class Moments:
    """The reply to `Curvature`. Across clients `smoothness` is a maximum, and the rest add up."""

    rows: int
    gram: Vector  # Σ x xᵀ over the leading inputs, the intercept first
    diagonal: Vector  # Σ x² of the remaining inputs
    smoothness: float  # the largest curvature of any client's loss, in batches of the size asked for


@dataclass(slots=True, eq=False)
class Evaluate:
    """Score `model` on every client's `part`. The reply is a `Tally` over the whole roster."""

    model: Vector
    part: Part = "validation"
    personal: bool = False  # clients that keep a personal model use it
    against: Vector | None = None  # a shared model to pair the same rows with
    detail: bool = False  # also what intervals and pooled figures need


@dataclass(slots=True, eq=False)
class ScoreModels:
    """Score many models on every client's validation rows, by the loss or else by the metric.

    The reply is an array of (models, clients), with NaN where a client has no score.
    """

    models: Vector  # (models, size)
    by_loss: bool = True


@dataclass(slots=True, eq=False)
class Personalize:
    """Fit a model at each client from `model`, at each strength in turn. The reply is a `Tally` for each.

    Without `work` (convex models only) a strength is a pull λ: the client minimises its summed loss plus
    (λ/2) ‖v − anchor · model‖², with a weaker pull on intercepts. With `work` a strength is a number of
    epochs, in rising order. A client with no rows to fit keeps `model`.
    """

    model: Vector
    strengths: tuple[float, ...]
    work: Work | None = None
    part: Part = "train"
    score_on: Part = "validation"
    whole: bool = False  # a network trains every layer, and not only its personal ones
    keep: bool = False  # the last strength's models become the clients' personal models
    detail: bool = False
    anchor: float = 1.0
    panel: Indexes | None = None  # to try out pulls: only these clients fit, and are in the tallies


Request = Train | Gradient | Curvature | Evaluate | ScoreModels | Personalize

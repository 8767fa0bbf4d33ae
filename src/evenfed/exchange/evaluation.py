"""The requests that score models. Their replies list every client, with NaN for one that did not answer."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from evenfed.exchange import checks
from evenfed.exchange.aggregator import Encoding
from evenfed.exchange.checks import InvalidReply, expect_array, expect_list
from evenfed.exchange.histograms import checked_histograms, encode_histograms, pool_histograms
from evenfed.exchange.request import AFTER_ROUNDS, Request, Setup
from evenfed.exchange.roster import Indexes, Part, Roster, Vector
from evenfed.exchange.training import Work
from evenfed.metrics.tallies import Tally, is_sound, join
from evenfed.packing import message
from evenfed.registry import METRICS


class Scoring(Request):
    """A request for tallies. Those with `detail` may hold histograms, which the aggregator adds."""

    __slots__ = ()

    detail: bool

    def has_sums(self, setup: Setup) -> bool:
        return self.detail and METRICS[setup.metric].ranks

    def encode(self, reply: Any, setup: Setup, encoding: Encoding) -> Any:
        return encode_histograms(reply, encoding)

    def merge(self, replies: Mapping[int, Any], setup: Setup) -> Any:
        pool_histograms(list(replies.values()), setup.aggregator)
        return self.joined([replies.get(client) for client in self.recipients(setup.roster)], setup)

    def joined(self, replies: list[Any], setup: Setup) -> Any:
        """Every recipient's reply as one. None is a client that did not answer."""
        return join(replies)


@message
@dataclass(slots=True, eq=False)
class Evaluate(Scoring):
    """Score `model` on every client's `part`. The reply is a `Tally` over the whole roster."""

    model: Vector
    part: Part = "validation"
    personal: bool = False  # clients that keep a personal model use it
    against: Vector | None = None  # a shared model to pair the same rows with
    detail: bool = False  # also what intervals and pooled metrics need

    def answer(self, backend: Any) -> Tally:
        return backend.evaluate(self)

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        rows = setup.roster.rows(self.part)[client]
        return check_tally(reply, setup, rows, self.detail, paired=self.against is not None)


@message
@dataclass(slots=True, eq=False)
class EvaluateRenormalised(Evaluate):
    """The same, with BatchNorm normalising by the client's own rows in place of the model's statistics."""

    def answer(self, backend: Any) -> Tally:
        return backend.evaluate_renormalised(self)


@dataclass(slots=True, eq=False)
class ScoreModels(Request):
    """Score many models on every client's validation rows, by the loss or else by the metric.

    The reply is an array of (models, clients), with NaN where a client has no score.
    """

    models: Vector  # (models, size)
    by_loss: bool = True

    def answer(self, backend: Any) -> Vector:
        return backend.score_models(self)

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        return not np.isinf(expect_array(reply, (len(self.models), 1))).any()

    def merge(self, replies: Mapping[int, Vector], setup: Setup) -> Vector:
        absent = np.full((len(self.models), 1), np.nan)
        return np.hstack([replies.get(client, absent) for client in self.recipients(setup.roster)])


class FitAtClients(Scoring):
    """Several fits at each client, or at those of a `panel`. The reply is a `Tally` for each fit."""

    __slots__ = ()

    paired: ClassVar[bool] = False  # every tally must be
    score_on: Part
    keep: bool
    panel: Indexes | None

    @abstractmethod
    def tried(self) -> int:
        """How many fits."""

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        rows, tallies = setup.roster.rows(self.score_on)[client], expect_list(reply, self.tried())
        finite = [check_tally(tally, setup, rows, self.detail, paired=self.paired) for tally in tallies]
        return all(finite)

    def joined(self, replies: list[Any], setup: Setup) -> list[Tally]:
        return [join([own[place] if own else None for own in replies]) for place in range(self.tried())]

    def rows_behind(self, roster: Roster) -> int:
        return int(roster.rows(self.score_on)[0])

    def recipients(self, roster: Roster) -> Indexes:
        return roster.everyone if self.panel is None else self.panel

    def addressed_to(self, client: int, known_as: int) -> Self:
        return self if self.panel is None else replace(self, panel=np.array([known_as]))  # type: ignore[type-var]

    @property
    def personal_round(self) -> int | None:
        return -1 if self.keep else None


@message
@dataclass(slots=True, eq=False)
class Personalize(FitAtClients):
    """Fit a model at each client from `model`, at each strength in turn. The reply is a `Tally` for each.

    Without `work` a strength is a proximal term λ: the client minimises its summed loss plus
    (λ/2) ‖v − anchor · model‖², with a weaker term on intercepts. With `work` a strength is a number of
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
    panel: Indexes | None = None  # to try out strengths: only these clients fit, and are in the tallies

    def answer(self, backend: Any) -> list[Tally]:
        return backend.personalize(self)

    def tried(self) -> int:
        return len(self.strengths)

    def client_updates(self, reply: list[Tally], roster: Roster) -> int:
        return int(np.count_nonzero(roster.rows(self.part)[self.recipients(roster)])) * len(self.strengths)

    @property
    def personal_round(self) -> int | None:
        if not self.keep:
            return None
        # Local layers go on from what the client has, once any control variate is dropped.
        return AFTER_ROUNDS + 1 if self.work and self.work.local_layers else -1


def check_tally(reply: Any, setup: Setup, rows: int, detail: bool, paired: bool) -> bool:
    reply = checked_histograms(reply, setup.aggregator)
    if expect_array(reply.counts, (1,), np.int64)[0] != rows:
        raise InvalidReply(checks.WRONG_COUNT)
    names = ["losses", "scores", "loss_squares"] + ["loss_shifts"] * (paired or reply.loss_shifts is not None)
    numbers = {name: expect_array(getattr(reply, name), (1,)) for name in names}
    if reply.losses[0] < 0:
        raise InvalidReply(checks.NEGATIVE_LOSS)
    bounded: dict[str, Any] = {name: np.where(np.isinf(one), np.nan, one) for name, one in numbers.items()}
    if not is_sound(replace(reply, **bounded), 1, setup.metric) or (
        (reply.classes, reply.detail is not None) != (setup.classes, detail)
    ):
        raise InvalidReply("sent impossible scores")
    may_lack_score = METRICS[setup.metric].may_lack_score
    return not rows or bool(np.isfinite([*reply.losses, 0.0 if may_lack_score else reply.scores[0]]).all())

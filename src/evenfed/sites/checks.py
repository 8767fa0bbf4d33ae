"""What makes a site's reply unfit to merge."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.backends.protocol import Backend
from evenfed.exchange import (
    Curvature,
    Evaluate,
    Gradient,
    Gradients,
    Moments,
    Part,
    Personalize,
    Reports,
    Request,
    Train,
)
from evenfed.metrics.tallies import Tally, is_sound
from evenfed.sites.messages import Answers, Refusal
from evenfed.sites.quorum import MALFORMED, Faults, Replies

WRONG_SHAPE = "sent numbers of the wrong shape"
NEGATIVE_LOSS = "sent a negative loss"
WRONG_COUNT = "sent a wrong count of rows"
NOT_FINITE = "sent numbers that are not finite"


class InvalidReply(Exception):
    """Its text says what the site did."""


def screen(backend: Backend, asked: dict[str, list[Request]], answers: Replies) -> Faults:
    """The sites to leave out of a round, and why.

    Numbers that are not finite are a site's fault unless most sites sent them. Then the model has run
    away, and the engine deals with that as it does in one process.
    """
    faults, suspects = {}, []
    for name, answer in answers.items():
        try:
            if not _Checks(backend, backend.roster.names.index(name)).are_finite(asked[name], answer):
                suspects.append(name)
        except InvalidReply as error:
            faults[name] = str(error)
    if 2 * len(suspects) <= len(answers) - len(faults):
        faults |= dict.fromkeys(suspects, NOT_FINITE)
    return faults


def expect(reply: Any, kind: type) -> None:
    """Refuse a reply of another kind."""
    if not isinstance(reply, kind):
        raise InvalidReply(reply.reason if isinstance(reply, Refusal) else MALFORMED)


def expect_array(values: Any, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    if not (isinstance(values, np.ndarray) and values.shape == shape and values.dtype == dtype):
        raise InvalidReply(WRONG_SHAPE)
    return values


@dataclass
class _Checks:
    """Each check raises `InvalidReply`, or returns whether the reply's numbers are finite."""

    backend: Backend
    site: int

    def are_finite(self, requests: list[Request], answer: Any) -> bool:
        expect(answer, Answers)
        expect(answer.warnings, tuple)
        pairs = zip(requests, _entries(answer.replies, len(requests)), strict=True)
        found = [(isinstance(request, Train), self._reply(request, reply)) for request, reply in pairs]
        # One of several step sizes may run away at a sound site, and the engine sees to that.
        trained = [finite for is_training, finite in found if is_training]
        return any(trained or [True]) and all(finite for is_training, finite in found if not is_training)

    def _reply(self, request: Request, reply: Any) -> bool:
        match request:
            case Train():
                return self._reports(request, reply)
            case Gradient():
                expect(reply, Gradients)
                return _finite(_losses(reply.losses), expect_array(reply.gradient, request.model.shape))
            case Curvature():
                return self._moments(reply)
            case Evaluate():
                return self._tally(reply, request.part, request.detail, request.against is not None)
            case Personalize():
                tallies = _entries(reply, len(request.strengths))
                finite = [self._tally(one, request.score_on, request.detail, False) for one in tallies]
                return all(finite)
        raise NotImplementedError(f"sites do not answer {type(request).__name__}")

    def _reports(self, request: Train, reply: Any) -> bool:
        expect(reply, Reports)
        model = self.backend.model
        numbers = [_losses(reply.losses), expect_array(reply.updates, (1, model.trainable))]
        if model.size > model.trainable:
            numbers.append(expect_array(reply.statistics, (1, model.size - model.trainable)))
        if request.work.report_accuracy and not 0 <= expect_array(reply.accuracies, (1,))[0] <= 1:
            raise InvalidReply("sent an impossible accuracy")
        return _finite(*numbers)

    def _moments(self, reply: Any) -> bool:
        from evenfed.backends.compiled.moments import gram_side

        expect(reply, Moments)
        expect(reply.smoothness, float)
        model: Any = self.backend.model
        side = gram_side(model.numbers, model.inputs)
        gram, diagonal = (
            expect_array(reply.gram, (side, side)),
            expect_array(reply.diagonal, (model.inputs - side,)),
        )
        self._count(reply.rows, "train")
        if reply.smoothness < 0 or (diagonal < 0).any() or (np.diag(gram) < 0).any():
            raise InvalidReply("sent a negative sum of squares")
        return _finite(gram, diagonal, reply.smoothness)

    def _tally(self, reply: Any, part: Part, detail: bool, paired: bool) -> bool:
        expect(reply, Tally)
        rows = self._count(expect_array(reply.counts, (1,), np.int64)[0], part)
        numbers = {"losses": _losses(reply.losses), "scores": expect_array(reply.scores, (1,))}
        numbers["loss_squares"] = expect_array(reply.loss_squares, (1,))
        if paired or reply.loss_shifts is not None:
            numbers["loss_shifts"] = expect_array(reply.loss_shifts, (1,))
        bounded: dict[str, Any] = {key: np.where(np.isinf(one), np.nan, one) for key, one in numbers.items()}
        if not is_sound(replace(reply, **bounded), 1, self.backend.metric) or (
            (reply.classes, reply.detail is not None) != (self.backend.classes, detail)
        ):
            raise InvalidReply("sent impossible scores")
        may_lack_score = self.backend.metric == "auc"  # as a site with one class does
        return not rows or _finite(reply.losses, 0.0 if may_lack_score else reply.scores)

    def _count(self, rows: Any, part: Part) -> int:
        if not isinstance(rows, int | np.integer) or rows != self.backend.roster.rows(part)[self.site]:
            raise InvalidReply(WRONG_COUNT)
        return int(rows)


def _entries(replies: Any, count: int) -> list[Any]:
    if not isinstance(replies, list) or len(replies) != count:
        raise InvalidReply(MALFORMED)
    return replies


def _losses(losses: Any) -> np.ndarray:
    if expect_array(losses, (1,))[0] < 0:
        raise InvalidReply(NEGATIVE_LOSS)
    return losses


def _finite(*numbers: Any) -> bool:
    return all(np.isfinite(values).all() for values in numbers)

"""Training that protects rows: gradient descent on clipped gradients with noise, under q's weights."""

import math
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.exchange import Part, Request, Vector
from evenfed.options import TrainOptions
from evenfed.privacy.averaging import TailAveraging
from evenfed.privacy.guarantee import TRAINING, Account
from evenfed.privacy.losses import LossFilter
from evenfed.privacy.release import Noisy, Release
from evenfed.privacy.scaling import Columns, measure_columns
from evenfed.privacy.statistics import Losses, RowCounts, RowGradients, Statistic, loss_cap, row_losses
from evenfed.privacy.sums import width_of

# The constants here were set once, on the benchmark's tables and two more, with other seeds than it reports.
COUNTS, LOSSES = 0.04, 0.15  # shares of the budget
_FEWEST_ROUNDS, _MOST_ROUNDS = 20, 100
_AMPLE = 200  # steps of a safe size, in which descent comes close to its end
_AVERAGED = 0.75  # of the rounds, the last
_HALF_WEIGHT = 20  # rows for each unit of a whole budget's noise: there a site's own noise halves its weight
_LEAST_EVEN = 3  # deviations of its noise, below which no count is divided by


class Releases:
    """Asks for releases, and adds up what comes back."""

    def __init__(self, engine: Engine, encoder: Encoder) -> None:
        self.engine, self.encoder, self._numbers = engine, encoder, count()
        self.share_noise = not engine.backend.aggregator.transparent

    def request(
        self,
        statistic: Statistic,
        noise: float,
        *,
        part: Part = "train",
        given: Vector | None = None,
        weights: Vector | None = None,
        number: int | None = None,
    ) -> Release:
        clients = self.engine.roster.everyone
        given = np.zeros((len(clients), 0)) if given is None else given
        width = width_of(statistic, self.encoder, self.engine.backend, given)
        number = -1 - next(self._numbers) if number is None else number
        return Release(
            clients, statistic, part, noise, width, number, given, weights if self.share_noise else None
        )

    def each(self, statistic: Statistic, noise: float, **keywords: Any) -> Vector:
        """A row for each client; NaN for one that did not answer."""
        (reply,) = self.engine.ask([self.request(statistic, noise, **keywords)], counted=False)
        sums = np.full((len(self.engine.roster.names), reply.sums.shape[1]), np.nan)
        sums[reply.clients] = reply.sums
        return sums

    def total(self, reply: Noisy, weights: Vector) -> tuple[Vector, float]:
        """And its noise. A site that adds all of its own is weighed here, noise and all."""
        if self.share_noise:
            return reply.sums, float(np.linalg.norm(reply.noise))
        own = weights[reply.clients]
        return own @ reply.sums, float(np.linalg.norm(own * reply.noise))


@dataclass(frozen=True, eq=False)
class Sizes:
    """Clients' training rows, as released."""

    rows: Vector
    answers: Vector  # summed over each client's rows
    noise: float


def count_rows(releases: Releases, account: Account) -> Sizes:
    noise = account.plan("counts", TRAINING, COUNTS)
    sums = np.nan_to_num(releases.each(RowCounts(), noise)) * math.sqrt(2)
    rows, answers, noise = sums[:, 0], sums[:, 1:], noise * math.sqrt(2)
    account.guarantee.check_delta(rows.sum(), noise * math.sqrt(len(rows)))
    return Sizes(rows, answers, noise)


@dataclass(frozen=True)
class Steps:
    rounds: int
    clip: float
    size: float
    momentum: float
    l2: float


class Descent(TailAveraging):
    """Heavy-ball steps."""

    saved = ("model", "done", "round", "velocity", "average", "losses", "needs_losses")

    def __init__(
        self, releases: Releases, account: Account, sizes: Sizes, options: TrainOptions, q: float
    ) -> None:
        self.releases, self.q, engine = releases, q, releases.engine
        self.rows = np.maximum(sizes.rows, sizes.noise)
        self.weights = _client_weights(sizes, account, releases.share_noise, options.weighting)

        def total(name: str, share: float, statistic: Statistic) -> tuple[Vector, float]:
            asked = releases.request(statistic, account.plan(name, TRAINING, share), weights=self.weights)
            return releases.total(engine.ask([asked], counted=False)[0], self.weights)

        self.columns = columns = measure_columns(releases.encoder, total)
        share = account.left(TRAINING) - LOSSES * bool(q)
        spread = 1.0 if releases.share_noise else float(np.linalg.norm(self.weights))
        noise = spread / math.sqrt(share * account.guarantee.budget) / columns.count
        self.steps = _steps(columns, noise, engine.backend, options, q)
        self.noise = account.plan("gradients", TRAINING, share, self.steps.rounds)
        self.loss_noise = account.plan("losses", TRAINING, LOSSES, self.steps.rounds) if q else 0.0

        self.cap, backend = loss_cap(engine.backend.task.outputs), engine.backend
        self.model = backend.model.initial().reshape(1 + len(columns.scaling.gain), -1)
        first_loss = 0.5
        if backend.classes:
            self.model[0] = np.log(columns.answers) if backend.loss.gives_probabilities else 0
            guesses = np.tile(self.model[0], (backend.classes, 1))
            first_loss = float(columns.answers @ row_losses(guesses, np.arange(backend.classes), backend))
        self.losses = LossFilter.starting(min(first_loss, self.cap), len(self.rows), self.steps.rounds)
        self.velocity, self.average = np.zeros_like(self.model), np.zeros_like(self.model)
        self.round, self.done, self.needs_losses = 0, False, bool(q)

    def requests(self) -> list[Request]:
        scaling, ask = self.columns.scaling, self.releases.request
        if self.needs_losses:  # first, since weights that lag by a round make the steps swing
            losses, so_far = Losses(scaling, self.model, self.cap), self.losses.losses[:, None]
            return [ask(losses, self.loss_noise, given=so_far, number=self.round)]
        gradients = RowGradients(scaling, self.model, self.steps.clip)
        return [ask(gradients, self.noise, weights=self._tilted(), number=self.round)]

    def receive(self, replies: list[Any], log: Log) -> None:
        (reply,) = replies
        if self.needs_losses:
            unit = self.cap / self.rows[reply.clients]
            self.losses = self.losses.after(reply.clients, reply.sums[:, 0] * unit, self.loss_noise * unit)
            log.record("training", train_loss=float(np.average(self.losses.losses, weights=self.rows)))
        else:
            self._step(reply)
        self.needs_losses = bool(self.q) and not self.needs_losses

    def _step(self, reply: Noisy) -> None:
        steps, weights = self.steps, self._tilted()
        rows = self.columns.count * (weights @ self.rows) / (self.weights @ self.rows)
        gradient = self.releases.total(reply, weights)[0].reshape(self.model.shape) * steps.clip / rows
        gradient[1:] *= self.columns.scaling.gain[:, None] > 0
        gradient[1:] += steps.l2 * self.model[1:]
        self.velocity = steps.momentum * self.velocity + gradient
        self.model = self.model - steps.size * self.velocity
        self._end_round(steps.rounds, _AVERAGED)

    def _tilted(self) -> Vector:
        log_weights = np.log(self.weights) + self.q * np.log(self.losses.losses)
        return np.exp(log_weights - log_weights.max())


def _client_weights(sizes: Sizes, account: Account, share_noise: bool, weighting: str | None) -> Vector:
    """Of each row. Where each site adds all of its noise, a small one brings more noise than gradient."""
    rows = np.maximum(sizes.rows, sizes.noise / 2)
    weights = (
        np.ones(len(rows)) if share_noise else 1 / (1 + _HALF_WEIGHT**2 / account.guarantee.budget / rows**2)
    )
    if weighting == "uniform":
        weights /= np.maximum(rows, _LEAST_EVEN * sizes.noise + 1)
    return weights / weights.max()


def _steps(columns: Columns, noise: float, setup: Any, options: TrainOptions, q: float) -> Steps:
    """`noise` is that of the mean gradient over all rounds, for a clip of 1.

    Descent goes on until the noise that it has let in is as large as a weight is likely to be.
    """
    length, has_classes = math.sqrt(columns.squared_length), bool(setup.classes)
    clip = length * (1.0 if has_classes else 1.4)  # times a large, but not rare, slope of the loss
    distance = (0.75 if has_classes else 0.25) / length / (noise * clip)
    # The largest curvature lies between 1 and the squared length, times the loss's own.
    safe = 1 / (length * setup.loss.max_hessian * (1 + q / 3) + (options.l2 or 0))
    wider = float(np.clip(math.sqrt(distance / safe / _AMPLE), 1, 2.5))  # clipping biases, and noise is cheap
    clip, distance = clip * wider, distance / wider
    rounds = options.rounds or int(np.clip(0.4 * distance / safe, _FEWEST_ROUNDS, _MOST_ROUNDS))
    momentum = float(
        np.clip(1 - rounds * safe / distance, 0.6, 0.9 if rounds >= _MOST_ROUNDS and not q else 0.8)
    )
    size = options.lr or min(safe, distance * (1 - momentum) / rounds)
    return Steps(rounds, clip, size, momentum, options.l2 or 0.0)

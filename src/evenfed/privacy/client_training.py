"""Training that protects clients: FedAvg on clipped updates with noise (McMahan et al., 2018), with q."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.exchange import Request, Vector, Work
from evenfed.options import TrainOptions
from evenfed.privacy.accountant import sampled_noise
from evenfed.privacy.averaging import TailAveraging
from evenfed.privacy.client_release import ClientRelease, MeanOfRows, Presence, Untrained, Updates
from evenfed.privacy.guarantee import ALL, Account
from evenfed.privacy.scaling import Columns, measure_columns
from evenfed.privacy.statistics import Statistic, loss_cap
from evenfed.summary import ReleaseEntry

COUNT, SCORES = 0.004, 0.1  # shares of the budget
_ROUNDS, _PER_ROUND, _BATCH = 100, 1000, 10
_NETWORK_STEP = 0.05
_CLIPPED, _FULL_WEIGHT = 0.5, 0.2  # the shares of clients above the clip, and above the reference loss
_TRACKING = 0.4  # of those quantiles (Andrew et al., 2021)
_MOMENTUM, _LONGEST_STEP, _AVERAGED = 0.7, 3.0, 0.3
_REACH = 6.0  # how far training moves a weight, in sizes of an untrained one


def count_clients(engine: Engine, account: Account) -> tuple[float, float]:
    """And the noise in that count."""
    noise = account.plan("counts", ALL, COUNT)
    ((count,),) = engine.ask([ClientRelease(Presence(), noise)], counted=False)
    account.guarantee.check_delta(count, noise)
    return float(count), noise


def measure_clients(engine: Engine, account: Account, encoder: Encoder) -> Columns:
    def total(name: str, share: float, statistic: Statistic) -> tuple[Vector, float]:
        noise = account.plan(name, ALL, share)
        return engine.ask([ClientRelease(MeanOfRows(statistic), noise)], counted=False)[0], noise

    return measure_columns(encoder, total)


def scaled_encoder(encoder: Encoder, columns: Columns) -> Encoder:
    """With the means and spreads that were released. A user's module gets no flags, so its width is known."""
    scaling, count, task = columns.scaling, len(encoder.mean), encoder.task
    gain = np.array(encoder.gain)
    if not task.classes:
        centre, half = task.decode(np.array([[scaling.target_centre]]))[0], vars(task)["target_scale"]
        task = replace(task, target_mean=float(centre), target_scale=half * scaling.target_spread)  # type: ignore[type-var]
    return replace(
        encoder,
        task=task,
        mean=tuple((encoder.mean + scaling.centre[:count] / gain).tolist()),
        gain=tuple((gain * scaling.gain[:count]).tolist()),
        flagged=tuple(np.flatnonzero(scaling.gain[count : 2 * count]).tolist()) * (encoder.form != "raw"),
    )


def local_work(options: TrainOptions, linear_length: float | None, max_hessian: float) -> Work:
    """`linear_length` is the squared length of a row of a linear model."""
    whole = str(options.algorithm).endswith("sgd")
    batch_size = 0 if whole else _BATCH if options.batch_size is None else options.batch_size
    step = _NETWORK_STEP if linear_length is None else min(0.1, 2 / (max_hessian * linear_length))
    work = Work.of(options, options.lr or step, batch_size)
    return replace(work, epochs=1) if whole else work


class ClippedAveraging(TailAveraging):
    """The clip and the reference loss follow their quantiles, through the same noisy sums."""

    saved = ("model", "done", "round", "velocity", "average", "clip", "reference", "weight")

    def __init__(
        self, engine: Engine, account: Account, clients: float, work: Work, options: TrainOptions, q: float
    ) -> None:
        self.work, self.q, self.rounds = work, q, options.rounds or _ROUNDS
        per_round = _PER_ROUND if options.clients_per_round is None else options.clients_per_round
        self.rate = min(per_round / clients, 1.0) or 1.0
        self.expected = self.rate * clients
        guarantee, share = account.guarantee, account.left(ALL) - SCORES
        others = (1 - share - COUNT) * guarantee.budget
        before = COUNT * guarantee.budget
        self.noise = sampled_noise(guarantee.epsilon, guarantee.delta, self.rate, self.rounds, others, before)
        account.note(
            ReleaseEntry(name="updates", rows=ALL, times=self.rounds, noise=self.noise, sampling=self.rate),
            share,
        )
        self.model = engine.ask([Untrained()], counted=False)[0]
        self.velocity, self.average = np.zeros(engine.backend.model.trainable), np.zeros_like(self.model)
        self.clip, self.reference = 3 * work.lr, loss_cap(engine.backend.task.outputs) - 2
        self.round, self.done, self.weight = 0, False, 1.0
        first, inputs = self.model[: len(self.velocity)], len(self.velocity) / engine.backend.task.outputs
        self.likely_size = _REACH * (float(np.sqrt(np.mean(first**2))) or 1 / math.sqrt(inputs))

    def requests(self) -> list[Request]:
        return [ClientRelease(self._updates(), self.noise, self.rate, round(self.expected))]

    def receive(self, replies: list[Any], log: Log) -> None:
        scales, means, noise = self._updates().scales, replies[0] / self.expected, self.noise / self.expected
        if self.q:
            self.weight += _trust(noise / scales[1] / self.weight) * (means[-3] / scales[1] - self.weight)
            self.weight = float(np.clip(self.weight, _FULL_WEIGHT, 1))
            self.reference *= _tracked(means[-1], noise, scales[3], _FULL_WEIGHT)
        unit = self.clip / scales[0] / self.weight
        # So short that all rounds' noise together moves a weight no further than its likely size.
        length = min(
            _LONGEST_STEP, (1 - _MOMENTUM) * self.likely_size / (noise * unit * math.sqrt(self.rounds))
        )
        self.velocity = _MOMENTUM * self.velocity + length * unit * means[:-3]
        buffers = len(self.model) - len(self.velocity)  # which stay as they are
        self.model = self.model - np.pad(self.velocity, (0, buffers))
        self.clip *= _tracked(means[-2], noise, scales[2], _CLIPPED)
        self._end_round(self.rounds, _AVERAGED)

    def _updates(self) -> Updates:
        return Updates(self.model, self.work, self.round, self.clip, self.q, self.reference)


def _trust(noise: float) -> float:
    return 1 / (1 + (4 * noise) ** 2)


def _tracked(mean_sign: float, noise: float, scale: float, wanted: float) -> float:
    """The factor that moves a bound towards having the `wanted` share of clients above it."""
    above, noise = (mean_sign / scale + 1) / 2, noise / scale / 2
    return math.exp(float(np.clip(_TRACKING * (above - wanted) / (1 + 4 * noise), -0.5, 0.5)))

"""Training by a rule: sample clients, have them work, turn their reports into a step, apply it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.engine.sampling import Sampler, client_weights
from evenfed.exchange import Evaluate, Indexes, Reports, Request, Train, Vector, Work
from evenfed.learners.optimisers import Optimiser
from evenfed.learners.secure_rule import Weighing
from evenfed.learners.server_step import server_step
from evenfed.metrics.tallies import Tally
from evenfed.packing import digests
from evenfed.rules.rule import WEIGHED, Context, Rule

_MOST_HISTORY_ROWS = 1000
_GOOD_LOSS_MULTIPLE = 2  # of the first round's loss
_RUNAWAY_LOSS = 1e12
_RUNAWAY_SQUARED_STEP = 1e36


@dataclass(frozen=True, eq=False)
class Schedule:
    """Who trains, and for how long."""

    rounds: int
    per_round: int = 0  # 0: everyone
    weighting: str = "size"
    eval_every: int = 0
    first_round: int = 0  # where the random draws start, for a stage that follows another
    in_turns: bool = False  # see `Sampler`


class RuleLearner(Learner):
    """A model that a rule moves. If it diverges, `failure` says how and `model` is the last good one.

    `stage` names its rows of the history; None keeps it out.
    """

    saved: tuple[str, ...] = (
        "model", "done", "failure", "round", "rule_state", "optimiser_state", "last_good", "iterate_sum",
        "good_loss", "weighing",
    )  # fmt: skip

    def __init__(
        self,
        engine: Engine,
        rule: Rule,
        work: Work,
        schedule: Schedule,
        *,
        model: Vector | None = None,
        optimiser: Optimiser | None = None,
        stage: str | None = "training",
    ) -> None:
        self.rule, self.schedule, self.optimiser, self.stage = rule, schedule, optimiser, stage
        self.model = self.last_good = start = engine.initial() if model is None else model
        self._rows = rows = engine.roster.rows(work.part)
        weights = client_weights(rows, schedule.weighting)
        everyone = int(np.count_nonzero(weights))
        per_round = min(schedule.per_round or everyone, everyone)
        self._sampler = Sampler(weights, min(rule.draws(per_round), everyone), engine.seed, schedule.in_turns)
        self._weights = weights / np.where(weights > 0, self._sampler.chances, 1.0)
        self._record_every = -(-schedule.rounds // _MOST_HISTORY_ROWS)

        def first_loss() -> float:
            losses = engine.ask([Evaluate(start, work.part)], counted=False)[0].losses
            known = np.isfinite(losses) & (weights > 0)
            return float(np.average(losses[known], weights=weights[known]))

        classes, sizes = engine.backend.classes, engine.model.tensor_sizes
        context = Context(len(rows), weights, per_round, schedule.rounds, classes, first_loss, sizes)
        self.rule_state = rule.start(context)
        self.work = rule.work(self.rule_state, work)
        self.round, self.done, self.good_loss = 0, False, math.inf
        self.failure: str | None = None
        self.optimiser_state: Any = None
        self.iterate_sum: Any = 0.0
        self.weighing = None if engine.backend.aggregator.transparent else Weighing()

    def settings(self) -> Any:
        return type(self.rule).__name__, digests(vars(self.rule)), super().settings()

    def requests(self) -> list[Request]:
        draw, every = self.schedule.first_round + self.round, self.schedule.eval_every
        train = Train(self.model, self._sampler.cohort(draw), self.work.in_round(draw), draw)
        if self.work.corrected:
            train.control = self.rule_state["control"]
        if self.weighing:
            train = self.weighing.request(self.rule, self.rule_state, train, self._weights)
            every *= self.weighing.clients is None
        if every and self.round and self.round % every == 0:  # rides along, to save an exchange
            return [train, Evaluate(self.model, personal=self.work.personal_pull is not None)]
        return [train]

    def receive(self, replies: list[Any], log: Log) -> None:
        if len(replies) > 1:
            self.validated(replies[1], log)
            if self.done:
                return None
        request: Any = self.weighing and self.requests()[0]
        reports = self._screened(request.reports(replies[0]) if request else replies[0], log)
        if reports is None:
            return self._fail("most clients' training ran away to infinity")
        if self.weighing:
            if request.tilt is None:
                self.weighing = self.weighing.knowing(self.rule, self.rule_state, reports)
                return None
            self.weighing = Weighing(request.largest_log_weight(replies[0]))
        if len(reports.clients):
            self._keep_if_good(reports.losses)
            try:
                moved = server_step(self.rule, self.rule_state, self.model, reports, self._apply)
                self.model, self.rule_state = moved
            except FloatingPointError:
                return self._fail("the server's step ran away to infinity")
        self.round += 1
        rounds, every = self.schedule.rounds, self.schedule.eval_every
        if self.rule.averages_iterates:
            self.iterate_sum = self.iterate_sum + self.model
            if self.round == rounds:
                self.model = self.iterate_sum / rounds
        self.done = self.round == rounds
        weighed = self.rule_state.pop(WEIGHED, None)
        is_scored = self.done or (every and self.round % every == 0)
        noted = is_scored or self.round % self._record_every == 0 or self.round == 1
        if noted and self.stage and len(reports.clients):
            size = self.rule_state.get("effective_step")
            loss = float(np.dot(reports.weights, reports.losses) / reports.weights.sum())
            log.record(self.stage, train_loss=loss, effective_step=None if size is None else float(size))
            if weighed and (is_scored or not every):  # beside the scores, if there are any
                log.record_weights(*weighed)
        return None

    def sampled(self) -> Indexes:
        """The clients that its rounds have asked to train."""
        first = self.schedule.first_round
        return np.unique(np.concatenate([self._sampler.cohort(first + draw) for draw in range(self.round)]))

    def validated(self, tally: Tally, log: Log) -> None:
        """Take the validation tally of `model`. A subclass may stop early by setting `done`."""
        if self.stage:
            log.record_validation(self.stage, tally, log.rounds - 1)

    def _screened(self, reports: Reports, log: Log) -> Reports | None:
        """The reports without non-finite ones, ready for the rule; None if the model itself has run away."""
        if not self.weighing:
            reports.squared_norms = np.vecdot(reports.updates, reports.updates)
        health = reports.losses.dot(reports.losses) + reports.losses.dot(reports.squared_norms)
        if not health < _RUNAWAY_LOSS or reports.statistics is not None:
            sound = np.isfinite(reports.losses) & np.isfinite(reports.squared_norms)
            if reports.statistics is not None:
                sound &= np.isfinite(reports.statistics).all(axis=1)
            if len(sound) and (2 * sound.sum() < len(sound) or reports.losses[sound].min() > _RUNAWAY_LOSS):
                return None
            for client in reports.clients[~sound].tolist():
                log.leave_out(client, "sent an update that is not finite")
            if not sound.all():
                parts = (getattr(reports, name) for name in Reports.__slots__)
                reports = Reports(*(part[sound] if isinstance(part, np.ndarray) else part for part in parts))
        reports.weights = self._weights[reports.clients]
        reports.inclusion = self._sampler.chances[reports.clients]
        work = self.work.in_round(self.schedule.first_round + self.round)
        reports.lr, reports.gain = work.lr, work.gain
        if work.corrected:
            reports.steps = work.steps(self._rows[reports.clients])
        return reports

    def _keep_if_good(self, losses: Vector) -> None:
        """A diverging model is useless long before it is infinite, so a good one must have a sane loss."""
        loss = float(np.add.reduce(losses)) / len(losses)
        if self.round == 0:
            self.good_loss = _GOOD_LOSS_MULTIPLE * abs(loss)
        if loss <= self.good_loss:
            self.last_good = self.model

    def _apply(self, parameters: Vector, step: Vector) -> Vector:
        if not np.dot(step, step) < _RUNAWAY_SQUARED_STEP:
            raise FloatingPointError
        if self.optimiser is None:
            return parameters - step
        elapsed = self.round / self.schedule.rounds
        moved, self.optimiser_state = self.optimiser.apply(self.optimiser_state, parameters, step, elapsed)
        return moved

    def _fail(self, cause: str) -> None:
        self.model, self.done = self.last_good, True
        self.failure = f"The model diverged in round {self.round + 1}: {cause}."

"""Solving a linear model's q-FFL problems, several at a time, with no step size from the user."""

from collections.abc import Sequence

import numpy as np

from evenfed.engine.learner import Learner
from evenfed.engine.loop import Engine
from evenfed.exchange import Curvature, Part, SecondMoments, Vector, Work
from evenfed.learners.by_rule import RuleLearner, Schedule
from evenfed.learners.group_weights import GroupLBFGS
from evenfed.learners.lbfgs import LBFGS, Objective
from evenfed.learners.optimisers import Adam
from evenfed.options import TrainOptions
from evenfed.rules.tilted import Tilted
from evenfed.search.clients import training_clients

RANKING, FINAL = 1e-4, 1e-6  # relative tolerances: enough to rank candidates, and for the model delivered
_MOST_ROUNDS = 400
_SAMPLED_ROUNDS = 500
_ADAM_RATE = 0.05


class Solver:
    """Quasi-Newton when all clients take part, and Adam on the server when they are sampled."""

    def __init__(self, engine: Engine, options: TrainOptions) -> None:
        self._engine, self._rounds = engine, options.rounds
        self.moments: SecondMoments = engine.ask([Curvature(engine.roster.everyone)], counted=False)[0]
        usual = engine.backend.loss.usual_penalty / self.moments.rows
        self.l2 = usual if options.l2 is None else options.l2
        per_round = options.clients_per_round or 0
        self._per_round = per_round if per_round < training_clients(engine) else 0
        self.sampled = self._per_round > 0
        self.cut_short = False  # whether the last problems ran out of rounds

    def solve(
        self, problems: Sequence[tuple[Objective, Vector | None]], label: str, part: Part = "train"
    ) -> list[Vector]:
        """Each objective's minimum, from its starting model. The problems share their rounds."""
        stages = [label, *[None] * (len(problems) - 1)]  # the history follows the first
        learners = [
            self.learner(*problem, part, stage) for problem, stage in zip(problems, stages, strict=True)
        ]
        self._engine.run(learners, label, (self._rounds or _SAMPLED_ROUNDS) if self.sampled else None)
        self.cut_short = any(isinstance(one, LBFGS) and not one.converged for one in learners)
        return [learner.model for learner in learners]

    def learner(self, objective: Objective, start: Vector | None, part: Part, stage: str | None) -> Learner:
        return (self._adaptive if self.sampled else self._lbfgs)(objective, start, part, stage)

    def _lbfgs(self, objective: Objective, start: Vector | None, part: Part, stage: str | None) -> Learner:
        return (LBFGS if self._engine.groups is None or objective.is_plain else GroupLBFGS)(
            self._engine,
            objective,
            self.moments,
            model=start,
            part=part,
            tolerance=RANKING if part == "train" else FINAL,
            most_rounds=self._rounds or _MOST_ROUNDS,
            stage=stage,
        )

    def _adaptive(self, objective: Objective, start: Vector | None, part: Part, stage: str | None) -> Learner:
        squares = np.concatenate([np.diag(self.moments.gram), self.moments.diagonal]) / self.moments.rows
        width = self._engine.model.size // len(squares)
        rates = np.repeat(_ADAM_RATE / np.sqrt(np.maximum(squares, 1)), width)  # tames unscaled columns
        if self._engine.backend.loss.stratified:
            rates[:width] = 0  # the intercept's gradient is only rounding, which Adam would scale up
        penalty = np.where(np.arange(len(rates)) < width, 0.0, objective.l2)
        return RuleLearner(
            self._engine,
            Tilted(q=objective.q),
            Work(lr=1.0, part=part),  # an update is then the client's gradient
            Schedule(self._rounds or _SAMPLED_ROUNDS, self._per_round, objective.weighting),
            model=start,
            optimiser=Adam(rates, penalty),
            stage=stage,
        )

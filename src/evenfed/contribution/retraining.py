"""`exact` and `loo`: a model is trained for each coalition, with the same settings for all."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evenfed.contribution.fedavg import plan, settings_of
from evenfed.contribution.hill_climbing import hill_climb
from evenfed.contribution.shapley import Coalitions, enumerated
from evenfed.contribution.utility import Utility, Valuation
from evenfed.engine.loop import Engine
from evenfed.exchange import Curvature, Indexes, Vector
from evenfed.families.family import family_of
from evenfed.learners.lbfgs import LBFGS, Objective
from evenfed.metrics.uncertainty import discoveries
from evenfed.options import TrainOptions
from evenfed.options.train import LOCAL_STEPS

PRIORS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_TOLERANCE, _FINE_TOLERANCE = 1e-6, 1e-9  # one client of many moves the optimum very little
_MOST_SOLVER_ROUNDS = 500
TYPICAL_ROUNDS = 20  # of the solver, for one coalition
_TOGETHER = 32  # coalitions that share rounds


class Trainer(ABC):
    """Trains and values coalitions of `members`."""

    settings: dict[str, Any]
    rounds: int  # of one coalition, roughly
    together = 1

    def __init__(self, engine: Engine, utility: Utility, members: Indexes) -> None:
        self.engine, self.utility, self.members = engine, utility, members
        self.warnings: list[str] = []
        self.reference: Vector | None = None  # everyone's model, if coalitions are to be tested against it

    @abstractmethod
    def models(self, coalitions: Coalitions) -> Vector:
        """Each coalition's model."""

    def focus(self) -> None:  # noqa: B027 (only a solver can)
        """From now on every coalition is nearly everyone."""

    def everyone(self) -> Vector:
        return self.models(np.ones((1, len(self.members)), bool))[0]

    def values(self, coalitions: Coalitions) -> Vector:
        """With a `reference`, each value has beside it its model's lead over that one."""
        batches = np.split(coalitions, range(self.together, len(coalitions), self.together))
        return np.concatenate([self._valued(self.models(batch)) for batch in batches])

    def _valued(self, models: Vector) -> Vector:
        values = self.utility(models)
        if self.reference is None:
            return values
        return np.column_stack([values, [self.utility.lead(model, self.reference) for model in models]])

    def valuation(self, values_given: Callable[[float], Vector]) -> Valuation:
        """The result, from members' values as a function of V(everyone)."""
        model = self.everyone() if self.reference is None else self.reference
        total = float(self.utility(model[None])[0])
        return Valuation(values_given(total), total, model, self.settings, None, self.warnings)


class BySolver(Trainer):
    """A model at its optimum, so that no luck of batches or steps enters a client's value.

    Unless `l2` is given, a coalition minimises its summed loss + (prior ‖weights‖² + ‖intercepts‖²) / 2.
    With one penalty on the mean loss, a small coalition would overfit and its members be blamed for that;
    and without any on intercepts, one that lacks a class would have no optimum.
    """

    def __init__(self, engine: Engine, utility: Utility, members: Indexes, options: TrainOptions) -> None:
        super().__init__(engine, utility, members)
        self.together = min(_TOGETHER, max(utility.at_once // 64, 1))  # a solver keeps about 64 vectors
        self._moments = engine.ask([Curvature(engine.roster.everyone)], counted=False)[0]
        self._l2, self._most_rounds = options.l2, options.rounds or _MOST_SOLVER_ROUNDS
        self.rounds = min(self._most_rounds, TYPICAL_ROUNDS)
        self._start: Vector | None = None
        self._prior, self._tolerance = 0.0, _TOLERANCE
        if self._l2 is None:
            engine.progress.begin("Choosing the penalty")
            self._prior = hill_climb(
                PRIORS, 3.0, lambda prior: engine.once(("prior", prior), partial(self._typical_value, prior))
            )
        self.settings = {"prior": self._prior} if self._l2 is None else {"l2": self._l2}

    def models(self, coalitions: Coalitions) -> Vector:
        learners = [self._learner(self.members[coalition]) for coalition in coalitions]
        quiet = Engine(self.engine.backend, self.engine.seed)
        quiet.log = self.engine.log
        quiet.run(learners)
        if not all(learner.converged for learner in learners):
            self.warnings = ["Some coalitions ran out of rounds. Raise --rounds, or set a larger --l2."]
        return np.array([learner.model for learner in learners])

    def focus(self) -> None:
        self._start, self._tolerance = self.everyone(), _FINE_TOLERANCE

    def _learner(self, clients: Indexes) -> LBFGS:
        rows = self.engine.roster.rows("train")[clients].sum()
        return LBFGS(
            self.engine,
            Objective(l2=self._prior / rows if self._l2 is None else self._l2),
            self._moments,
            model=self._start,
            members=clients,
            intercept_l2=1 / rows if self._l2 is None else 0.0,
            tolerance=self._tolerance,
            most_rounds=self._most_rounds,
        )

    def _typical_value(self, prior: float) -> float:
        """The mean value of a few coalitions of each size, since Shapley values count all sizes alike."""
        self._prior, players = prior, len(self.members)
        order = np.random.default_rng(self.engine.seed).permutation(players)
        turns = np.arange(4) * players // 4
        sizes = np.linspace(1, players, 4).round()
        ladder = np.array([(order + turn) % players < size for turn in turns for size in sizes])
        coalitions, repeats = np.unique(ladder, axis=0, return_counts=True)
        value = float(np.average(self.values(coalitions), weights=repeats))
        self.warnings = []  # about a prior that may not be chosen
        return value


class ByFedAvg(Trainer):
    """The same rounds of FedAvg for every coalition. A client draws the same batches in each.

    Clients' draws differ, so two with the same rows get equal values only with --batch-size 0.
    """

    def __init__(self, engine: Engine, utility: Utility, members: Indexes, options: TrainOptions) -> None:
        super().__init__(engine, utility, members)
        self._recipe = plan(engine, utility, members, options)
        self.rounds = self._recipe.rounds
        self.settings = settings_of(self._recipe.work, self.rounds)
        self.warnings = self._recipe.warnings()

    def models(self, coalitions: Coalitions) -> Vector:
        runs = (self._recipe.run(self.engine, self.members[coalition]) for coalition in coalitions)
        return np.array([deque(rounds, maxlen=1)[0].end for rounds in runs])


def trainer_for(engine: Engine, utility: Utility, members: Indexes, options: TrainOptions) -> Trainer:
    """The solver where the model has one, unless the options describe local steps."""
    by_steps = options.given().keys() & LOCAL_STEPS
    solves = family_of(engine.model.spec).has_solver and not by_steps
    return (BySolver if solves else ByFedAvg)(engine, utility, members, options)


Schedule = Callable[[Trainer, Coalitions, str], Vector]  # `Trainer.values`, under a label for the bar


def exact(trainer: Trainer, schedule: Schedule) -> Valuation:
    """Shapley values, from the model of every coalition."""
    players = len(trainer.members)
    values = enumerated(lambda coalitions: schedule(trainer, coalitions, "Training every coalition"), players)
    return trainer.valuation(lambda total: values)


def leave_one_out(trainer: Trainer, schedule: Schedule) -> Valuation:
    """V(everyone) − V(everyone but k)."""
    trainer.engine.progress.begin("Training with everyone")
    trainer.focus()
    trainer.reference = trainer.everyone()
    without, leads = schedule(trainer, ~np.eye(len(trainer.members), dtype=bool), "Leaving each client out").T
    # Among like clients about half of the values are negative by luck, so harm needs a test.
    return replace(trainer.valuation(lambda total: total - without), better_without=discoveries(leads))

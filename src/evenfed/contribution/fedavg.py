"""FedAvg with every member in every round, opened up so that a round can be replayed without some."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from evenfed.contribution.hill_climbing import hill_climb
from evenfed.contribution.shapley import Coalitions
from evenfed.contribution.utility import Utility, diverged
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.exchange import Indexes, Vector, Work
from evenfed.families.family import family_of, local_steps, step_size
from evenfed.learners.averaging import Averaging
from evenfed.options import TrainOptions
from evenfed.search.network_budget import plan_budget

_PATIENCE = 8
_ENOUGH = 0.95  # of the best value; later rounds would add drift between clients, and little else
_STEP_MULTIPLES = tuple(2.0**power for power in range(-5, 9))


@dataclass(frozen=True, eq=False)
class Round:
    """The shared model before and after, and what each member made of it. An update covers statistics too."""

    start: Vector
    end: Vector
    updates: Vector
    rows: Indexes

    def models(self, coalitions: Coalitions) -> Vector:
        """w − Σ_{k∈S} p_k D_k / Σ_{k∈S} p_k for each S."""
        weights = coalitions * self.rows
        steps = weights / weights.sum(axis=1, keepdims=True) @ self.updates
        return np.subtract(self.start, steps, out=steps)


@dataclass(frozen=True)
class Recipe:
    """How every coalition trains. `unfinished` says that more rounds would still help."""

    work: Work
    rounds: int
    unfinished: bool = False

    def run(self, engine: Engine, members: Indexes) -> Iterator[Round]:
        learner = _Replayable(engine, members, self.work)
        for _ in range(self.rounds):
            with np.errstate(all="ignore"):  # a diverged model is noticed when it is valued
                engine.step([learner])
            yield learner.last

    def warnings(self) -> list[str]:
        advice = f"The valued run still improved after {self.rounds} rounds. Raise --rounds to value more."
        return [advice] * self.unfinished


def settings_of(work: Work, rounds: int) -> dict[str, Any]:
    """The summary's account of local training, under the options' names."""
    local = {"lr": work.lr, "batch_size": work.batch_size, "local_epochs": work.epochs, "l2": work.l2}
    return {"rounds": rounds, **local}


def usual_work(engine: Engine, options: TrainOptions) -> Work:
    """The local work, with its step still to be found.

    A model with a safe step takes one on all rows. Clients' updates then hold no luck of batches and no drift
    toward their own optimum, which a round's game would count against whoever has most rows.
    """
    work = plan_budget(engine, options).work
    full_batch = family_of(engine.model.spec).has_curvature and options.batch_size is None
    return replace(work, batch_size=0) if full_batch else work


def plan(engine: Engine, utility: Utility, members: Indexes, options: TrainOptions) -> Recipe:
    """The step and the rounds that the options leave open, from pilot runs of all members."""
    work = usual_work(engine, options)
    most = options.rounds or local_steps(engine.model).valued_rounds
    step = options.lr or step_size(engine, work)

    @cache
    def pilot(multiple: float) -> Vector:
        return engine.once(("pilot", multiple), lambda: values_by_round(multiple))

    def values_by_round(multiple: float) -> Vector:
        """The value after each round. A run that stops gaining is taken to stay where it is."""
        engine.progress.begin("Pilot run", most)
        values = np.full(most, -np.inf)
        recipe = Recipe(replace(work, lr=step * multiple), most)
        for number, round_ in enumerate(recipe.run(engine, members)):
            values[number:] = utility.tolerant(round_.end[None])[0]
            engine.progress.advance()
            if number - np.argmax(values) >= _PATIENCE or values[number] == -np.inf:
                break
        return values

    multiple = 1.0
    if options.lr is None and family_of(engine.model.spec).has_curvature:
        # The curvature gives a safe step, and the best for all together makes small coalitions overshoot.
        multiple = hill_climb(_STEP_MULTIPLES, 1.0, lambda multiple: pilot(multiple).mean()) / 2
    work = replace(work, lr=step * multiple)
    if options.rounds:
        return Recipe(work, options.rounds)
    values = pilot(multiple)
    best = values.max()
    if values[-1] == -np.inf:
        raise diverged()
    rounds = int(np.argmax(values >= min(best, _ENOUGH * best))) + 1
    return Recipe(work, rounds, unfinished=rounds > 0.8 * most)


class _Replayable(Averaging):
    """Keeps its last round."""

    def receive(self, replies: list[Any], log: Log) -> None:
        start, (reports,) = self.model, replies
        super().receive(replies, log)
        updates = reports.updates
        if reports.statistics is not None:
            updates = np.hstack([updates, start[updates.shape[1] :] - reports.statistics])
        self.last = Round(start, self.model, updates, reports.weights)

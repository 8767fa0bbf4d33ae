"""FedAvg with every member in every round, opened up so that a round can be replayed without some."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, islice
from typing import Any

import numpy as np

from evenfed.contribution.hill_climbing import hill_climb
from evenfed.contribution.shapley import Coalitions
from evenfed.contribution.utility import Utility, diverged
from evenfed.engine.loop import Engine
from evenfed.exchange import Indexes, Train, Vector, Work
from evenfed.options import TrainOptions
from evenfed.search.network_budget import plan_budget
from evenfed.training.named import default_step

_MOST_ROUNDS, _MOST_NETWORK_ROUNDS = 100, 50
_PATIENCE = 8
_ENOUGH = 0.95  # of the best value; later rounds would add drift between clients, and little else
_STEP_MULTIPLES = tuple(2.0**power for power in range(-5, 9))


@dataclass(frozen=True, eq=False)
class Round:
    """The shared model, and what each member made of it. An update covers statistics too."""

    start: Vector
    updates: Vector
    rows: Indexes

    def models(self, coalitions: Coalitions) -> Vector:
        """w − Σ_{k∈S} p_k D_k / Σ_{k∈S} p_k for each S."""
        weights = coalitions * self.rows
        steps = weights / weights.sum(axis=1, keepdims=True) @ self.updates
        return np.subtract(self.start, steps, out=steps)

    @property
    def end(self) -> Vector:
        return self.models(np.ones((1, len(self.rows)), bool))[0]


@dataclass(frozen=True)
class Recipe:
    """How every coalition trains. `unfinished` says that more rounds would still help."""

    work: Work
    rounds: int
    unfinished: bool = False

    def run(self, engine: Engine, members: Indexes) -> Iterator[Round]:
        return islice(_rounds(engine, self.work, members), self.rounds)

    def warnings(self) -> list[str]:
        advice = f"The valued run still improved after {self.rounds} rounds. Raise --rounds to value more."
        return [advice] * self.unfinished


def settings_of(work: Work, rounds: int) -> dict[str, Any]:
    """The summary's account of local training, under the options' names."""
    return {
        "rounds": rounds,
        "lr": work.lr,
        "batch_size": work.batch_size,
        "local_epochs": work.epochs,
        "l2": work.l2,
    }


def usual_work(engine: Engine, options: TrainOptions) -> Work:
    """The local work, with its step still to be found.

    A convex model takes one step on all rows. Clients' updates then hold no luck of batches and no drift
    toward their own optimum, which a round's game would count against whoever has most rows.
    """
    work = plan_budget(engine, options).work
    return replace(work, batch_size=0) if engine.model.convex and options.batch_size is None else work


def plan(engine: Engine, utility: Utility, members: Indexes, options: TrainOptions) -> Recipe:
    """The step and the rounds that the options leave open, from pilot runs of all members."""
    work = usual_work(engine, options)
    most = options.rounds or (_MOST_ROUNDS if engine.model.convex else _MOST_NETWORK_ROUNDS)
    step = options.lr or default_step(engine, work)

    @cache
    def pilot(multiple: float) -> Vector:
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
    if options.lr is None and engine.model.convex:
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


def _rounds(engine: Engine, work: Work, members: Indexes) -> Iterator[Round]:
    model, rows = engine.model.initial(), engine.roster.rows("train")[members]
    for number in count():
        (reports,) = engine.ask([Train(model, members, work, number)])
        updates = reports.updates
        if reports.statistics is not None:
            updates = np.hstack([updates, model[engine.model.trainable :] - reports.statistics])
        round_ = Round(model, updates, rows)
        yield round_
        model = round_.end

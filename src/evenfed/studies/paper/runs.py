"""One run of the paper's, and many of them across the cores."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from evenfed.data.federation import Federation
from evenfed.data.parts import LEFT_OUT, TRAIN
from evenfed.data.sources import load_source
from evenfed.data.split import assign_parts
from evenfed.data.text import first_words
from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.exchange import Evaluate, Personalize, Request, Work
from evenfed.learners.by_rule import RuleLearner
from evenfed.metrics.tallies import fairness_metrics
from evenfed.options import DataOptions, TrainOptions
from evenfed.pipeline.clients import local_clients
from evenfed.progress import Progress
from evenfed.studies.paper.recipes import Method, Recipe
from evenfed.studies.paper.summed_loss import SummedLoss
from evenfed.studies.parallel import spread, usable_cores
from evenfed.summary import FairnessMetrics
from evenfed.training.named import ADAPTATION_STEPS, chosen_rule, named_learner

_WATCHED_ROUNDS = {size * 10**power for size in (1, 2, 5) for power in range(10)}


@dataclass(frozen=True)
class Setup:
    """A data set that is at hand, and how it is trained on."""

    recipe: Recipe
    experiments: tuple[str, ...]
    source: str  # its name, with a label if it is a subset or a stand-in
    data_dir: Path | None = None
    glove: Path | None = None
    device: str = "cpu"


@dataclass(frozen=True)
class Job:
    """One run. If it is `watched`, its test accuracy is also noted along the way."""

    setup: Setup
    method: Method
    seed: int
    watched: bool = False


@dataclass
class Outcome:
    """How a run ended. One that diverged has only its `failure`."""

    test: FairnessMetrics = field(default_factory=dict)
    validation: FairnessMetrics = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # of the clients that have test rows
    curve: dict[int, float] = field(default_factory=dict)  # accuracy over all test rows, by round
    effective_step: float | None = None
    failure: str | None = None


class _Watcher(Learner):
    """Scores another learner's model after rounds 1, 2, 5, 10 and so on, and has no say in its training."""

    saved = ("curve", "done")

    def __init__(self, learner: RuleLearner) -> None:
        self._learner, self.done = learner, False
        self.curve: dict[int, float] = {}

    def requests(self) -> list[Request]:
        self._round = self._learner.round
        return [Evaluate(self._learner.model, "test")] if self._round in _WATCHED_ROUNDS else []

    def receive(self, replies: list[Any], log: Log) -> None:
        if replies:
            self.curve[self._round] = fairness_metrics(replies[0])["pooled"]
        self.done = self._learner.done


def load(recipe: Recipe, data_dir: Path | None, seed: int) -> Federation:
    """The set as this seed splits it, with its training rows thinned evenly if the recipe limits them."""
    federation = load_source(recipe.name, DataOptions(data_dir=data_dir, split=recipe.split), seed)
    if recipe.words:
        federation = replace(federation, features=first_words(federation.features, recipe.words))
    if recipe.most_rows is None:
        return federation
    parts = assign_parts(federation, seed)
    training = np.flatnonzero(parts == TRAIN)
    stride = -(-len(training) // recipe.most_rows)
    parts[np.delete(training, np.s_[::stride])] = LEFT_OUT
    return replace(federation, parts=parts)


def _train_options(job: Job, threads: int) -> TrainOptions:
    setup, recipe = job.setup, job.setup.recipe
    embedding = () if setup.glove or recipe.embedding is None else (str(recipe.embedding),)
    return TrainOptions(
        model=recipe.model,
        hidden=(*embedding, *recipe.hidden),
        glove=setup.glove,
        standardize=recipe.standardize,
        algorithm=job.method.algorithm,
        q=job.method.q,
        weighting=job.method.weighting,
        rounds=recipe.rounds,
        clients_per_round=recipe.per_round,
        batch_size=recipe.batch_size,
        lr=recipe.lr,
        l2=recipe.l2,
        eval_every=0,
        seed=job.seed,
        threads=threads,
        device=setup.device,
    )


def run(job: Job, threads: int) -> Outcome:
    """Train as the job says, and score the model that it ends on."""
    recipe, options = job.setup.recipe, _train_options(job, threads)
    federation = load(recipe, job.setup.data_dir, job.seed)
    with closing(local_clients(federation, options, need_validation=False).backend) as backend:
        engine, outcome = Engine(backend, job.seed), Outcome()
        model = engine.initial()
        if job.method.algorithm is not None:
            rule = chosen_rule(options)
            if recipe.summed_loss:
                rule = SummedLoss(rule, engine.roster.rows("train"), recipe.batch_size)
            learner = named_learner(engine, rule, options)
            watcher = _Watcher(learner)
            engine.run([learner, watcher] if job.watched else [learner])
            if learner.failure:
                return Outcome(failure=learner.failure)
            steps = [row["effective_step"] for row in engine.log.history if row["effective_step"] is not None]
            model, outcome.curve = learner.model, watcher.curve
            outcome.effective_step = fmean(steps) if steps else None
        if "qmaml" in recipe.experiments:  # a held-out task's support rows are its validation rows
            adapt = Personalize(model, (ADAPTATION_STEPS,), Work(recipe.lr), "validation", "test", whole=True)
            ((test,),) = engine.ask([adapt])
        else:
            (test,) = engine.ask([Evaluate(model, "test")])
            if engine.roster.rows("validation").any():
                outcome.validation = fairness_metrics(engine.ask([Evaluate(model)])[0])
    outcome.test = fairness_metrics(test)
    outcome.curve[recipe.rounds] = outcome.test["pooled"]
    scores = zip(engine.roster.names, test.scores.tolist(), test.counts, strict=True)
    outcome.scores = {name: score for name, score, rows in scores if rows}
    return outcome


def run_all(jobs: Sequence[Job], cores: int | None, progress: Progress) -> list[Outcome]:
    """The outcomes of one set's jobs. Cores that get no job of their own help the others."""
    setup, cores = jobs[0].setup, usable_cores(cores)
    processes = min(cores, len(jobs)) if setup.device == "cpu" else 1
    return spread(partial(run, threads=cores // processes), jobs, processes, progress, setup.recipe.name)

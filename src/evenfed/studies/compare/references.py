"""The two ends that federated methods lie between: no sharing at all, and all rows in one place."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.prepare import arrange
from evenfed.data.split import assign_parts
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import Personalize, TrainAlone
from evenfed.families.family import family_of, plan_model
from evenfed.options import TrainOptions
from evenfed.options.compare import TRIAL_ROUNDS
from evenfed.rules.fedavg import FedAvg
from evenfed.search.alone import by_epochs, by_solver
from evenfed.studies.compare.search import Choices, Setting, ladder, search
from evenfed.studies.compare.tuning import criterion_of
from evenfed.training.fit import fit
from evenfed.training.named import named_learner

EPOCHS = (1, 2, 5, 10, 20, 50, 100, 200)


def plan_alone(engine: Engine, options: TrainOptions, trials: int) -> TrainAlone:
    """Each client tunes its own model. Only a network's step and its most epochs are tuned for all."""
    if family_of(engine.model.spec).solves_personal:
        return by_solver(engine)
    untrained, work = engine.initial(), named_learner(engine, FedAvg(), options, stage=None).work
    most = (options.rounds or TRIAL_ROUNDS) * work.epochs
    epochs = tuple(count for count in EPOCHS if count <= most)
    space = {"epochs": Choices(epochs, len(epochs) // 2, is_ladder=True)}
    space["lr"] = Choices((options.lr,)) if options.lr else ladder(work.lr, 8, 8)

    def trial(setting: Setting) -> float:
        request = Personalize(untrained, (setting["epochs"],), replace(work, lr=setting["lr"]), whole=True)
        return criterion_of(engine.ask([request])[0][0]) if trials > 1 else 0.0

    best, _ = search(space, trial, trials)[0]
    usual = best["epochs"]
    return by_epochs(engine, replace(work, lr=best["lr"]), epochs[: epochs.index(usual) + 2], usual)


def fit_pooled(federation: Federation, encoder: Encoder, options: TrainOptions) -> Fitted:
    """auto on one client that holds everybody's training and validation rows."""
    parts = assign_parts(federation, options.seed, need_validation=True)
    merged = replace(federation, clients=("everyone",), owners=np.zeros_like(federation.owners))
    plan = plan_model(options, federation.schema, encoder.source_shape, type(encoder.task), "auto")
    rounds = None if plan.family.has_solver else options.rounds  # nothing is sent: they only bound the time
    options = replace(options, rounds=rounds, weighting=None, clients_per_round=None, personalize=False)
    with closing(plan.open(arrange(merged, parts, encoder), options)) as backend:
        return replace(fit(Engine(backend, options.seed), options), warnings=[])

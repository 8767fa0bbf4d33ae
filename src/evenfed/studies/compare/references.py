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
from evenfed.exchange import ALL_ROWS, Personalize
from evenfed.families.family import family_of, plan_model
from evenfed.options import TrainOptions
from evenfed.options.compare import TRIAL_ROUNDS
from evenfed.rules.fedavg import FedAvg
from evenfed.studies.compare.rivals import criterion_of
from evenfed.studies.compare.search import Choices, Setting, ladder, search
from evenfed.training.fit import fit
from evenfed.training.named import named_learner

EPOCHS = (1, 2, 5, 10, 20, 50, 100, 200)


def fit_alone(engine: Engine, options: TrainOptions, trials: int) -> Fitted:
    """Each client trains on its own rows from the untrained model, with one tuned setting for all."""
    untrained, work, family = engine.initial(), None, family_of(engine.model.spec)
    if family.solves_personal:
        space = {"strength": ladder(1.0, 5, 7)}
    else:
        work = named_learner(engine, FedAvg(), options, stage=None).work
        most = (options.rounds or TRIAL_ROUNDS) * work.epochs
        epochs = tuple(count for count in EPOCHS if count <= most)
        space = {"strength": Choices(epochs, len(epochs) // 2, is_ladder=True)}
        space["lr"] = Choices((options.lr,)) if options.lr else ladder(work.lr, 8, 8)

    def request(setting: Setting) -> Personalize:
        steps = work and replace(work, lr=setting["lr"])
        return Personalize(untrained, (setting["strength"],), steps, whole=True)

    def trial(setting: Setting) -> float:
        return criterion_of(engine.ask([request(setting)])[0][0]) if trials > 1 else 0.0

    best, _ = search(space, trial, trials)[0]
    if better := family.alone(engine, options, best["strength"]):
        return better
    engine.ask([replace(request(best), part=ALL_ROWS, keep=True)])
    settings = {"epochs" if work else "pull": best["strength"]}
    return Fitted(untrained, lr=best.get("lr"), settings=settings, personalized=True)


def fit_pooled(federation: Federation, encoder: Encoder, options: TrainOptions) -> Fitted:
    """auto on one client that holds everybody's training and validation rows."""
    parts = assign_parts(federation, options.seed, need_validation=True)
    merged = replace(federation, clients=("everyone",), owners=np.zeros_like(federation.owners))
    plan = plan_model(options, federation.schema, encoder.source_shape, type(encoder.task), "auto")
    rounds = None if plan.family.has_solver else options.rounds  # nothing is sent: they only bound the time
    options = replace(options, rounds=rounds, weighting=None, clients_per_round=None, personalize=False)
    with closing(plan.open(arrange(merged, parts, encoder), options)) as backend:
        return replace(fit(Engine(backend, options.seed), options), warnings=[])

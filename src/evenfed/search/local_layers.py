"""auto under --local-layers: one model, trained until validation rows show no more gain, and then settled.

Clients keep one set of local layers, so candidates cannot train side by side, and q is not searched.
"""

import math
from dataclasses import replace

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Personalize
from evenfed.learners.by_rule import RuleLearner, Schedule
from evenfed.learners.client_state import reset_clients
from evenfed.learners.early_stopping import EarlyStopper
from evenfed.options import TrainOptions
from evenfed.rules.tilted import AveragedTilted, Tilted
from evenfed.search.network_budget import plan_budget
from evenfed.search.step_probe import probe_step

_LAST_STEPS, _MOST_LAST_EPOCHS = 30, 10  # BatchNorm's statistics take about so many steps to renew
_NOT_SEARCHED = "Each client has layers of its own, so auto tried no other personal models, and no other q."


def fit_with_local_layers(engine: Engine, options: TrainOptions) -> Fitted:
    budget, q, weighting = plan_budget(engine, options), options.q or 0.0, options.weighting or "size"
    work = replace(budget.work, lr=options.lr or probe_step(engine, budget.work))
    every = budget.eval_every if engine.roster.rows("validation").any() else 0
    schedule = Schedule(max(budget.rounds - budget.settling, 1), budget.per_round, weighting, every)
    reset_clients(engine, work)
    # No server gain: the local layers have none, and would fall behind the shared ones.
    last: RuleLearner = EarlyStopper(engine, Tilted(q=q), work, schedule)
    engine.run([last], "Training", schedule.rounds)
    reasons, work = [_NOT_SEARCHED], replace(work, part=ALL_ROWS)
    if not last.failure:
        if stopped := last.round < schedule.rounds:
            reasons.append(f"Stopped early: after round {last.round:,}, validation rows showed no more gain.")
        rounds = budget.settling_for(last.round // 4)
        # The round that stopped it has trained local layers, which sites would undo if it came again.
        schedule = Schedule(rounds, budget.per_round, weighting, first_round=last.round + stopped)
        last = RuleLearner(engine, AveragedTilted(q=q), work, schedule, model=last.model, stage="Refitting")
        engine.run([last], "Refitting", rounds)
    settings = {"batch_size": work.batch_size, "clients_per_round": budget.per_round}
    fitted = Fitted(last.model, q, weighting, work.l2, work.lr, settings, personalized=True, reasons=reasons)
    if last.failure:
        fitted.failure = f"{last.failure} Lower --lr (it was {work.lr:.3g})."
    else:  # a client's layers suit the shared ones of its last round, which may be long ago
        engine.progress.begin("Fitting at each client")
        rows, work = engine.roster.rows(ALL_ROWS), work.in_round(schedule.first_round)
        steps = np.median(replace(work, epochs=1).steps(rows[rows > 0]))
        epochs = min(math.ceil(_LAST_STEPS / steps), _MOST_LAST_EPOCHS)
        engine.ask([Personalize(last.model, (epochs,), work, ALL_ROWS, keep=True)])
    return fitted

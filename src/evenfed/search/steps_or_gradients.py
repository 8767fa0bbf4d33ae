"""Whether a network learns better from clients' local steps, or from one gradient of each.

Where clients' labels differ, local steps drift apart and their mean is a poor step. Gradients do not drift.
"""

from dataclasses import replace

from evenfed.engine.loop import Engine
from evenfed.exchange import Evaluate, Work
from evenfed.learners.by_rule import Schedule
from evenfed.learners.early_stopping import EarlyStopper, mean_loss, stopping_criterion
from evenfed.learners.lbfgs import Objective
from evenfed.learners.muon import Muon
from evenfed.options import TrainOptions
from evenfed.options.train import LOCAL_STEPS
from evenfed.rules.fedavg import FedAvg
from evenfed.search.choice import Candidate, cannot_choose, lowers_the_mean
from evenfed.search.network_budget import Budget, run_sharing

ROWS_A_GRADIENT = 200
_FEWEST_ROUNDS, _SHARE_OF_ROUNDS = 15, 0.1


def by_gradients(
    engine: Engine, options: TrainOptions, budget: Budget, work: Work, schedule: Schedule
) -> EarlyStopper | None:
    """The rival of local steps, unless the options describe those, or there is too little to judge by."""
    described = options.given().keys() & {*LOCAL_STEPS, "momentum"} or options.optimizer != "sgd"
    if engine.model.has_gradient_hooks:  # Muon's step would move a weight whose gradient is masked
        return None
    if described or cannot_choose(engine.roster) or schedule.rounds < 2 * _FEWEST_ROUNDS:
        return None
    muon = Muon.starting_at(engine.initial(), engine.model.tensor_shapes, budget.rounds, options.l2 is None)
    if muon is None:
        return None
    work, schedule = replace(work, batch_size=0, sample=ROWS_A_GRADIENT), replace(schedule, in_turns=True)
    rival = EarlyStopper(engine, FedAvg(), work, schedule, optimiser=muon, stage=None)
    rival.patient = True  # at a steady rate its validation loss is mostly noise
    return rival


def race(
    engine: Engine, budget: Budget, local: EarlyStopper, rival: EarlyStopper
) -> tuple[EarlyStopper, str | None]:
    """The one to go on with, and why if it is the rival, which must be clearly ahead on validation rows."""
    rounds = max(int(_SHARE_OF_ROUNDS * budget.rounds), _FEWEST_ROUNDS)
    local.pause_at = rival.pause_at = rounds
    run_sharing(engine, [local, rival], budget.per_round, "Comparing local steps and gradients", rounds)
    if local.failure or rival.failure:
        return local, None
    usual, other = (run.model if run.best is None else run.best for run in (local, rival))
    theirs, ours = engine.ask([Evaluate(model, against=usual) for model in (usual, other)])
    is_clear = lowers_the_mean(Candidate(Objective(), other, ours), Candidate(Objective(), usual, theirs))
    if not (is_clear and stopping_criterion(ours) < stopping_criterion(theirs)):
        return local, None
    rival.stage = "training by gradients"
    return rival, (
        f"Clients sent single gradients in place of local steps: after {rounds:,} rounds of each, "
        f"their validation loss was {mean_loss(ours):.3g} against {mean_loss(theirs):.3g}."
    )

"""α for α-FedAvg: short pilots that share their rounds, then the best validation Jain index."""

from dataclasses import replace
from functools import partial

from evenfed.engine.loop import Engine
from evenfed.exchange import Evaluate
from evenfed.learners.by_rule import RuleLearner
from evenfed.learners.lbfgs import Objective
from evenfed.metrics.tallies import fairness_metrics
from evenfed.rules.alpha_fedavg import PUBLISHED_ALPHA, AlphaFedAvg
from evenfed.search.choice import Candidate, affordable, cannot_choose

ALPHAS = (PUBLISHED_ALPHA, 1.0, 0.1, 2.0, 4.0)  # the first wins a tie
_PILOT_SHARE, _FEWEST_PILOT_ROUNDS = 4, 10


def choose_alpha(engine: Engine, planned: RuleLearner, max_drop: float) -> tuple[float, str]:
    """α for the planned run, and why. A pilot at α = 0 sets the mean that `max_drop` is counted from."""
    if cannot_choose(engine.roster):
        reason = f"Took α = {PUBLISHED_ALPHA:g}: there are too few validation rows to choose by."
        return PUBLISHED_ALPHA, reason
    whole = planned.schedule.rounds
    rounds = min(whole, max(whole // _PILOT_SHARE, _FEWEST_PILOT_ROUNDS))
    schedule = replace(planned.schedule, rounds=rounds, eval_every=0)
    rules = [AlphaFedAvg(alpha=alpha) for alpha in (0.0, *ALPHAS)]
    pilots = [RuleLearner(engine, rule, planned.work, schedule, stage=None) for rule in rules]
    engine.run(pilots, "Choosing α", rounds)
    tallies = engine.ask([Evaluate(pilot.model) for pilot in pilots])
    plain, *others = map(partial(Candidate, Objective()), (pilot.model for pilot in pilots), tallies)
    evenness = {
        alpha: fairness_metrics(other.tally)["jain"] or 0.0
        for alpha, other in zip(ALPHAS, others, strict=True)
        if affordable(other, plain, max_drop)
    }
    if not evenness:
        return min(ALPHAS), (
            f"Took α = {min(ALPHAS):g}, the mildest: every α tried cost more of the validation mean than "
            f"--max-drop {max_drop:g}. FedAvg may serve these clients better."
        )
    alpha = max(evenness, key=evenness.__getitem__)
    return alpha, (
        f"Chose α = {alpha:g}: after pilots of {rounds:,} rounds it had the best validation Jain index "
        f"({evenness[alpha]:.3f}) within --max-drop {max_drop:g}."
    )

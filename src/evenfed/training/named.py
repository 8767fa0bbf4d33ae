"""A published method, run as published. Only what the user left out is filled in."""

from dataclasses import replace

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.exchange import ALL_ROWS, Evaluate, Part, Personalize, Work
from evenfed.families.family import local_steps, step_size
from evenfed.learners.by_rule import RuleLearner, Schedule
from evenfed.learners.client_state import finish_local_layers, reset_clients
from evenfed.options import TrainOptions
from evenfed.options.fields import flag
from evenfed.rules.alpha_fedavg import AlphaFedAvg
from evenfed.rules.fedavg import FedAvg, FedSGD
from evenfed.rules.registry import make_rule
from evenfed.rules.rule import Rule, settings_of
from evenfed.search.clients import training_clients
from evenfed.training.alpha import choose_alpha
from evenfed.training.q_defaults import choose_step, damping_q, train_on
from evenfed.training.stalls import stall_warnings

DEFAULT_BATCH = 10
DEFAULT_PER_ROUND = 100
ADAPTATION_STEPS = 5
_VALIDATION_PASSES = 20


def chosen_rule(options: TrainOptions) -> Rule:
    """The named method with its settings, or the user's own rule."""
    settings = {**(options.set or {}), **({} if options.q is None else {"q": options.q})}
    if isinstance(options.algorithm, str):
        return make_rule(options.algorithm, settings)
    if not isinstance(options.algorithm, Rule):
        raise InputError("algorithm must be a method's name, or an instance of a subclass of evenfed.Rule.")
    if settings:
        raise InputError("q and set are for named methods. Give your own rule its settings when you make it.")
    return options.algorithm


def runs_pilots(options: TrainOptions) -> bool:
    """Whether the named method chooses a setting on validation rows before it trains."""
    rule = chosen_rule(options)
    return isinstance(rule, AlphaFedAvg) and rule.alpha is None


def fit_named(engine: Engine, options: TrainOptions) -> Fitted:
    """The rule on the training rows, for exactly `rounds` rounds if those are given."""
    learner, reasons = named_learner(engine, chosen_rule(options), options), []
    if options.personalize and not has_personal_models(learner.work):
        raise InputError(
            f"{method_name(options)} trains one shared model, so --personalize does not apply. "
            "Leave it out, or use auto, ditto or qmaml."
        )
    if runs_pilots(options):
        alpha, reason = choose_alpha(engine, learner, options.max_drop)
        # Folds have no split of the user's: the pilots only borrowed their validation rows.
        work = replace(learner.work, part=ALL_ROWS) if options.folds else learner.work
        learner = RuleLearner(engine, AlphaFedAvg(alpha=alpha), work, learner.schedule)
        reasons.append(reason)
    if options.lr is None and damping_q(learner):
        reasons += choose_step(engine, learner)
    reset_clients(engine, learner.work)
    engine.run([learner], rounds=learner.schedule.rounds)
    if options.rounds is None and damping_q(learner):
        learner, why = train_on(engine, learner, options.eval_every)
        reasons += why
    fitted = replace(named_result(learner), reasons=reasons, warnings=_unused(learner, options))
    if not learner.failure:
        fitted.personalized = finish_personal(engine, learner, options)
        fitted.warnings += stall_warnings(engine, learner, fitted.personalized)
        if engine.roster.rows("validation").any():
            last = Evaluate(learner.model, personal=fitted.personalized)
            engine.ask([last], counted=False, stage=learner.stage)
    return fitted


def named_learner(
    engine: Engine, rule: Rule, options: TrainOptions, stage: str | None = "training", part: Part = "train"
) -> RuleLearner:
    """A learner for the rule, with defaults for whatever the options leave open."""
    batch_size = DEFAULT_BATCH if options.batch_size is None else options.batch_size
    work = replace(Work.of(options, options.lr or 1.0, batch_size), part=part)
    learner = RuleLearner(engine, rule, work, _schedule(engine, rule, options), stage=stage)
    if options.personalize is False:
        learner.work = replace(learner.work, personal_pull=None)
    if options.lr is None:  # only now is it known what batches the rule wants
        learner.work = replace(learner.work, lr=learner.work.lr * step_size(engine, learner.work))
    return learner


def has_personal_models(work: Work) -> bool:
    """Whether a method with this local work can end with a model for each client."""
    return work.adapt or work.personal_pull is not None or work.local_layers


def finish_personal(engine: Engine, learner: RuleLearner, options: TrainOptions) -> bool:
    """Adapt a meta-learned model at each client, if asked to. Says whether clients have their own."""
    work = learner.work
    if work.local_layers:
        finish_local_layers(engine, learner)
        return True
    if work.adapt and options.personalize:
        steps = replace(work, adapt=False)
        engine.ask([Personalize(learner.model, (ADAPTATION_STEPS,), steps, work.part, whole=True, keep=True)])
        return True
    return work.personal_pull is not None


def named_result(learner: RuleLearner) -> Fitted:
    """What a finished learner amounts to."""
    settings = settings_of(learner.rule, learner.rule_state)
    fitted = Fitted(
        learner.model,
        q=settings.pop("q", 0.0 if type(learner.rule) in (FedAvg, FedSGD) else None),
        weighting=learner.schedule.weighting,
        l2=learner.work.l2,
        lr=learner.work.lr,
        settings=settings,
        personalized=learner.work.local_layers
        or (learner.work.personal_pull is not None and not learner.failure),
    )
    if learner.failure:
        fitted.failure = f"{learner.failure} Pass an --lr well below this run's {learner.work.lr:.3g}."
    return fitted


def _unused(learner: RuleLearner, options: TrainOptions) -> list[str]:
    """A warning for options that were given, and that the method sets for itself."""
    used = {"batch_size": learner.work.batch_size, "local_epochs": learner.work.epochs}
    unused = [flag(name) for name, value in used.items() if getattr(options, name) not in (None, value)]
    if not unused:
        return []
    return [f"{method_name(options)} sets its own local work, so it did not use {' and '.join(unused)}."]


def _schedule(engine: Engine, rule: Rule, options: TrainOptions) -> Schedule:
    defaults = local_steps(engine.model)
    rounds = options.rounds or defaults.rounds
    per_round = options.clients_per_round
    if per_round is None:
        per_round = 0 if rule.needs_everyone else DEFAULT_PER_ROUND
    if rule.needs_everyone and 0 < per_round < training_clients(engine):
        raise InputError(
            f"{method_name(options)} needs every client in every round, so it cannot sample {per_round}. "
            "Leave out --clients-per-round, or choose another method."
        )
    every = -(-rounds // _VALIDATION_PASSES) if options.eval_every is None else options.eval_every
    every = every if engine.roster.rows("validation").any() else 0
    return Schedule(rounds, per_round, options.weighting or "size", every)


def method_name(options: TrainOptions) -> str:
    """The method's name, or the class name of the user's own rule."""
    return options.algorithm if isinstance(options.algorithm, str) else type(options.algorithm).__name__

"""From options to the way of training that they ask for."""

from dataclasses import replace

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.exchange.aggregator import FEWEST_MEMBERS, NEEDS_THREE
from evenfed.families.family import Family, family_of, is_over_subgroups
from evenfed.learners.secure_rule import refuse_single_updates
from evenfed.options import TrainOptions
from evenfed.options.validation import BY_CLIENT
from evenfed.rules.ditto import Ditto
from evenfed.rules.qmaml import QMAML
from evenfed.search.groups import find_groups
from evenfed.search.tree_sizes import tree_settings
from evenfed.training.batch_norm import check_batch_norm
from evenfed.training.named import chosen_rule, fit_named, method_name, runs_pilots


def check_method(options: TrainOptions) -> None:
    """Refuse an unknown method or setting before any data is read."""
    if options.epsilon is None:
        options.refuse_without_epsilon()
    if options.local_layers:
        _check_local_layers(options)
    if options.algorithm != "auto":
        rule = chosen_rule(options)
        if is_over_subgroups(options):
            raise InputError(
                f"{method_name(options)} weighs clients, so it cannot honour --fair-over subgroup. Leave out "
                "--algorithm; --q then fixes q."
            )
        if options.secure:
            refuse_single_updates(rule)
    else:
        tree_settings(options)
    if options.secure and 0 < (options.clients_per_round or 0) < FEWEST_MEMBERS:
        raise InputError(f"{NEEDS_THREE}. Raise --clients-per-round.")
    if options.algorithm != "auto" and options.model == "trees":
        raise InputError(
            f"{method_name(options)} takes local steps, and trees have none. Leave out --algorithm to boost "
            "trees, with --q for fairness, or leave out --model."
        )


def _check_local_layers(options: TrainOptions) -> None:
    if options.personalize is False:
        raise InputError("--local-layers gives each client a model of its own. Leave out --no-personalize.")
    if options.holdout_clients or options.folds == BY_CLIENT:
        raise InputError(
            "A client that never trains has no --local-layers to be tested with. Leave out "
            f"{'--holdout-clients' if options.holdout_clients else '--folds clients'}, or use --folds 5."
        )
    if options.algorithm == "auto":
        return
    rule = chosen_rule(options)
    if isinstance(rule, Ditto | QMAML):
        raise InputError(
            f"{method_name(options)} has personal models of its own, so --local-layers does not apply. "
            "Leave it out, or choose another method."
        )
    if runs_pilots(options):
        raise InputError(
            "Clients keep one set of --local-layers, so alpha is not searched. Pass --set alpha=A."
        )


def needs_validation(options: TrainOptions) -> bool:
    """Whether the method chooses by validation rows, and so takes some from training if there are none."""
    return options.algorithm == "auto" or runs_pilots(options)


def fit(engine: Engine, options: TrainOptions) -> Fitted:
    """Train as the options say."""
    fitted, local = _fit(engine, options), options.local_training()
    fitted.settings |= local | ({"local_layers": list(options.local_layers)} if options.local_layers else {})
    if options.algorithm == "auto" or not fitted.personalized:  # ditto's models have their own statistics
        check_batch_norm(engine, fitted)
    return fitted


def _fit(engine: Engine, options: TrainOptions) -> Fitted:
    if options.algorithm != "auto":
        return fit_named(engine, options)
    family = family_of(engine.model.spec)
    if options.set and not family.has_settings:
        raise InputError(
            f"--set {next(iter(options.set))} is for trees, and the model is {engine.model.spec['name']}. "
            "Pass --model trees, or leave --set out."
        )
    return (
        _over_subgroups(family, engine, options)
        if is_over_subgroups(options)
        else family.auto(engine, options)
    )


def _over_subgroups(family: Family, engine: Engine, options: TrainOptions) -> Fitted:
    found = find_groups(engine)
    engine.groups = found.groups
    fitted = family.auto(engine, replace(options, clients_per_round=None))
    unused = ["A subgroup's loss needs every client in every round, so --clients-per-round was not used."]
    return replace(
        fitted,
        fair_over="subgroup",
        reasons=[found.reason, *fitted.reasons],
        warnings=found.warnings + unused * bool(options.clients_per_round) + fitted.warnings,
    )

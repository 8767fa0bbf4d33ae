"""From options to the way of training that they ask for."""

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.errors import InputError
from evenfed.families.family import family_of
from evenfed.options import TrainOptions
from evenfed.training.named import chosen_rule, fit_named, runs_pilots


def check_method(options: TrainOptions) -> None:
    """Refuse an unknown method or setting before any data is read."""
    if options.algorithm != "auto":
        chosen_rule(options)
    elif options.set:
        raise InputError(
            "auto has no settings for --set. Name a method with --algorithm, or leave --set out."
        )


def needs_validation(options: TrainOptions) -> bool:
    """Whether the method chooses by validation rows, and so takes some from training if there are none."""
    return options.algorithm == "auto" or runs_pilots(options)


def fit(engine: Engine, options: TrainOptions) -> Fitted:
    """Train as the options say."""
    if options.algorithm != "auto":
        return fit_named(engine, options)
    return family_of(engine.model.spec).auto(engine, options)

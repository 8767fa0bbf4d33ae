"""From a round's reports to the next model. Every use of a rule, and of federated averaging, comes here."""

import math
from collections.abc import Callable

import numpy as np

from evenfed.errors import InputError
from evenfed.exchange import Reports, Vector
from evenfed.rules.rule import Rule, State


def server_step(
    rule: Rule,
    state: State,
    model: Vector,
    reports: Reports,
    apply: Callable[[Vector, Vector], Vector] = np.subtract,
) -> tuple[Vector, State]:
    """The next model and the rule's next state. `apply(parameters, step)` is the server's optimiser."""
    step, state = rule.step(state, reports)
    trainable = reports.updates.shape[1]
    if np.shape(step) != (trainable,):
        raise InputError(
            f"{type(rule).__name__}.step returned shape {np.shape(step)}. "
            f"It must return one number for each parameter: shape ({trainable},)."
        )
    parameters = apply(model[:trainable], step)
    if reports.statistics is None:
        return parameters, state
    # Statistics are averaged by weight, whatever the rule.
    statistics = np.dot(reports.weights, reports.statistics) / math.fsum(reports.weights)
    return np.concatenate([parameters, statistics]), state

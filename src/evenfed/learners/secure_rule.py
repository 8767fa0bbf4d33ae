"""A rule's training when the server may see only sums of updates.

Most rules weigh a client by figures of its own, so that it can weigh its update before it sends it. The
others first take a round for the clients' losses.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.errors import InputError
from evenfed.exchange import Indexes, Reports, Train, Vector
from evenfed.exchange.updates import SumUpdates, Tilt
from evenfed.packing import message
from evenfed.rules.rule import Rule, State, wrongly_weighed


def refuse_single_updates(rule: Rule) -> None:
    owner = _defining_class(rule, "step")
    if rule._reads_updates or not (owner is Rule or vars(owner).get("_steps_on_sum")):
        raise _reads_updates(type(rule).__name__)


def _defining_class(rule: Rule, method: str) -> type:
    """The class that defines the rule's method. What a base class says of its own may be outdated."""
    return next(kind for kind in type(rule).__mro__ if method in vars(kind))


def _reads_updates(name: str) -> InputError:
    return InputError(
        f"{name} reads each client's own update, and under --secure the server gets only their sum. "
        "Choose a method that only weighs clients, such as auto, qfedavg or afl, or leave out --secure."
    )


@message
@dataclass(frozen=True, eq=False)
class Weighing:
    """What one round hands to the next."""

    log_scale: float = 0.0  # the largest log weight in the last round
    # The clients of the round under way and their coefficients, once their losses are known.
    clients: Indexes | None = None
    coefficients: Vector | None = None

    def request(self, rule: Rule, state: State, train: Train, weights: Vector) -> SumUpdates:
        """`train` under the rule's weights. `weights` are those of the whole roster."""
        clients, work, log_scale = train.clients, train.work, self.log_scale
        tilt = rule._tilt(state) if "_tilt" in vars(_defining_class(rule, "weigh")) else None
        factors = rule._factors(state, weights)[clients]
        if self.clients is not None and self.coefficients is not None:
            clients, factors, tilt = self.clients, self.coefficients, Tilt()
            log_scale = float(np.log(np.abs(factors).max(initial=0) or 1))
        elif tilt is None:
            work = replace(work, personal_pull=None)
        return SumUpdates(train.model, clients, work, train.round, factors, weights[clients], tilt, log_scale)

    def knowing(self, rule: Rule, state: State, reports: Reports) -> "Weighing":
        """With the coefficients that the rule gives these reports, whose updates are unknown."""

        class Hidden(Reports):
            def __getattribute__(self, name: str) -> Any:
                if name == "updates":
                    raise _reads_updates(type(rule).__name__)
                return super().__getattribute__(name)

        returned = rule.weigh(
            deepcopy(state), Hidden(*(getattr(reports, name) for name in Reports.__slots__))
        )
        try:
            coefficients = np.asarray(returned[0], np.float64).reshape(len(reports.clients))
        except (TypeError, ValueError, IndexError) as error:
            raise wrongly_weighed(rule, reports) from error
        return replace(self, clients=reports.clients, coefficients=coefficients)

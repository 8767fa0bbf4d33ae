"""Candidates' validation rows, by client and, where q weighs subgroups, also by subgroup."""

from collections.abc import Sequence
from typing import NamedTuple

from evenfed.engine.loop import Engine
from evenfed.exchange import Evaluate, Personalize, Request, Vector
from evenfed.exchange.boosting import PersonalizeTrees
from evenfed.exchange.by_group import ByGroup, tally_of
from evenfed.learners.group_weights import row_weights
from evenfed.learners.lbfgs import Objective
from evenfed.metrics.tallies import Tally

Scoring = Evaluate | Personalize | PersonalizeTrees


class Scored(NamedTuple):
    tally: Tally
    groups: Tally | None


class Weights(NamedTuple):
    """Of each subgroup's rows in personal fits. None weighs all rows alike."""

    linear: Vector | None = None
    trees: Vector | None = None


ALIKE = Weights()


def weighed(engine: Engine, request: Scoring, weights: Weights) -> Request:
    """The request as it is to be sent."""
    return request if engine.groups is None else ByGroup(request, engine.groups, *weights)


def score(
    engine: Engine, requests: Sequence[Scoring], weights: Weights = ALIKE, stage: str | None = None
) -> list[Scored]:
    """One exchange. Its tallies come in one list, request after request."""
    replies = engine.ask([weighed(engine, request, weights) for request in requests], stage=stage)
    if engine.groups is None:
        return [Scored(tally, None) for reply in replies for tally in _listed(reply)]
    pairs = (zip(_listed(reply.by_client), reply.sums, strict=True) for reply in replies)
    return [Scored(tally, tally_of(sums)) for own in pairs for tally, sums in own]


def weights_at(engine: Engine, objective: Objective, model: Vector) -> Vector | None:
    """What the objective makes of each subgroup's training rows under this model."""
    if engine.groups is None or objective.is_plain:
        return None
    (reply,) = engine.ask([ByGroup(Evaluate(model, "train"), engine.groups)])
    return row_weights(objective, reply.sums[0])


def _listed(reply: Tally | list[Tally]) -> list[Tally]:
    return reply if isinstance(reply, list) else [reply]

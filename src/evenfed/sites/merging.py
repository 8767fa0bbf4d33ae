"""Sites' checked replies to one request, as the reply that a back end with all of their rows would give."""

from typing import Any

import numpy as np

from evenfed.backends.protocol import Backend
from evenfed.exchange import (
    LOSS_FLOOR,
    Curvature,
    Gradient,
    Gradients,
    Moments,
    Personalize,
    Reports,
    Request,
    Train,
    Vector,
)
from evenfed.metrics.tallies import join


def merged(backend: Backend, request: Request, replies: dict[int, Any]) -> Any:
    """`replies` has those of the sites that answered, by their rising place in the roster."""
    everyone = [replies.get(site) for site in range(len(backend.roster.names))]
    match request:
        case Train():
            return _reports(backend, request, replies)
        case Gradient():
            return _slopes(backend, request, replies)
        case Curvature():
            return _moments(list(replies.values()))
        case Personalize():
            return [
                join([site and site[place] for site in everyone]) for place in range(len(request.strengths))
            ]
    return join(everyone)


def _reports(backend: Backend, request: Train, replies: dict[int, Reports]) -> Reports:
    model = backend.model
    reports = Reports(
        np.array(list(replies), np.int64), _losses(replies), _rows(replies, "updates", model.trainable)
    )
    if request.work.report_accuracy:
        reports.accuracies = _rows(replies, "accuracies", 1)[:, 0]
    if model.size > model.trainable:
        reports.statistics = _rows(replies, "statistics", model.size - model.trainable)
    return reports


def _slopes(backend: Backend, request: Gradient, replies: dict[int, Gradients]) -> Gradients:
    sites, losses = np.array(list(replies), np.int64), _losses(replies)
    weights = (losses / losses.max(initial=LOSS_FLOOR)) ** request.q
    if not request.uniform:
        weights *= backend.roster.rows(request.part)[sites]
    return Gradients(
        sites, losses, (weights / weights.sum()) @ _rows(replies, "gradient", len(request.model))
    )


def _moments(parts: list[Moments]) -> Moments:
    gram, diagonal = (
        np.add.reduce([one.gram for one in parts]),
        np.add.reduce([one.diagonal for one in parts]),
    )
    return Moments(sum(one.rows for one in parts), gram, diagonal, max(one.smoothness for one in parts))


def _losses(replies: dict[int, Any]) -> Vector:
    """Rules divide by losses, so none may be below the floor that a site adds."""
    return np.maximum(_rows(replies, "losses", 1)[:, 0], LOSS_FLOOR)


def _rows(replies: dict[int, Any], name: str, width: int) -> Vector:
    return np.array([getattr(reply, name) for reply in replies.values()], np.float64).reshape(-1, width)

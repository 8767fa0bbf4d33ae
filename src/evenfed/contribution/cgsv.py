"""Cosine gradient Shapley values, with models as rewards (Xu et al., NeurIPS 2021).

    U = Σ r_k D_k / ‖D_k‖        r_k ← max(0.95 r_k + 0.05 cos(D_k, U), 0.001), scaled to sum 1

Client k trains from its own model, and also receives the largest tanh(β r_k) / max tanh(β r) share of U's
entries. Two things are ours. U is scaled by the median length of the updates, so that it needs no step of its
own. And r is final once the updates fade or stop agreeing: from then on a client's cosine is mostly with its
own part of U, which would hand everything to whoever leads.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.contribution.fedavg import settings_of
from evenfed.contribution.utility import ROUNDING, Valuation, diverged
from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.exchange import Evaluate, Indexes, Request, Train, Vector, Work
from evenfed.exchange.model import Personal
from evenfed.families.family import family_of, local_steps, step_size
from evenfed.options.contribute import ContributeOptions

MEMORY, FLOOR = 0.95, 0.001
_FIRST_ROUNDS = 10  # in which r moves whether or not the updates agree
_AGREEMENT = 1.2  # ‖U‖² / Σ r², which is 1 for unrelated updates
_FADED = 1 / 3  # of the updates' greatest length
_REWARD_STEP = 0.7  # of the updates' median length: more raises every reward, and evens them out
_ROUNDS_UNCHECKED = 100
_SMALLEST_BATCH = 8


def reputations_after(reputations: Vector, directions: Vector) -> Vector:
    """One round's r, from updates of length 1."""
    merged = reputations @ directions
    cosines = directions @ merged / (np.linalg.norm(merged) or 1.0)
    moved = np.maximum(MEMORY * reputations + (1 - MEMORY) * cosines, FLOOR)
    return moved / moved.sum()


def received(merged: Vector, reputations: Vector, beta: float) -> Vector:
    """What each client gets of U: its largest entries, and zeros for the others."""
    quotas = np.tanh(beta * reputations)
    ranks = np.empty(len(merged), np.int64)
    ranks[np.argsort(-np.abs(merged))] = np.arange(len(merged))
    return np.where(ranks < quotas[:, None] / quotas.max() * len(merged), merged, 0.0)


class Rewarded(Learner):
    """A model for each member. `model` is their mean under r, and serves anyone else."""

    saved = ("model", "models", "reputations", "longest", "settled", "round", "done")

    def __init__(self, engine: Engine, members: Indexes, works: list[Work], beta: float) -> None:
        self.clients = members
        self._works, self._beta, self._trainable = works, beta, engine.model.trainable
        self.model = engine.initial()
        self.models = np.tile(self.model, (len(self.clients), 1))
        self.reputations = np.full(len(self.clients), 1 / len(self.clients))
        self.round = self.last_round = 0
        self.longest = 0.0
        self.settled = self.done = False

    def requests(self) -> list[Request]:
        each = zip(self.models, self.clients[:, None], self._works, strict=True)
        return [Train(model, client, work.in_round(self.round), self.round) for model, client, work in each]

    def receive(self, replies: list[Any], log: Log) -> None:
        updates = np.vstack([reports.updates for reports in replies])
        lengths = np.linalg.norm(updates, axis=1)
        if not np.isfinite(lengths).all():
            raise diverged()
        parameters = self.models[:, : self._trainable]
        parameters -= updates
        directions = np.divide(updates, np.where(lengths > 0, lengths, 1.0)[:, None], out=updates)
        merged = self.reputations @ directions
        self.longest = max(self.longest, typical := float(np.median(lengths)))
        agree = merged @ merged > _AGREEMENT * self.reputations @ self.reputations
        self.settled |= self.round >= _FIRST_ROUNDS and (not agree or typical < _FADED * self.longest)
        if not self.settled:
            self.reputations = reputations_after(self.reputations, directions)
        parameters -= received(_REWARD_STEP * typical * merged, self.reputations, self._beta)
        if replies[0].statistics is not None:
            self.models[:, self._trainable :] = np.vstack([reports.statistics for reports in replies])
        self.round += 1
        self.done = self.round == self.last_round
        if self.done:
            self.model = self.reputations @ self.models

    def personal(self) -> Personal:
        return Personal(np.arange(len(self.model)), self.clients, self.models.astype(np.float32))


def cgsv(engine: Engine, members: Indexes, options: ContributeOptions) -> tuple[Valuation, Work]:
    """Members' r, and their typical work. The rewards are left with the clients, as personal models.

    Validation rows are not needed. Where there are some, they say when to stop.
    """
    work, works = _local_work(engine, options, engine.roster.rows("train")[members])
    beta = options.beta or 1.0
    learner = Rewarded(engine, members, works, beta)
    checked = options.rounds is None and engine.roster.rows("validation").any()
    best: tuple[float, int, Vector, Vector, Personal] | None = None
    for rounds in _stops(engine) if checked else [options.rounds or _ROUNDS_UNCHECKED]:
        learner.last_round, learner.done = rounds, False
        engine.run([learner], f"Training rewards to round {rounds}", rounds - learner.round)
        engine.backend.personal = personal = learner.personal()
        loss = _validation_loss(engine, learner) if checked else 0.0
        if best and not loss < best[0]:
            break
        best = loss, rounds, learner.reputations, learner.model, personal
    assert best is not None
    _, rounds, reputations, model, engine.backend.personal = best
    total = float(learner.longest > ROUNDING * work.lr)  # where nobody moves, r is only its even start
    return Valuation(total * reputations, total, model, {**settings_of(work, rounds), "beta": beta}), work


def _stops(engine: Engine) -> list[int]:
    most = local_steps(engine.model).reward_rounds
    return [2 * _FIRST_ROUNDS << doubling for doubling in range((most // (2 * _FIRST_ROUNDS)).bit_length())]


def _validation_loss(engine: Engine, learner: Rewarded) -> float:
    """Weighted by r, so that a client that sends noise does not decide when the others stop."""
    (tally,) = engine.ask([Evaluate(learner.model, personal=True)], stage="rewards")
    return float(np.nansum(learner.reputations * tally.losses[learner.clients]))


def _local_work(engine: Engine, options: ContributeOptions, rows: Indexes) -> tuple[Work, list[Work]]:
    """The typical work, and each client's. By default all take as many steps: more rows, less noise."""
    typical = options.batch_size
    if typical is None:
        typical = local_steps(engine.model).reward_batch_size
    work = Work.of(options, 1.0, typical)
    # A probed step has no room for U on top.
    scale = 1.0 if family_of(engine.model.spec).has_curvature else 0.5
    work = replace(work, lr=options.lr or step_size(engine, work) * scale)
    if options.batch_size is not None or not typical:
        return work, [work] * len(rows)
    steps = np.ceil(np.median(rows) / typical)
    sizes = np.maximum(np.ceil(rows / steps), _SMALLEST_BATCH)
    return work, [replace(work, batch_size=int(size)) for size in sizes]

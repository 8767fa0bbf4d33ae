"""A network's local step, from a few rounds of FedAvg at several steps on a few clients' training rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.engine.sampling import Sampler, client_weights
from evenfed.exchange import Indexes, Request, Work
from evenfed.learners.averaging import Averaging
from evenfed.learners.client_state import reset_clients
from evenfed.rules.rule import normalised
from evenfed.search.network_budget import run_sharing

STEPS = (1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_FIRST_STEPS = {"sgd": (1e-3, 0.01, 0.1, 1.0), "adamw": (1e-4, 1e-3, 0.01)}
_FEWEST_STEPS, _WANTED_STEPS = 20, 100  # in a row before a pilot is judged: most networks start on a plateau
_ROWS_A_CLIENT, _STEPS_A_PILOT, _ROWS_A_CHECK = 4000, 300, 30_000  # bounds on the work
_CHECK_ROUNDS, _LOSS_ROWS = 3, 256
_RUNAWAY_FACTOR = 2  # over the untrained model's loss
_MOST_SHRINKAGE = 0.5  # in one step, by the penalty and the proximal term


def probe_step(engine: Engine, work: Work) -> float:
    """The step that lowers a few clients' training loss most, less whatever keeps many clients stable."""
    # Pilots train no personal models, so they would not see a step overshoot those models' proximal term.
    allowed = max(sum(step * (work.l2 + work.firmest_pull) <= _MOST_SHRINKAGE for step in STEPS), 1)
    work = replace(work, personal_pull=None, report_accuracy=False, loss_rows=_LOSS_ROWS, corrected=False)
    rows, steps = _work_of_a_client(engine.roster.rows(work.part), work)
    wanted = np.clip(_ROWS_A_CLIENT / rows * steps, _FEWEST_STEPS, _WANTED_STEPS)
    rounds = min(math.ceil(wanted / steps), _FEWEST_STEPS)
    few = int(np.clip(_STEPS_A_PILOT / (rounds * steps), 3, 10))
    losses: dict[int, float] = {}
    places = sorted({min(STEPS.index(step), allowed - 1) for step in _FIRST_STEPS[work.optimizer]})
    while places:
        losses.update(zip(places, _try_steps(engine, work, places, few, rounds), strict=True))
        best = min(sorted(losses), key=losses.__getitem__)
        places = [place for place in (best - 1, best + 1) if 0 <= place < allowed and place not in losses]
    if best and losses.get(best + 1) == math.inf:  # too near the edge for a long run
        best -= 1
    many = int(np.clip(_ROWS_A_CHECK / (_CHECK_ROUNDS * rows), few, 100))
    while best and _try_steps(engine, work, [best], many, _CHECK_ROUNDS) == [math.inf]:
        best -= 1
    return STEPS[best]


def _try_steps(engine: Engine, work: Work, places: list[int], count: int, rounds: int) -> list[float]:
    """The training loss of `count` clients after each of those `STEPS`; infinite if it ran away."""
    clients = Sampler(client_weights(engine.roster.rows(work.part), "size"), count, engine.seed).cohort(0)
    pilots = [_Pilot(engine, clients, replace(work, lr=STEPS[place]), rounds) for place in places]
    for together in [[pilot] for pilot in pilots] if work.local_layers else [pilots]:
        reset_clients(engine, work)
        run_sharing(engine, together, len(clients), "Probing the step", rounds + 1)
    return [pilot.loss for pilot in pilots]


def _work_of_a_client(rows: Indexes, work: Work) -> tuple[float, float]:
    """The rows that it goes through and the steps that it takes in a round, on average when drawn by size."""
    epochs = 1 if work.adapt else work.epochs
    return epochs * np.average(rows, weights=rows), np.average(work.steps(rows), weights=rows)


class _Pilot(Averaging):
    """Some rounds, and then one that only finds the loss."""

    saved = (*Averaging.saved, "loss", "limit")

    def __init__(self, engine: Engine, clients: Indexes, work: Work, rounds: int) -> None:
        super().__init__(engine, clients, work)
        self._rounds, self.loss, self.limit = rounds, math.inf, math.inf

    def requests(self) -> list[Request]:
        work = self.work if self.round < self._rounds else replace(self.work, epochs=0)
        return [self._train(work)]

    def receive(self, replies: list[Any], log: Log) -> None:
        super().receive(replies, log)
        (reports,), self.done = replies, self.round > self._rounds
        if not len(reports.clients):
            return
        self.loss = float(normalised(reports.weights) @ reports.losses)
        if self.limit == math.inf:
            self.limit = _RUNAWAY_FACTOR * abs(self.loss)
        sound = math.isfinite(self.loss) and np.isfinite(self.model).all()
        if not sound or (self.done and self.loss > self.limit):
            self.loss, self.done = math.inf, True
        if self.done:
            self.model = np.zeros(0)  # nothing needs it, least of all the checkpoint

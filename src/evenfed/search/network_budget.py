"""How much work auto gives a network. It follows from counts and never from a clock, so that runs repeat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evenfed.engine.learner import Learner
from evenfed.engine.loop import Engine
from evenfed.exchange import Work
from evenfed.exchange.aggregator import FEWEST_MEMBERS
from evenfed.options import TrainOptions

_MOST_UPDATE_VALUES = 2**27  # held by the server in one round: 1 GiB
_ROWS_A_FIT, _DENSE_ROWS_A_FIT = 500_000, 2_000_000  # a row costs far less in dense layers
_FEWEST_ROUNDS, _MOST_ROUNDS = 50, 200
_FEWEST_CLIENTS, _CLIENTS_OF_A_LONG_RUN, _MOST_CLIENTS = 5, 10, 100
_STEPS_AN_EPOCH = 40
_SETTLING_SHARE, _FEWEST_SETTLING_ROUNDS = 0.25, 5


@dataclass(frozen=True)
class Budget:
    """The local work, with its step still to be found, and the rounds that one model may take."""

    work: Work
    per_round: int
    rounds: int
    eval_every: int
    passes_a_round: float  # over all training rows

    @property
    def settling(self) -> int:
        """The last of `rounds`, which are kept for a model to settle in."""
        return max(int(_SETTLING_SHARE * self.rounds), 1)

    def settling_for(self, wanted: int) -> int:
        """As many of those as are wanted, and a few at least."""
        return min(self.settling, max(wanted, _FEWEST_SETTLING_ROUNDS))


def plan_budget(engine: Engine, options: TrainOptions) -> Budget:
    """What the options give, and for the rest defaults that keep a large federation's run short."""
    rows, model, epochs = engine.roster.rows("train"), engine.model, options.local_epochs or 1
    everyone, typical = int(np.count_nonzero(rows)), float(np.average(rows, weights=rows))
    batch_size = options.batch_size
    if batch_size is None:
        batch_size = int(np.clip(typical / _STEPS_AN_EPOCH, 10, 64))
    is_dense = model.spec["name"] in (*engine.backend.task.losses, "mlp")
    visits = (_DENSE_ROWS_A_FIT if is_dense else _ROWS_A_FIT) / (typical * epochs)
    per_round = options.clients_per_round
    if per_round is None:
        per_round = int(np.clip(visits / _FEWEST_ROUNDS, _FEWEST_CLIENTS, _MOST_CLIENTS))
        if options.rounds:  # a long run spreads its work thinner, and does not multiply it
            per_round = min(per_round, max(int(2 * visits / options.rounds), _CLIENTS_OF_A_LONG_RUN))
        if everyone <= min(2 * per_round, _MOST_CLIENTS):  # sampling would add noise and save little
            per_round = everyone
        fewest = 2 if engine.backend.aggregator.transparent else FEWEST_MEMBERS
        per_round = min(per_round, max(_MOST_UPDATE_VALUES // model.size, fewest))
    per_round = min(per_round or everyone, everyone)
    rounds = options.rounds or int(np.clip(visits / per_round, _FEWEST_ROUNDS, _MOST_ROUNDS))
    passes = epochs * min(per_round * typical / rows.sum(), 1.0)
    every = options.eval_every
    if every is None:  # scoring every client should cost less than the training between two scores
        every = min(math.ceil(1 / passes), math.ceil(rounds / 10))
    return Budget(Work.of(options, 1.0, batch_size), per_round, rounds, every, passes)


def run_sharing(engine: Engine, learners: Sequence[Learner], per_round: int, label: str, rounds: int) -> None:
    """Run learners in shared rounds, as many at a time as leave room for their clients' updates."""
    together = max(_MOST_UPDATE_VALUES // (per_round * engine.model.size), 1)
    for first in range(0, len(learners), together):
        engine.run(learners[first : first + together], label, rounds)

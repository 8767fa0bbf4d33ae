"""The request behind `alone`: what each client would score without the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.exchange.evaluation import Scoring, check_tally
from evenfed.exchange.request import Request, Setup
from evenfed.exchange.roster import ALL_ROWS, Part, Roster, Vector
from evenfed.exchange.training import Work
from evenfed.metrics.tallies import Tally
from evenfed.packing import message


@message
@dataclass(slots=True, eq=False)
class TrainAlone(Scoring):
    """Each client scales, tunes and fits a model by itself. The reply is a detailed `Tally` of test rows.

    A strength is a penalty over the loss's typical second derivative, in falling order, or with `work` a
    number of epochs, in rising order. A back end that has trees tries them too.
    """

    model: Vector  # untrained
    strengths: tuple[float, ...]
    usual: int  # the place of the strength that a client takes unless its validation rows speak against it
    work: Work | None = None
    part: Part = ALL_ROWS  # of the final fit

    detail = True

    def answer(self, backend: Any) -> Tally:
        return backend.score(self.outputs(backend), "test", detail=True)

    def outputs(self, backend: Any) -> np.ndarray:
        return backend.outputs_alone(self)

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        return check_tally(reply, setup, setup.roster.rows("test")[client], detail=True, paired=False)

    def rows_behind(self, roster: Roster) -> int:
        return int(roster.rows("test")[0])

    def suits(self, setup: Setup) -> bool:
        return Request.suits(self, setup) and self.part in ("train", ALL_ROWS)

    def client_updates(self, reply: Tally, roster: Roster) -> int:
        return int(np.count_nonzero(roster.rows(self.part))) * (len(self.strengths) + 1)

"""The request that sets a finished model beside guessing, and gives its figures as a risk model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.exchange.aggregator import Aggregator
from evenfed.exchange.checks import InvalidReply, expect, expect_array, expect_list
from evenfed.exchange.evaluation import Evaluate
from evenfed.exchange.request import Request, Setup
from evenfed.exchange.roster import ALL_ROWS, Part, Vector
from evenfed.metrics.appraisal import Appraisal
from evenfed.metrics.risk import SUMS, Risks, join_risks
from evenfed.metrics.tallies import is_sound, join
from evenfed.packing import message

_IMPOSSIBLE = "sent impossible scores"


@message
@dataclass(slots=True, eq=False)
class Appraise(Request):
    """On test rows. The reply is an `Appraisal` over the whole roster."""

    model: Vector
    personal: bool
    against: Vector  # the plain shared model, which shows whose target runs against the others'
    correlate_on: Part
    guess: Vector  # the outputs that suit everyone's training rows best
    positive: int | None  # of two classes, the event's index
    threshold: float

    def answer(self, backend: Any) -> Appraisal:
        return backend.appraise(self)

    def suits(self, setup: Setup) -> bool:
        known = self.positive in ((0, 1) if setup.classes == 2 else (None,))
        return known and self.correlate_on in (ALL_ROWS, "test") and Request.suits(self, setup)

    def encode(self, reply: Appraisal, setup: Setup, encoder: Aggregator) -> Appraisal:
        return replace(reply, risks=reply.risks and reply.risks.coarsened())

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        expect(reply, Appraisal)
        paired = Evaluate(self.model, "test", against=self.model, detail=True)
        for guess in expect_list(reply.guesses, 2):
            paired.check(guess, setup, client)
            if guess.detail.paired is None:
                raise InvalidReply(_IMPOSSIBLE)
        rows = expect_array(reply.correlated_rows, (1,), np.int64)[0]
        if (
            abs(expect_array(reply.correlations, (1,))[0]) > 1
            or rows != setup.roster.rows(self.correlate_on)[client]
        ):
            raise InvalidReply(_IMPOSSIBLE)
        expect(reply.risks, type(None) if self.positive is None else Risks)
        if reply.risks:
            _check_risks(reply.risks, setup.roster.rows("test")[client])
        return True

    def merge(self, replies: Mapping[int, Appraisal], setup: Setup) -> Appraisal:
        each = [replies.get(client) for client in self.recipients(setup.roster)]
        return Appraisal(
            [join([one.guesses[place] if one else None for one in each]) for place in range(2)],
            None if self.positive is None else join_risks([one.risks if one else None for one in each]),
            np.concatenate([one.correlations if one else [np.nan] for one in each]),
            setup.roster.rows(self.correlate_on),
        )


def _check_risks(risks: Risks, rows: int) -> None:
    sums, ranking = expect_array(risks.sums, (1, len(SUMS)))[0], risks.ranking
    expect_array(risks.slopes, (1,))
    counted = sums[0] == rows and sums[1] >= 0 and not ((sums < 0) | (sums > rows)).any()
    if not (counted and is_sound(ranking, 1, "auc") and ranking and ranking.detail and ranking.classes == 2):
        raise InvalidReply(_IMPOSSIBLE)

"""The request that sets a finished model beside guessing, and gives its figures as a risk model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.exchange.aggregator import Encoding
from evenfed.exchange.checks import InvalidReply, expect, expect_array, expect_list
from evenfed.exchange.evaluation import Evaluate, Scoring
from evenfed.exchange.histograms import checked_histograms
from evenfed.exchange.request import Request, Setup
from evenfed.exchange.roster import ALL_ROWS, Part, Roster, Vector
from evenfed.metrics.counts import SPREADS
from evenfed.metrics.diagnostics import Appraisal
from evenfed.metrics.risk import SUMS, Risks, join_risks
from evenfed.metrics.tallies import is_sound, join
from evenfed.packing import message

_IMPOSSIBLE = "sent impossible scores"


@message
@dataclass(slots=True, eq=False)
class Appraise(Scoring):
    """On test rows. The reply is an `Appraisal` over the whole roster."""

    model: Vector
    personal: bool
    against: Vector  # the plain shared model, which shows whose target runs against the others'
    correlate_on: Part
    guess: Vector  # the outputs that suit everyone's training rows best
    positive: int | None  # of two classes, the event's index
    threshold: float

    detail = True

    def answer(self, backend: Any) -> Appraisal:
        return backend.appraise(self)

    def suits(self, setup: Setup) -> bool:
        known = self.positive in ((0, 1) if setup.classes == 2 else (None,))
        return known and self.correlate_on in (ALL_ROWS, "test") and Request.suits(self, setup)

    def rows_behind(self, roster: Roster) -> int:
        return int(roster.rows("test")[0])

    def has_sums(self, setup: Setup) -> bool:
        return self.positive is not None or Scoring.has_sums(self, setup)

    def encode(self, reply: Appraisal, setup: Setup, encoding: Encoding) -> Appraisal:
        rounded = replace(reply, risks=reply.risks and reply.risks.coarsened())
        return Scoring.encode(self, rounded, setup, encoding)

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
        if setup.task.has_exposure and (expect_array(reply.spreads, (1, SPREADS)) < 0).any():
            raise InvalidReply(_IMPOSSIBLE)
        expect(reply.risks, type(None) if self.positive is None else Risks)
        if reply.risks:
            ranking = checked_histograms(reply.risks.ranking, setup.aggregator)
            _check_risks(replace(reply.risks, ranking=ranking), setup.roster.rows("test")[client])
        return True

    def joined(self, replies: list[Any], setup: Setup) -> Appraisal:
        return Appraisal(
            [join([one.guesses[place] if one else None for one in replies]) for place in range(2)],
            None if self.positive is None else join_risks([one.risks if one else None for one in replies]),
            np.concatenate([one.correlations if one else [np.nan] for one in replies]),
            setup.roster.rows(self.correlate_on),
            np.vstack([one.spreads if one else np.zeros(SPREADS) for one in replies])
            if setup.task.has_exposure
            else None,
        )


def _check_risks(risks: Risks, rows: int) -> None:
    sums, ranking = expect_array(risks.sums, (1, len(SUMS)))[0], risks.ranking
    expect_array(risks.slopes, (1,))
    counted = sums[0] == rows and sums[1] >= 0 and not ((sums < 0) | (sums > rows)).any()
    if not (counted and is_sound(ranking, 1, "auc") and ranking and ranking.detail and ranking.classes == 2):
        raise InvalidReply(_IMPOSSIBLE)

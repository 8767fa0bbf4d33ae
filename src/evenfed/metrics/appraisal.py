"""What clients report so that a model can be judged before its fairness is, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evenfed.errors import some_names
from evenfed.metrics.noise import noise_of
from evenfed.metrics.reversal import reversed_clients
from evenfed.metrics.risk import Risks
from evenfed.metrics.scoring import Vector
from evenfed.metrics.skill import Skill
from evenfed.metrics.tallies import Tally
from evenfed.metrics.uncertainty import assess
from evenfed.packing import message


@message
@dataclass(eq=False)
class Appraisal:
    """By client. The guesses' tallies have detail, and were paired with the model."""

    guesses: list[Tally]  # each client's own, and then any one guess for all
    risks: Risks | None  # for two classes
    correlations: Vector  # see `reversal`
    correlated_rows: np.ndarray

    @cached_property
    def behind_by_auc(self) -> np.ndarray:
        auc = self.risks and self.risks.ranking
        marks = assess(auc, 0).worse if auc else None
        return np.zeros(len(self.correlations), bool) if marks is None else marks


@dataclass(frozen=True)
class Judgement:
    """What the verdict needs that the summary does not hold."""

    beats_guessing: bool = True
    ranking: int = 1  # within clients, events clearly outrank the other rows (1), the reverse (-1) or neither
    auc: float | None = None  # within clients, each counted by its rows
    constant: bool = False  # an audited model gives all of a client's rows one answer
    assumed_class: bool = False  # an audit's scores did not say which class they are for
    behind_by_auc: list[str] = field(default_factory=list)
    reversed: list[str] = field(default_factory=list)

    def warnings(self, target: str) -> list[str]:
        return [
            f"The values of {target} at {some_names(self.reversed)} look reversed: they run against what "
            "the model expects, and the other clients' follow it. Check how they are coded there."
        ] * bool(self.reversed)


def judge(names: Sequence[str], tally: Tally, appraisal: Appraisal) -> Judgement:
    """A guess from a small client's few rows is easy to beat, so the model must beat every guess."""

    def named(marks: np.ndarray) -> list[str]:
        return [names[index] for index in np.flatnonzero(marks).tolist()]

    ranking, within = 0, None
    with np.errstate(all="ignore"):
        beats = all(Skill(tally, guess).is_clear for guess in appraisal.guesses)
        if (auc := appraisal.risks and appraisal.risks.ranking) and np.isfinite(auc.scores).any():
            noise = noise_of(auc, np.isfinite(auc.scores))
            shares = noise.sizes / noise.sizes.sum()
            within = float(shares @ noise.scores)
            low, high = noise.mean_limits(within, shares)
            ranking = int(low > 50) - int(high < 50)
    reversals = reversed_clients(appraisal.correlations, appraisal.correlated_rows)
    return Judgement(
        beats, ranking, within, behind_by_auc=named(appraisal.behind_by_auc), reversed=named(reversals)
    )

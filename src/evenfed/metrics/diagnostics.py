"""Checks of a model that come before its fairness: skill, ranking, reversed labels and overdispersion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenfed.errors import some_names
from evenfed.metrics.counts import overdispersion
from evenfed.metrics.fairness import marked_names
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

    guesses: list[Tally]  # each client's own come first, and one guess for all is the last
    risks: Risks | None  # for two classes
    correlations: Vector  # see `reversal`
    correlated_rows: np.ndarray
    spreads: Vector | None = None  # of counts

    @cached_property
    def behind_by_auc(self) -> np.ndarray:
        auc = self.risks and self.risks.ranking
        marks = assess(auc, 0).worse if auc else None
        return np.zeros(len(self.correlations), bool) if marks is None else marks

    @cached_property
    def ranking(self) -> tuple[int, float | None]:
        return ranking_within(self.risks.ranking if self.risks else None)

    @property
    def served_badly(self) -> np.ndarray:
        """Where risks that mean something are clearly ranked worse, or are too high or too low."""
        if not self.risks or self.ranking[0] <= 0:
            return self.behind_by_auc
        return self.behind_by_auc | self.risks.miscalibrated()


def ranking_within(auc: Tally | None) -> tuple[int, float | None]:
    """Whether the AUC within clients is clearly above 50 (1), below it (-1) or neither; and that AUC."""
    if not auc or not np.isfinite(auc.scores).any():
        return 0, None
    noise = noise_of(auc, np.isfinite(auc.scores))
    shares = noise.sizes / noise.sizes.sum()
    low, high = noise.mean_limits(within := float(shares @ noise.scores), shares)
    return int(low > 50) - int(high < 50), within


@dataclass(frozen=True)
class Judgement:
    """What the verdict needs that the summary does not hold."""

    beats_guessing: bool
    beats_one_guess: bool  # for all clients
    ranking: int  # these two are `Appraisal.ranking`
    auc: float | None
    behind_by_auc: list[str]
    reversed: list[str]
    clients: int
    constant: bool = False  # an audited model gives all of a client's rows one answer
    assumed_class: bool = False  # an audit's scores did not say which class they are for
    left_out: tuple[str, ...] = ()  # warnings of what subgroups' figures lack
    overdispersion: float | None = None

    def warnings(self, target: str) -> list[str]:
        others = [*self.left_out]
        if self.overdispersion:
            others.append(
                "The counts are overdispersed: their variance around the predictions is "
                f"{self.overdispersion:,.1f} times their mean, where Poisson's model expects the two to be "
                "equal. Use the predictions as means, and take no Poisson probabilities from them."
            )
        if not self.reversed:
            return others
        names, is_pair = some_names(self.reversed), self.clients == 2
        where = f"at one of {names}" if is_pair else f"at {names}"
        return [
            f"The values of {target} {where} look reversed: the same features point the other way at the "
            f"other client{'s' * (not is_pair)}. Check how they are coded.",
            *others,
        ]


def judge(names: Sequence[str], tally: Tally, appraisal: Appraisal) -> Judgement:
    """A guess from a small client's few rows is easy to beat, so the model must beat every guess."""
    with np.errstate(all="ignore"):
        beaten = [Skill(tally, guess).is_clear for guess in appraisal.guesses]
        ranking, behind = appraisal.ranking, marked_names(names, appraisal.behind_by_auc)
    reversals = marked_names(names, reversed_clients(appraisal.correlations, appraisal.correlated_rows))
    reversals = list(names) if reversals and len(names) == 2 else reversals  # neither is the majority
    excess = overdispersion(appraisal.spreads)
    return Judgement(all(beaten), beaten[-1], *ranking, behind, reversals, len(names), overdispersion=excess)

"""All the runs on one data set, and their spread over seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, stdev
from typing import Any

from evenfed.metrics.fairness import KEYS
from evenfed.studies.paper.recipes import Recipe, departures
from evenfed.studies.paper.reported import REPORTED
from evenfed.studies.paper.runs import Job, Method, Outcome, Setup


def plain_and_fair(recipe: Recipe) -> list[Method]:
    return [Method(recipe.algorithm, 0), Method(recipe.algorithm, recipe.q)]


@dataclass(frozen=True)
class Spread:
    """A figure over seeds. One seed has no `std`, and a method that always diverged has nothing."""

    mean: float | None = None
    std: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Spread":
        known = [value for value in values if value is not None]
        if not known:
            return cls()
        return cls(fmean(known), stdev(known) if len(known) > 1 else None, min(known), max(known))


class SetResults:
    """Each method's outcomes, in the order of the seeds."""

    def __init__(self, jobs: Sequence[Job], outcomes: Sequence[Outcome], seconds: float) -> None:
        self.setup: Setup = jobs[0].setup
        self.recipe, self.seconds = self.setup.recipe, seconds
        self.outcomes: dict[Method, list[Outcome]] = {}
        for job, outcome in zip(jobs, outcomes, strict=True):
            self.outcomes.setdefault(job.method, []).append(outcome)
        swept = "sweep" in self.setup.experiments
        self.departures = departures(self.recipe, swept=swept, has_glove=self.setup.glove is not None)

    @property
    def is_whole(self) -> bool:
        """Whether the data has the size of the paper's. If not, its reader has labelled its name."""
        return self.setup.source == self.recipe.name

    @property
    def is_comparable(self) -> bool:
        """Whether a run is the paper's, in data and settings, however many of them there are."""
        return self.is_whole and self.departures.keys() <= {"seeds", "grid"}

    def finished(self, method: Method) -> list[Outcome]:
        """The seeds that did not diverge."""
        return [outcome for outcome in self.outcomes[method] if not outcome.failure]

    def spread(self, method: Method, key: str | int, part: str = "test") -> Spread:
        """One entry of a part of the outcomes: a metric, a client's score, or a round of the curve."""
        return Spread.of(getattr(outcome, part).get(key) for outcome in self.finished(method))

    def reported(self, method: Method) -> dict[str, float]:
        """The paper's figures for the method, where we have any."""
        plain, fair = plain_and_fair(self.recipe)
        roles = {plain: "plain", Method(fair.algorithm, fair.q, self.recipe.fair_weighting): "fair"}
        role = "afl" if method.algorithm == "afl" else roles.get(method, "")
        return REPORTED.get(self.recipe.name, {}).get(role, {})

    def summary(self) -> dict[str, Any]:
        """The set's entry in results.json."""
        return {
            "name": self.recipe.name,
            "source": self.setup.source,
            "comparable": self.is_comparable,
            "departures": list(self.departures.values()),
            "experiments": list(self.setup.experiments),
            "rounds": self.recipe.rounds,
            "seconds": round(self.seconds, 1),
            "methods": [self._method_summary(method) for method in self.outcomes],
        }

    def _method_summary(self, method: Method) -> dict[str, Any]:
        spreads = {key: self.spread(method, key) for key in KEYS}
        return {
            **asdict(method),
            "test": {key: spread.mean for key, spread in spreads.items()},
            "test_std": {key: spread.std for key, spread in spreads.items()},
            "paper": self.reported(method) or None,
            "runs": [{"seed": seed, **asdict(outcome)} for seed, outcome in enumerate(self.outcomes[method])],
        }

"""All the runs on one data set, their spread over seeds, and what the paper reports for them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean, stdev
from typing import Any

from evenfed.metrics.fairness import KEYS
from evenfed.report.words import MISSING
from evenfed.studies.paper.recipes import Method, departures
from evenfed.studies.paper.runs import Job, Outcome


def _tenths(pooled: float, worst10: float, best10: float | None, variance: float) -> dict[str, float]:
    metrics = {"pooled": pooled, "worst10": worst10, "best10": best10, "variance": variance}
    return {key: value for key, value in metrics.items() if value is not None}


# What the paper reports. Nothing here is computed, and nothing was checked against the paper's own text.
# Test accuracy in percent: the plain objective ("plain"), the paper's q above 0 ("fair"), and AFL.
REPORTED: dict[str, dict[str, dict[str, float]]] = {
    "synthetic": {"plain": _tenths(80.8, 18.8, 100, 724), "fair": _tenths(79.0, 31.1, 100, 472)},
    "vehicle": {"plain": _tenths(87.3, 43.0, 95.7, 291), "fair": _tenths(87.7, 69.9, 94.0, 48)},
    "sent140": {"plain": _tenths(65.1, 15.9, None, 697), "fair": _tenths(66.5, 23.0, None, 509)},
    "shakespeare": {"plain": _tenths(51.1, 39.7, None, 82), "fair": _tenths(52.1, 42.1, None, 54)},
    "adult": {"plain": {"Doctorate": 69.9}, "fair": {"Doctorate": 74.4}, "afl": {"Doctorate": 73.0}},
    "fashion-mnist": {"plain": {"shirt": 66.0}, "fair": {"shirt": 74.7}, "afl": {"shirt": 71.4}},
}


def shown(value: float | None, key: str = "") -> str:
    """A variance as a whole number, and anything else to a tenth."""
    return MISSING if value is None else f"{value:.{0 if key == 'variance' else 1}f}"


@dataclass(frozen=True)
class Spread:
    """A metric over seeds. One seed has no `std`, and a method that always diverged has nothing."""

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

    def text(self, key: str = "") -> str:
        """The mean and the standard deviation, as in "80.1 ± 2.3"."""
        return shown(self.mean, key) + ("" if self.std is None else f" ± {shown(self.std, key)}")


class SetResults:
    """Each method's outcomes, in the order of the seeds."""

    def __init__(self, jobs: Sequence[Job], outcomes: Sequence[Outcome], seconds: float) -> None:
        self.setup = jobs[0].setup
        self.recipe, self.seconds = self.setup.recipe, seconds
        self.outcomes: dict[Method, list[Outcome]] = {}
        for job, outcome in zip(jobs, outcomes, strict=True):
            self.outcomes.setdefault(job.method, []).append(outcome)
        swept = "sweep" in self.setup.experiments
        self.departures = departures(self.recipe, swept=swept, has_glove=self.setup.glove is not None)
        # A reader labels the name of a set that is smaller than the paper's.
        self.is_whole = self.setup.source == self.recipe.name
        # Each run has the paper's data and settings, however many runs there are.
        self.is_comparable = self.is_whole and self.departures.keys() <= {"seeds", "grid"}

    def finished(self, method: Method) -> list[Outcome]:
        """The seeds that did not diverge."""
        return [outcome for outcome in self.outcomes[method] if not outcome.failure]

    def spread(self, method: Method, key: str | int, part: str = "test") -> Spread:
        """One entry of a part of the outcomes: a metric, a client's score, or a round of the curve."""
        return Spread.of(getattr(outcome, part).get(key) for outcome in self.finished(method))

    def reported(self, method: Method) -> dict[str, float]:
        """The paper's results for the method, where we have any."""
        (plain, _), (_, fair) = self.recipe.methods(), self.recipe.methods(self.recipe.fair_weighting)
        role = "afl" if method.algorithm == "afl" else {plain: "plain", fair: "fair"}.get(method, "")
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

"""The guarantee that a run was asked for, what it covers, and the account of what the run has spent."""

import math
from dataclasses import dataclass

from evenfed.data.public.schema import PublicSchema, read_schema
from evenfed.errors import InputError
from evenfed.options import TrainOptions
from evenfed.options.fields import flag
from evenfed.options.privacy import CLIENT, DELTA, MOST_DELTA, ROW
from evenfed.packing import message
from evenfed.privacy.accountant import budget
from evenfed.rules.registry import make_rule
from evenfed.summary import Privacy, ReleaseEntry
from evenfed.tasks.task import linear_models

METHODS = ("auto", "fedavg", "fedsgd", "qfedavg", "qfedsgd")
TRAINING, TEST, ALL = "training", "test", "all"
_UNCOVERED = {
    "folds",
    "holdout_clients",
    "save_predictions",
    "track_clients",
    "fair_over",
    "local_layers",
    "lr_decay",
}
_MOST_ROUNDS, _LONGEST_STEP = 10_000, 1000
_LEAST_SAMPLED_DELTA = 1e-10
_CANNOT = "The guarantee of --epsilon does not cover"


@message
@dataclass(frozen=True)
class Guarantee:
    epsilon: float
    delta: float
    unit: str
    schema: PublicSchema

    @property
    def budget(self) -> float:
        """As μ²."""
        return budget(self.epsilon, self.delta)

    def check_delta(self, count: float, noise: float) -> None:
        """From a noisy count. A δ of 1 over it would allow publishing a row or client whole."""
        if self.delta * (count - 2 * noise) >= 1:
            advice = 10.0 ** -math.ceil(math.log10(count) + 0.5)
            raise InputError(
                f"--delta {self.delta:g} is too large for about {float(f'{count:.2g}'):,.0f} {self.unit}s, "
                f"as it would allow one to be published whole. Pass --delta {advice:g} or less. "
                "Counting them has spent a small share of ε."
            )


def guarantee_of(options: TrainOptions) -> Guarantee:
    """Or one line on what it would not cover. No row has been read yet."""
    assert options.epsilon is not None
    if options.schema is None:
        raise InputError(
            "--epsilon needs --schema FILE, with the columns' public ranges and values. "
            "Draft one with: evenfed schema DATA --out schema.toml"
        )
    unit, delta = options.privacy_unit or ROW, options.delta or DELTA
    if delta >= MOST_DELTA:
        raise InputError(f"--delta {delta:g} is too large to protect anything. Leave it out, for {DELTA}.")
    _check_method(options)
    if unit == ROW:
        _check_for_rows(options)
    else:
        _check_for_clients(options, delta)
    return Guarantee(options.epsilon, delta, unit, read_schema(options.schema))


def q_of(options: TrainOptions) -> float:
    if options.algorithm == "auto":
        return options.q or 0.0
    settings = {**(options.set or {}), **({} if options.q is None else {"q": options.q})}
    return float(getattr(make_rule(options.algorithm, settings), "q", 0.0))


def _check_method(options: TrainOptions) -> None:
    if options.algorithm not in METHODS:
        name = options.algorithm if isinstance(options.algorithm, str) else "a rule of your own"
        raise InputError(f"{_CANNOT} {name}. Leave out --algorithm, and pass --q for fairness.")
    if options.model == "trees" or (options.set and options.algorithm == "auto"):
        raise InputError(f"{_CANNOT} trees. Leave out --model and --set, for a linear model.")
    if options.personalize:
        raise InputError(f"{_CANNOT} personal models. Leave out --personalize.")
    for name in options.given().keys() & _UNCOVERED:
        raise InputError(f"{_CANNOT} {flag(name)}. Leave it out.")
    if not options.standardize:
        raise InputError("Under --epsilon the schema scales the numbers. Leave out --no-standardize.")
    if (options.rounds or 0) > _MOST_ROUNDS:
        raise InputError(f"Under --epsilon, --rounds must be at most {_MOST_ROUNDS:,}, as each adds noise.")
    if (options.lr or 0) > _LONGEST_STEP:
        raise InputError(f"--lr {options.lr:g} would diverge, and spend --epsilon for nothing. Leave it out.")
    q_of(options)


def _check_for_rows(options: TrainOptions) -> None:
    if options.model not in (None, "auto", *linear_models()) or options.for_torch():
        raise InputError(
            f"{_CANNOT} the rows of a PyTorch model. Use a linear model without "
            f"{options.for_torch() or '--model'}, or pass --privacy-unit {CLIENT}."
        )
    for name, plain in (("batch_size", 0), ("local_epochs", 1), ("clients_per_round", 0)):
        if getattr(options, name) not in (None, plain):
            raise InputError(
                f"To protect rows, every client sends one gradient of all its rows in each round. Leave out "
                f"{flag(name)}, or pass --privacy-unit {CLIENT}."
            )


def _check_for_clients(options: TrainOptions, delta: float) -> None:
    if options.secure or options.backend == "flower":
        raise InputError(
            f"--privacy-unit {CLIENT} runs in one process, which is trusted to sample clients in secret and "
            "to add the noise. Leave out --secure and Flower, or protect rows."
        )
    if options.weighting == "size":
        raise InputError(
            f"--privacy-unit {CLIENT} bounds what any client counts for. Leave out --weighting size."
        )
    if delta < _LEAST_SAMPLED_DELTA:
        raise InputError(f"With --privacy-unit {CLIENT}, --delta must be at least {_LEAST_SAMPLED_DELTA}.")


class Account:
    """The releases that a run has planned, each with its share of μ²."""

    def __init__(self, guarantee: Guarantee) -> None:
        self.guarantee = guarantee
        self._shares: dict[str, float] = {}
        self._releases: list[ReleaseEntry] = []

    def left(self, rows: str) -> float:
        return 1 - sum(self._shares[one["name"]] for one in self._releases if one["rows"] == rows)

    def plan(self, name: str, rows: str, share: float, times: int = 1) -> float:
        """The noise for each of `times` releases that together take `share`."""
        noise = math.sqrt(times / (share * self.guarantee.budget))
        self.note({"name": name, "rows": rows, "times": times, "noise": noise, "sampling": 1.0}, share)
        return noise

    def note(self, release: ReleaseEntry, share: float) -> None:
        assert release["name"] not in self._shares and share <= self.left(release["rows"]) + 1e-12
        self._shares[release["name"]] = share
        self._releases.append(release)

    def summary(self, noise_by: str) -> Privacy:
        return {
            "epsilon": self.guarantee.epsilon,
            "delta": self.guarantee.delta,
            "unit": self.guarantee.unit,
            "spent": {name: round(share, 12) for name, share in self._shares.items()},
            "releases": self._releases,
            "noise_by": noise_by,
        }

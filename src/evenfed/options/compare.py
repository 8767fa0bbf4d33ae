"""Options of a comparison of methods."""

from dataclasses import dataclass
from typing import Any

from evenfed.options.fields import option
from evenfed.options.privacy import PrivacyOptions
from evenfed.options.train import LearningOptions

TRIAL_ROUNDS = 200


@dataclass(frozen=True, kw_only=True)
class CompareOptions(PrivacyOptions, LearningOptions):
    """Which methods meet, and what is tuned. Whatever is given is the same for all, and is not tuned."""

    rounds: int | None = option(
        None,
        f"Rounds of each trial ({TRIAL_ROUNDS} by default), and the most for each of auto's fits.",
        minimum=1,
    )
    lr: float | None = option(None, "The local step. By default tuned for each method.", above=0)
    l2: float | None = option(None, "The penalty on weights. By default tuned.", minimum=0)
    threads: int | None = option(None, "How many runs go side by side. By default one a core.", minimum=1)
    seed: int = option(0, "The first seed.", minimum=0, maximum=2**62)
    algorithms: Any = option(None, "The methods, separated by commas. By default all.", metavar="NAMES")
    seeds: int = option(5, "How many seeds, each with its own split.", minimum=1, maximum=1000)
    trials: int = option(12, "Settings that each method may try on validation rows.", minimum=1)
    against: str | None = option(
        None,
        "The method that differences are counted from. By default the best of each kind.",
        metavar="NAME",
    )
    q: float | None = option(None, "Fix q in every method that has one.", minimum=0)
    set: dict[str, Any] | None = option(
        None, "Fix a setting, as t=0.5 or term.t=0.5; may be repeated.", metavar="NAME=VALUE"
    )
    weighting: str | None = option(None, "By default tuned for each method.", choices=("size", "uniform"))
    clients_per_round: int | None = option(None, "0 means all. By default as in train.", minimum=0)
    max_drop: float | None = option(None, "What tuning may give up of the mean; 1 by default.", minimum=0)
    personalize: bool = option(True, "Let auto, ditto and qmaml end with personal models.")
    epsilon: tuple[str, ...] = option(  # type: ignore[assignment]
        (),
        "In place of methods, show what privacy costs at these epsilons; one alone gets a third and three "
        "times itself beside it. The results are not private.",
        metavar="VALUES",
    )
    secure: bool = option(False, "With --epsilon: clients share the noise, as under secure sums.")

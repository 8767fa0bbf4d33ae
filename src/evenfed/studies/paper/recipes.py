"""How the paper trains on each data set, and what is scaled down to suit a CPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from evenfed.options.reproduce import ReproduceOptions

_MAIN = ("fairness", "uniform", "histograms", "efficiency", "sweep")


@dataclass(frozen=True)
class Method:
    """What differs between runs on one set, but for the seed. Without an algorithm, nothing is trained."""

    algorithm: str | None
    q: float | None = None
    weighting: str = "size"

    @property
    def label(self) -> str:
        if self.q is None:
            return (self.algorithm or "").upper() or "untrained"
        return f"q = {self.q:g}" + ", uniform" * (self.weighting == "uniform")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that all runs on one data set share."""

    name: str
    experiments: tuple[str, ...] = _MAIN
    algorithm: str = "qfedavg"
    model: str = "logistic"
    embedding: int | None = None
    takes_glove: bool = False
    words: int | None = None  # that are kept of a text
    hidden: tuple[str, ...] = ()  # empty for a linear model
    lr: float
    batch_size: int = 0
    l2: float = 0.0
    summed_loss: bool = False
    rounds: int
    q: float
    fair_weighting: str = "size"  # of the run that stands beside the paper's result for q above 0
    grid: tuple[float, ...] = (0.001, 0.01, 0.1, 1, 2, 5, 10, 15)
    per_round: int = 10  # 0: everyone
    split: str | None = "80/10/10"  # None: the set's own
    standardize: bool = False
    most_rows: int | None = None  # of the training rows
    seeds: int = 5
    lighter: Mapping[str, Any] = field(default_factory=dict)  # what changes without --full
    notes: tuple[str, ...] = ()

    def methods(self, weighting: str = "size") -> list[Method]:
        """The plain objective and the paper's q above 0."""
        return [Method(self.algorithm, q, weighting) for q in (0, self.q)]

    @property
    def is_random(self) -> bool:
        """A linear model on a given split, with everyone's full batch, ends the same for every seed."""
        return bool(self.hidden or self.split or self.per_round or self.batch_size)


_SYNTHETIC = Recipe(
    name="synthetic",
    lr=0.1,
    batch_size=10,
    rounds=20_000,
    q=1,
    notes=("Each seed generates its own federation. The paper splits a single one five times.",),
)
_RECALLED = "The paper's step and batch size are as we recall them."
_QUICK_SHARE = 10
_QUICK_GRID = (0.1, 1, 5)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        _SYNTHETIC,
        replace(_SYNTHETIC, name="synthetic-hybrid", experiments=("efficiency",), notes=()),
        replace(_SYNTHETIC, name="synthetic-iid", experiments=("efficiency",), notes=()),
        Recipe(
            name="vehicle",
            model="svm",
            lr=0.01 * 64,  # the authors' step and penalty are for the hinge summed over a batch
            batch_size=64,
            l2=1 / 64,
            summed_loss=True,
            rounds=20,
            q=5,
            notes=(
                "As in the authors' code, a client's loss is its summed hinge. Ours leaves the penalty out "
                "of that loss, and takes a full step on a client's last, short batch.",
            ),
        ),
        Recipe(
            name="sent140",
            model="lstm",
            embedding=300,
            takes_glove=True,
            words=25,
            hidden=("100", "100", "dense30"),
            lr=0.03,
            batch_size=32,
            rounds=200,
            q=1,
            lighter={"embedding": 16, "hidden": ("32",), "lr": 0.5, "grid": (0.1, 1), "seeds": 2},
            notes=(_RECALLED,),
        ),
        Recipe(
            name="shakespeare",
            model="lstm",
            embedding=8,
            hidden=("256", "256"),
            lr=0.8,
            batch_size=10,
            rounds=80,
            q=0.001,
            lighter={"hidden": ("64",), "rounds": 10, "most_rows": 5_000, "grid": (0.001, 1), "seeds": 2},
            notes=(_RECALLED,),
        ),
        Recipe(
            name="adult",
            experiments=("afl",),
            algorithm="qfedsgd",
            fair_weighting="uniform",
            lr=0.1,
            rounds=600,
            q=2,
            per_round=0,
            split=None,
            notes=(
                "With every client in a round, the authors' code weighs clients equally. So the paper's "
                "figure for q above 0 stands beside our uniform weights.",
            ),
        ),
        Recipe(
            name="fashion-mnist",
            experiments=("afl",),
            algorithm="qfedsgd",
            lr=0.01,
            rounds=600,
            q=5,
            per_round=0,
            split=None,
            standardize=True,
            notes=(
                "The step and the rounds are ours: the authors suggest 6,000 rounds, at a step that we could "
                "not confirm. Nor could we confirm which q the paper's figure belongs to.",
            ),
        ),
        Recipe(
            name="omniglot",
            experiments=("qmaml",),
            algorithm="qmaml",
            model="cnn",
            hidden=("32", "64", "2048"),
            lr=0.01,
            rounds=10_000,
            q=0.1,
            split=None,
            lighter={"hidden": ("8", "256"), "lr": 0.1, "rounds": 100, "seeds": 2},
        ),
    )
}

_SETTING_WORDS = {
    "embedding": "embedding width",
    "hidden": "layer widths",
    "lr": "step",
    "rounds": "rounds",
    "seeds": "seeds",
    "grid": "the sweep's q",
}


def fitted_to(recipe: Recipe, options: ReproduceOptions) -> Recipe:
    """The recipe as these options run it."""
    changes = {} if options.full else dict(recipe.lighter)
    if options.quick:
        changes["rounds"] = changes.get("rounds", recipe.rounds) // _QUICK_SHARE
        changes.setdefault("grid", _QUICK_GRID)
    changes |= {name: value for name, value in options.given().items() if name in ("seeds", "rounds")}
    if not recipe.is_random:
        changes["seeds"] = 1
    return replace(recipe, **changes)


def departures(recipe: Recipe, *, swept: bool, has_glove: bool) -> dict[str, str]:
    """A phrase for each setting that differs from the paper's. The grid of q counts only if it is `swept`."""
    paper = RECIPES[recipe.name]
    applies = {"grid": swept, "seeds": recipe.is_random, "embedding": not has_glove}
    phrases = {
        name: f"{words} {_shown(getattr(recipe, name))} (paper: {_shown(getattr(paper, name))})"
        for name, words in _SETTING_WORDS.items()
        if applies.get(name, True) and getattr(recipe, name) != getattr(paper, name)
    }
    if recipe.most_rows:
        phrases["most_rows"] = f"at most {recipe.most_rows:,} training rows"
    if recipe.takes_glove and not has_glove:
        phrases["glove"] = "learned word vectors (paper: GloVe's, which --glove takes)"
    return phrases


def _shown(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else f"{value:,}"

"""--fair-over subgroup on a generated small group, and on Adult beside Fairlearn's reductions.

python benchmarks/subgroups.py generated|adult [--seeds N] [--first-seed N] [--data-dir DIR]
    [--by COLUMN ...] [--models NAME ...]

Adult's rows are split 60/20/20 and dealt to eight clients at random, and Fairlearn gets them pooled. Each
side tunes on the validation rows, may give up one point of accuracy there, and refits on both parts.
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from fairlearn.reductions import BoundedGroupLoss, EqualizedOdds, ExponentiatedGradient, ZeroOneLoss
from lightgbm import LGBMClassifier
from measure import header, row
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import evenfed
from evenfed.data.sets.uci import _ADULT, _ADULT_NUMBERS, _cells

USUAL_RULE = [2, -1.5, 1, 0, 0]
OTHER_RULES = {"other columns": [0, 0, 0, 2, -1.8], "opposite signs": [-2, 1.5, -1, 0, 0]}
ROWS, NEW_ROWS, SMALL_SHARE, CLIENTS = 4000, 40_000, 0.1, 8
BOUNDS = 0.95, 0.99  # of the worst group's training error without a constraint
DIFFERENCES = 0.01, 0.04
Said = tuple[np.ndarray, np.ndarray]  # each row's probability, and its chance of being flagged


class Boosted(LGBMClassifier):
    """For Adult's five numbers, and then the codes of its categories."""

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: Any = None) -> Any:
        return super().fit(X, y, sample_weight, categorical_feature=list(range(5, X.shape[1])))


def log_losses(chances: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return -np.log(np.where(truth, chances, 1 - chances).clip(1e-12))


def generated(seeds: range) -> None:
    """A tenth of every client's rows follow another logistic rule. Scores are of new rows."""
    header("small group's rule", "model", "its column", "its loss", "lower in", "others' loss", "accuracy")
    for (name, rule), model, drop in product(
        OTHER_RULES.items(), ("logistic", "trees", "auto"), ("", "group")
    ):
        found = np.empty((len(seeds), 2, 3))
        for place, seed in enumerate(seeds):
            random, count = np.random.default_rng(seed), ROWS + NEW_ROWS
            x, small = random.normal(size=(count, 5)), random.random(count) < SMALL_SHARE
            y = np.where(small, x @ rule, x @ USUAL_RULE) > random.logistic(size=count)
            table = pl.DataFrame(x).with_columns(
                group=np.where(small, "small", "large"), site=random.integers(CLIENTS, size=count), y=y * 1
            )
            options = {
                "client": "site",
                "target": "y",
                "subgroup": "group",
                "drop": drop or (),
                "model": model,
            }
            for side, over in enumerate(("client", "subgroup")):
                run = evenfed.train(table[:ROWS], **options, fair_over=over, seed=seed, threads=1)
                chances, truth, own = run.predict_proba(table[ROWS:])[:, 1], y[ROWS:], small[ROWS:]
                losses, accuracy = log_losses(chances, truth), 100 * np.mean((chances > 0.5) == truth)
                found[place, side] = losses[own].mean(), losses[~own].mean(), accuracy
        means, wins = found.mean(axis=0).T, np.sum(found[:, 1, 0] < found[:, 0, 0])
        own, others = (f"{before:.3f} → {after:.3f}" for before, after in means[:2])
        accuracy = f"{means[2, 0]:.1f} → {means[2, 1]:.1f}"
        row(name, model, "dropped" if drop else "kept", own, f"{wins} of {len(seeds)}", others, accuracy)


def figures(said: Said, truth: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Accuracy, the worst group's loss and accuracy, and the equalised odds difference."""
    (chances, flags), masks = said, [groups == one for one in np.unique(groups)]
    right, losses = 100 * np.where(truth, flags, 1 - flags), log_losses(chances, truth)
    odds = max(np.ptp([flags[own & (truth == label)].mean() for own in masks]) for label in (0, 1))
    worst = max(losses[own].mean() for own in masks), min(right[own].mean() for own in masks)
    return np.array([right.mean(), *worst, 100 * odds])


def said_by(fitted: Any, x: np.ndarray) -> Said:
    """A reduction draws one of its models for each row. Its probability is their mean, which flatters it."""
    mixed = isinstance(fitted, ExponentiatedGradient)
    pairs = (
        [(fitted.predictors_[at], w) for at, w in fitted.weights_.items() if w] if mixed else [(fitted, 1)]
    )
    each = [(one.predict_proba(x)[:, -1], weight) for one, weight in pairs]
    return sum(weight * one for one, weight in each), sum(weight * (one > 0.5) for one, weight in each)


def rivals(
    model: str, x: np.ndarray, y: np.ndarray, groups: np.ndarray, parts: np.ndarray
) -> Iterator[tuple[str, Said]]:
    """What the pooled model and each reduction of it say of the test rows."""
    train, validation, test = (parts == part for part in ("train", "validation", "test"))

    def judged(fitted: Any, rows: np.ndarray = validation) -> np.ndarray:
        return figures(said_by(fitted, x[rows]), y[rows], groups[rows])

    def reduced(constraint: Callable[[], Any], rows: np.ndarray) -> Any:
        reduction = ExponentiatedGradient(clone(plain), constraint())
        return reduction.fit(x[rows], y[rows], sensitive_features=groups[rows])

    if model == "logistic":
        name, tried = (
            "scikit-learn",
            [LogisticRegression(C=c, solver="newton-cholesky") for c in (0.1, 1, 10)],
        )
    else:
        name, tried = (
            "LightGBM",
            [Boosted(learning_rate=0.2, n_estimators=n, n_jobs=1, verbose=-1) for n in (25, 40, 60)],
        )
    plain = min(
        (one.fit(x[train], y[train]) for one in tried),
        key=lambda one: log_losses(said_by(one, x[validation])[0], y[validation]).mean(),
    )
    yield f"{name}, pooled", said_by(clone(plain).fit(x[~test], y[~test]), x[test])
    least, error = judged(plain)[0] - 1, 1 - judged(plain, train)[2] / 100
    bounded = [lambda one=one: BoundedGroupLoss(ZeroOneLoss(), upper_bound=one * error) for one in BOUNDS]
    equalised = [lambda one=one: EqualizedOdds(difference_bound=one) for one in DIFFERENCES]
    for name, constraints, aim in (("BoundedGroupLoss", bounded, 1), ("EqualizedOdds", equalised, 3)):
        scores = {one: judged(reduced(one, train)) for one in constraints}
        best = min(constraints, key=lambda one: (max(least - scores[one][0], 0), scores[one][aim]))
        chances, flags = said_by(reduced(best, ~test), x[test])
        # For parity it trains on changed labels, so its models' outputs are no probabilities.
        yield f"Fairlearn, {name}", (chances if aim == 1 else chances * np.nan, flags)


def adult(seeds: range, columns: list[str], models: list[str], folder: Path) -> None:
    numbers = [name for name in _ADULT_NUMBERS if name != "fnlwgt"]
    table = pl.concat(_cells(folder / "adult" / file, _ADULT) for file in ("adult.data", "adult.test"))
    table = table.drop("fnlwgt").with_columns(
        pl.col(numbers).cast(pl.Float64), income=pl.col("income").str.starts_with(">").cast(pl.Int64)
    )
    y, cells = table["income"].to_numpy(), table.select(numbers).to_numpy()
    categories = table.drop("income", *numbers)
    codes = categories.select(pl.all().rank("dense").fill_null(0))
    levels = {"logistic": categories.to_dummies().to_numpy(), "trees": codes.to_numpy()}
    titles = "accuracy", "worst group's loss", "worst group's accuracy", "equalised odds difference"
    header("groups", "model", "method", *titles)
    for column, model in product(columns, models):
        groups, found = table[column].to_numpy(), defaultdict(list)
        for seed in seeds:
            random = np.random.default_rng(seed)
            parts = random.choice(["train", "validation", "test"], len(y), p=[0.6, 0.2, 0.2])
            dealt, test = (
                table.with_columns(part=parts, site=random.integers(CLIENTS, size=len(y))),
                parts == "test",
            )
            data = evenfed.read(dealt, client="site", target="income", split_column="part", subgroup=column)
            said = {}
            for name, over in (("evenfed", "client"), ("evenfed, `--fair-over subgroup`", "subgroup")):
                run = evenfed.train(
                    data, model=model, fair_over=over, personalize=False, seed=seed, threads=1
                )
                chances = run.predict_proba(dealt.filter(test))[:, 1]
                said[name] = chances, 1.0 * (chances > 0.5)
            known = cells[parts == "train"]
            x = np.hstack([(cells - known.mean(axis=0)) / known.std(axis=0), levels[model]])
            for name, one in (said | dict(rivals(model, x, y, groups, parts))).items():
                found[name].append(figures(one, y[test], groups[test]))
        for name, each in found.items():
            means = zip(np.mean(each, axis=0), (2, 4, 2, 1), strict=True)
            row(column, model, name, *("" if np.isnan(one) else f"{one:.{digits}f}" for one, digits in means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=("generated", "adult"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--by", nargs="+", default=["sex", "race"])
    parser.add_argument("--models", nargs="+", default=["logistic", "trees"])
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    return (
        generated(seeds)
        if arguments.data == "generated"
        else adult(seeds, arguments.by, arguments.models, arguments.data_dir)
    )


if __name__ == "__main__":
    main()

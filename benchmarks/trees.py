"""The default model against LightGBM on everyone's rows together, client by client.

python benchmarks/trees.py [TABLE ...] [--seeds N] [--first-seed N] [--model NAME] [--data-dir DIR]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
from measure import header, row

import evenfed
from evenfed.data.parts import TEST, TRAIN, VALIDATION

TABLES = {
    "WISDM": ("wisdm/wisdm.csv", {"client": "user", "target": "activity"}),
    "churn": ("churn/churn.csv", {"client": "state", "target": "churn"}),
    "hotel": ("hotel/hotel.csv", {"client": "country", "target": "avg_price_per_room"}),
    "flights": ("flights/flights.csv", {"client": "carrier", "target": "late"}),
    "Ames": ("ames/ames.csv", {"client": "Neighborhood", "target": "log_price"}),
    "landmine": ("landmine/landmine.csv", {"client": "field", "target": "mine"}),
    "heart": ("heart/heart.csv", {"client": "hospital", "target": "disease"}),
    "schools": ("schools/Hsb82.csv", {"client": "school", "target": "mAch", "drop": "rownames"}),
    "stroke": ("stroke/ist.csv", {"client": "COUNTRY", "target": "DIED", "drop": "HOSPNUM,ID14,TD"}),
    "Parkinson's": (
        "parkinsons/parkinsons_updrs.data",
        {"client": "subject#", "target": "total_UPDRS", "drop": "motor_UPDRS"},
    ),
}
APART = "Parkinson's"  # its ratio is far from 1, and would rule a geometric mean
FEWEST_ROWS = 40
LIGHTGBM = {"learning_rate": 0.05, "colsample_bytree": 0.7, "verbose": -1}


def split(data: evenfed.Federation, seed: int) -> evenfed.Federation:
    """The clients with enough rows, each split 60/20/20 at random."""
    data = data.subset(np.array(data.clients)[np.bincount(data.owners) >= FEWEST_ROWS])
    random, parts = np.random.default_rng(seed), np.empty(len(data.owners), np.int8)
    for client in range(len(data.clients)):
        rows = random.permutation(np.flatnonzero(data.owners == client))
        parts[rows] = np.digitize(np.arange(len(rows)) / len(rows), [0.6, 0.8])
    return replace(data, parts=parts)


def errors(data: evenfed.Federation, said: np.ndarray) -> np.ndarray:
    """The Brier score or squared error on test rows, of the mean client and of the worst tenth."""
    test = data.parts == TEST
    truth = np.eye(len(data.classes))[data.target[test]] if data.classes else data.target[test, None]
    squares = ((said.reshape(truth.shape) - truth) ** 2).sum(axis=1)
    each = np.bincount(data.owners[test], squares) / np.bincount(data.owners[test])
    figures = evenfed.metrics.summarize(each, metric="loss")
    return np.array([figures["mean"], figures["worst10"]])


def pooled(data: evenfed.Federation, seed: int) -> np.ndarray:
    """LightGBM's predictions for the test rows, with the client as a category."""
    codes = np.where(data.features.codes < 0, np.nan, data.features.codes)
    x = np.column_stack([data.features.values, codes, data.owners])
    categories = list(range(data.features.values.shape[1], x.shape[1]))
    classes = len(data.classes or ())
    goal = {0: {"objective": "l2"}, 2: {"objective": "binary"}}
    settings = (
        LIGHTGBM | goal.get(classes, {"objective": "multiclass", "num_class": classes}) | {"seed": seed}
    )

    def rows(which: np.ndarray) -> lightgbm.Dataset:
        return lightgbm.Dataset(x[which], data.target[which], categorical_feature=categories)

    stop = [lightgbm.early_stopping(30, verbose=False)]
    first = lightgbm.train(
        settings, rows(data.parts == TRAIN), 1000, [rows(data.parts == VALIDATION)], callbacks=stop
    )
    said = lightgbm.train(settings, rows(data.parts != TEST), first.best_iteration).predict(
        x[data.parts == TEST]
    )
    return np.column_stack([1 - said, said]) if classes == 2 else said


def predictions(run: evenfed.Run, data: evenfed.Federation) -> np.ndarray:
    outputs = run._outputs(data.features, data.owners)[data.parts == TEST]
    return evenfed.tasks.losses.softmax(outputs) if data.classes else run._task.decode(outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--model")
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    header("data", "mean client", "worst tenth", "linear / blend / trees", "q > 0", "personal", "most rounds")
    ratios = {}
    for name in arguments.tables:
        path, columns = TABLES[name]
        whole = evenfed.read(arguments.data_dir / path, **columns)
        ours, theirs, runs = [], [], []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            data = split(whole, seed)
            run = evenfed.train(data, seed=seed, model=arguments.model)
            ours.append(errors(data, predictions(run, data)))
            theirs.append(errors(data, pooled(data, seed)))
            runs.append(run.summary)
        ratios[name] = np.mean(ours, axis=0) / np.mean(theirs, axis=0)
        blends, trees = (sum(one["model"] == model for one in runs) for model in ("blend", "trees"))
        row(
            name,
            *(f"{ratio:.3f}" for ratio in ratios[name]),
            f"{len(runs) - blends - trees} / {blends} / {trees}",
            *(sum(bool(one[key]) for one in runs) for key in ("q", "personalized")),
            max(one["rounds"] for one in runs),
        )
    if others := [ratio for name, ratio in ratios.items() if name != APART]:
        means = np.exp(np.log(others).mean(axis=0))
        row(f"geometric mean, without {APART}", *(f"{mean:.3f}" for mean in means), *[""] * 4)


if __name__ == "__main__":
    main()

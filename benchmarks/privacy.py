"""What differential privacy costs: python benchmarks/privacy.py rows | clients | intervals [--data DIR]

Models are scored outside their runs, on the true test rows. The defaults were set on seeds below 100.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from measure import header, row
from sklearn.metrics import roc_auc_score

import evenfed
from evenfed.data.parts import TEST
from evenfed.data.public.draft import draft
from evenfed.data.public.split import parts_by_client
from evenfed.data.sets.synthetic import synthetic
from evenfed.data.split import assign_parts
from evenfed.metrics import summarize
from evenfed.options import DataOptions

PLAIN = {"q": 0, "weighting": "size", "personalize": False}
TABLES = {
    "stroke": ("stroke/ist.csv", "COUNTRY", "DIED", "HOSPNUM,ID14,TD", "AUC"),
    "heart": ("heart/heart.csv", "hospital", "disease", "", "accuracy"),
    "churn": ("churn/churn.csv", "state", "churn", "", "AUC"),
    "WISDM": ("wisdm/wisdm.csv", "user", "activity", "", "accuracy"),
    "schools": ("schools/Hsb82.csv", "school", "mAch", "rownames", "RMSE"),
    "hotel": ("hotel/hotel.csv", "country", "avg_price_per_room", "", "RMSE"),
}


def rows(arguments: argparse.Namespace, scratch: Path) -> None:
    ways = {"own noise": {}, "--secure": {"secure": True}}
    header("table", "pooled", "no privacy", *(f"ε = {e:g}, {way}" for e in arguments.epsilon for way in ways))
    for name in arguments.only or TABLES:
        file, client, target, drop, metric = TABLES[name]
        roles = {"client": client, "target": target, "drop": drop}
        frame, schema = pl.read_csv(arguments.data / file, infer_schema=False), scratch / "schema.toml"
        frame = frame.drop_nulls(client)
        schema.write_text(draft(frame, DataOptions(**roles)))
        runs = [PLAIN | {"model": "linear" if metric == "RMSE" else "logistic"}]
        runs += [{"epsilon": e, "schema": schema, **way} for e in arguments.epsilon for way in ways.values()]
        scores, usual = [], evenfed.read(frame, **roles)
        for seed in range(arguments.seed, arguments.seed + arguments.runs):
            is_test = assign_parts(usual, seed) == TEST
            split = frame.with_columns(part=np.where(is_test, "test", "train"))
            fits = (evenfed.train(split, split_column="part", seed=seed, **roles, **one) for one in runs)
            scores.append([_pooled(run, frame.filter(is_test), target, metric) for run in fits])
        means, errors = np.mean(scores, axis=0), np.std(scores, axis=0, ddof=1) / np.sqrt(len(scores))
        row(
            name,
            metric,
            *(
                f"{mean:.{2 if mean < 10 else 1}f} ± {error:.2g}"
                for mean, error in zip(means, errors, strict=True)
            ),
        )


def _pooled(run: Any, test: pl.DataFrame, target: str, metric: str) -> float:
    if metric == "RMSE":
        return float(np.sqrt(np.mean((run.predict(test) - test[target].cast(float).to_numpy()) ** 2)))
    if metric == "AUC":
        return 100 * roc_auc_score(test[target] == str(run.classes[1]), run.predict_proba(test)[:, 1])
    return 100 * float(np.mean(run.predict(test).astype(str) == test[target].to_numpy()))


def clients(arguments: argparse.Namespace, scratch: Path) -> None:
    schema = scratch / "schema.toml"
    schema.write_text(f"[columns.x]\nmin = -8\nmax = 8\n[columns.y]\nvalues = {list(range(10))}\n")
    header("set", "ε", *(f"q = {q:g}: {key}" for q in arguments.q for key in ("mean", "worst tenth")))
    for variant in arguments.only or ("synthetic", "synthetic-hybrid", "synthetic-iid"):
        seeds = range(arguments.seed, arguments.seed + arguments.runs)
        found = np.array([_on_clients(variant, seed, schema, arguments) for seed in seeds])
        for place, epsilon in enumerate([*arguments.epsilon, "none"]):
            means, errors = (
                found[:, place].mean(axis=0),
                found[:, place].std(axis=0, ddof=1) / len(seeds) ** 0.5,
            )
            row(
                variant,
                str(epsilon),
                *(f"{one:.1f} ± {error:.1f}" for one, error in zip(means, errors, strict=True)),
            )


def _on_clients(variant: str, seed: int, schema: Path, arguments: argparse.Namespace) -> list[list[float]]:
    """For each ε and then for none: each q's mean and worst tenth."""
    data = synthetic(seed, variant, count=arguments.clients)
    is_test = parts_by_client(data, seed) == TEST
    owners, found = data.owners[is_test], []
    private = [{"epsilon": e, "schema": schema, "privacy_unit": "client"} for e in arguments.epsilon]
    for options in (*private, PLAIN | {"weighting": "uniform", "model": "logistic"}):
        found.append([])
        for q in arguments.q:
            run = evenfed.train(data, seed=seed, **options | {"q": q})
            right = run.predict(data.features.values[is_test]) == data.target[is_test]
            figures = summarize(100 * np.bincount(owners, right) / np.bincount(owners))
            found[-1] += [figures["mean"], figures["worst10"]]
    return found


def intervals(arguments: argparse.Namespace, scratch: Path) -> None:
    """Against each client's score on 20,000 fresh rows."""
    header(
        "metric", "clients scored", "a client's interval", "mean", "worst tenth", "all rows", "falsely behind"
    )
    for metric in arguments.only or ("accuracy", "balanced-accuracy", "auc", "rmse", "mae"):
        seeds = range(arguments.seed, arguments.seed + arguments.runs)
        found = np.array([_covered(metric, seed, arguments.epsilon[0], scratch) for seed in seeds], float)
        row(metric, *(f"{100 * share:.1f}%" for share in np.nanmean(found, axis=0)))


def _covered(metric: str, seed: int, epsilon: float, scratch: Path) -> list[float]:
    random, has_classes = np.random.default_rng(seed), metric not in ("rmse", "mae")
    sizes = random.lognormal(6, 1, 20).astype(int) + 5
    blurs = np.where(np.arange(20) < 3, 2.5, 1.0)  # the first three are hard to serve

    def sample(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        owners = np.repeat(np.arange(20), counts)
        X = random.normal(size=(len(owners), 4))
        y = X @ [1, -1, 0.5, 0] + blurs[owners] * random.normal(size=len(X)) - 0.7
        return X, (y > 0).astype(int) if has_classes else y, owners

    schema, target = scratch / "schema.toml", "values = [0, 1]" if has_classes else "min = -12\nmax = 12"
    schema.write_text(f"[columns.x]\nmin = -5\nmax = 5\n[columns.y]\n{target}\n")
    X, y, owners = sample(sizes)
    data = evenfed.Federation.from_arrays(X, y, [f"{owner:02}" for owner in owners])
    run = evenfed.train(data, epsilon=epsilon, schema=schema, metric=metric, seed=seed)

    def true_score(X: np.ndarray, y: np.ndarray) -> float:
        if metric == "auc":
            return 100 * roc_auc_score(y, run.predict_proba(X)[:, 1])
        errors = np.abs(run.predict(X) - y)
        if metric == "balanced-accuracy":
            return 100 - 50 * (errors[y == 0].mean() + errors[y == 1].mean())
        return {"accuracy": 100 - 100 * errors.mean(), "mae": errors.mean()}.get(
            metric, (errors**2).mean() ** 0.5
        )

    X, y, owners = sample(np.full(20, 20_000))
    summary = run.summary
    truths = {
        one["client"]: true_score(X[owners == place], y[owners == place])
        for place, one in enumerate(summary["clients"])
        if one["score"] is not None
    }
    if not truths:
        return [0, *[np.nan] * 5]
    true = summarize(truths, metric=metric, pooled=true_score(*sample(5 * sizes)[:2]))
    own = [
        one["low"] <= truths[one["client"]] <= one["high"]
        for one in summary["clients"]
        if one["client"] in truths
    ]
    limits = summary["uncertainty"]["test"]
    overall = [limits[key][0] <= true[key] <= limits[key][1] for key in ("mean", "worst10", "pooled")]
    return [
        len(truths) / 20,
        np.mean(own),
        *overall,
        any(name > "02" for name in summary["uncertainty"]["behind"]),
    ]


def main() -> None:
    parts = {
        "rows": (rows, [1.0], 5),
        "clients": (clients, [1.0, 3.0, 10.0], 3),
        "intervals": (intervals, [1.0], 200),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--epsilon", type=float, nargs="*")
    parser.add_argument("--q", type=float, nargs="*", default=[0, 1, 3])
    parser.add_argument("--clients", type=int, default=10_000)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    run, epsilons, runs = parts[arguments.part]
    arguments.epsilon, arguments.runs = arguments.epsilon or epsilons, arguments.runs or runs
    with TemporaryDirectory() as scratch:
        run(arguments, Path(scratch))


if __name__ == "__main__":
    main()

"""What five folds gain and cost, and how often their intervals hold the truth.

python benchmarks/folds.py heart
python benchmarks/folds.py coverage
"""

import argparse
from time import perf_counter

import numpy as np
from measure import ROOT, command, header, row
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import evenfed

HEART = ROOT.parent / "shared/data/heart/heart.csv"
SIZES = (25, 40, 60, 100, 150, 250)
FRESH_ROWS = 20_000


def heart(seeds: range) -> None:
    rows = evenfed.read(HEART, client="hospital", target="disease")
    flags = ["train", HEART, "--client", "hospital", "--target", "disease"]
    evenfed.train(rows, folds=5)
    widths, seconds, commands = ({None: [], 5: []} for _ in range(3))
    for seed in seeds:
        for folds in widths:
            started = perf_counter()
            clients = evenfed.train(rows, folds=folds, seed=seed).summary["clients"]
            seconds[folds].append(perf_counter() - started)
            widths[folds].append([one["high"] - one["low"] for one in clients])
            commands[folds].append(command(*flags, "--seed", seed, *["--folds", folds] * bool(folds)).seconds)
    header("five folds against one split", "over all seeds", "least", "most")
    ratios = {
        "times as narrow, clients' intervals": (widths[None], widths[5]),
        "times as long, the command": (commands[5], commands[None]),
        "times as long, `evenfed.train`": (seconds[5], seconds[None]),
    }
    for name, pair in ratios.items():
        above, below = (np.reshape(one, (len(seeds), -1)).sum(axis=1) for one in pair)
        row(
            name,
            *(f"{one:.2f}" for one in (above.sum() / below.sum(), min(above / below), max(above / below))),
        )


def draw(rules: np.ndarray, clients: np.ndarray, metric: str, random: np.random.Generator) -> tuple:
    X = random.normal(size=(len(clients), rules.shape[1] - 1))
    signal = (X * rules[clients, 1:]).sum(axis=1) + rules[clients, 0]
    return X, signal + random.normal(size=len(X)) if metric == "rmse" else random.binomial(1, expit(signal))


def true_score(run: evenfed.Run, X: np.ndarray, y: np.ndarray, client: int, metric: str) -> float:
    if metric == "auc":
        return 100 * roc_auc_score(y, run.predict_proba(X, client)[:, 1])
    said = run.predict(X, client)
    return np.sqrt(np.mean((said - y) ** 2)) if metric == "rmse" else 100 * np.mean(said == y)


def coverage(seeds: range, model: str | None) -> None:
    """The truth is the saved model's score on fresh rows of each client."""
    header("metric", "a client", "mean client", "worst client")
    for metric in ("accuracy", "auc", "rmse"):
        held: list[list[bool]] = [[], [], []]
        for seed in seeds:
            random, clients = np.random.default_rng(seed), np.repeat(np.arange(len(SIZES)), SIZES)
            rules = random.normal(0, 0.7, 7) + random.normal(0, 0.3, (len(SIZES), 7))
            rows = evenfed.Federation.from_arrays(*draw(rules, clients, metric, random), clients)
            linear = "linear" if metric == "rmse" else "logistic"
            run = evenfed.train(rows, folds=5, metric=metric, seed=seed, model=model or linear, threads=1)
            truths = []
            for client, found in enumerate(run.summary["clients"]):
                if found["score"] is not None:
                    fresh = draw(rules, np.full(FRESH_ROWS, client), metric, random)
                    truths.append(true_score(run, *fresh, client, metric))
                    held[0].append(found["low"] <= truths[-1] <= found["high"])
            overall = {"mean": np.mean(truths), "worst10": max(truths) if metric == "rmse" else min(truths)}
            for marks, (key, truth) in zip(held[1:], overall.items(), strict=True):
                low, high = run.summary["uncertainty"]["test"][key]
                marks.append(low <= truth <= high)
        row(metric, *(f"{np.mean(marks):.1%}" for marks in held))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("heart", "coverage"))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--model", help="for coverage; by default the linear one")
    given = parser.parse_args()
    seeds = range(given.seed, given.seed + (given.runs or (10 if given.what == "heart" else 200)))
    heart(seeds) if given.what == "heart" else coverage(seeds, given.model)

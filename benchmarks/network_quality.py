"""Whether the built-in networks learn, and auto against FedAvg at its best step.

femnist: the default CNN, with the same --rounds for every model. FedAvg trains on all rows of the training
folder, and its step is picked by the test rows, which favours it. At that step it also gets auto's
penalty. About 20 minutes on one core.
shakespeare: the default LSTM under auto.
"10+ rows" is the mean / worst tenth again, without clients that have fewer test rows than that.

python benchmarks/network_quality.py [femnist shakespeare] [--rounds N] [--seeds N] [--data-dir DIR]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import evenfed
from evenfed.data.prepare import prepare

STEPS = (0.02, 0.05, 0.1, 0.2, 0.4)
HEADER = (
    f"{'':24}{'mean':>7}{'worst10':>9}{'loss':>7}{'rounds':>8}{'updates':>9}{'10+ rows':>14}"
    "  each seed's mean / worst10"
)


def most_frequent_class(data: evenfed.Federation) -> float:
    """The mean client's test accuracy when the answer is always the commonest training label."""
    rows = prepare(data, 0, form="raw")
    commonest = np.bincount(rows.target[rows.index("train")]).argmax()
    return 100 * np.mean([np.mean(rows.target[a:b] == commonest) for a, b in rows.spans("test") if b > a])


def summary(data: evenfed.Federation, **options: Any) -> dict[str, Any]:
    try:
        return evenfed.train(data, **options).summary
    except evenfed.TrainingError as error:  # a step that runs away is scored by its last good model
        return error.run.summary


def show(label: str, runs: list[dict[str, Any]], key: str = "test") -> None:
    scores = np.array([[run[key]["mean"], run[key]["worst10"]] for run in runs])
    rounds, updates = np.mean([[run["rounds"], run["client_updates"]] for run in runs], axis=0)
    seeds = "  ".join(f"{mean:.1f} / {worst:.1f}" for mean, worst in scores)
    mean, worst = scores.mean(axis=0)
    own = "score" if key == "test" else key
    steady = [
        evenfed.metrics.summarize([one[own] for one in run["clients"] if one["test"] >= 10]) for run in runs
    ]
    larger = " / ".join(f"{np.mean([found[name] for found in steady]):.1f}" for name in ("mean", "worst10"))
    loss = f"{np.mean([run['test_loss']['mean'] for run in runs]):.2f}" if key == "test" else ""
    figures = f"{mean:7.1f}{worst:9.1f}{loss:>7}{rounds:8.0f}{updates:9.0f}{larger:>14}"
    print(f"{label:24}{figures}  {seeds}", flush=True)


def compare(data: evenfed.Federation, seeds: range, steps: tuple[float, ...], **options: Any) -> None:
    print(f"\n{data}: the most frequent class scores {most_frequent_class(data):.1f}\n{HEADER}")
    autos = [summary(data, seed=seed, **options) for seed in seeds]
    show("auto", autos)
    show("  its baseline", autos, "baseline")
    if all(run["alone"] for run in autos):
        show("  each client alone", autos, "alone")
    for run in autos:
        print(f"  step {run['lr']:g}. {' '.join(run['reasons'])}")

    def fedavg(label: str, step: float, penalties: list[float]) -> float:
        given = {"algorithm": "fedavg", "lr": step, "eval_every": 0, **options}
        runs = [summary(data, seed=seed, l2=l2, **given) for seed, l2 in zip(seeds, penalties, strict=True)]
        show(label, runs)
        return np.mean([run["test"]["mean"] for run in runs])

    means = {step: fedavg(f"FedAvg, step {step:g}", step, [0.0] * len(seeds)) for step in steps}
    if means and any(penalties := [run["l2"] for run in autos]):
        fedavg("  best, auto's penalty", max(means, key=means.get), penalties)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["femnist", "shakespeare"])
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3, help="for femnist")
    parser.add_argument("--first-seed", type=int, default=0, help="for femnist")
    parser.add_argument(
        "--steps", type=float, nargs="*", default=STEPS, help="of FedAvg; none runs only auto"
    )
    parser.add_argument("--speakers", type=int, default=31, help="for shakespeare: those who say least")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data-dir", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    common = {"rounds": arguments.rounds, "threads": arguments.threads, "device": arguments.device}
    if "femnist" in arguments.names:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        compare(
            evenfed.read(arguments.data_dir / "femnist"), seeds, tuple(arguments.steps), model="cnn", **common
        )
    if "shakespeare" in arguments.names:
        data = evenfed.read("shakespeare", data_dir=arguments.data_dir)
        quietest = np.array(data.clients)[np.argsort(np.bincount(data.owners))[: arguments.speakers]]
        compare(data.subset(quietest), range(1), (), model="lstm", **common)


if __name__ == "__main__":
    main()

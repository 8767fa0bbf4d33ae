"""Rounds a second on the paper's workload, as a ratio to a plain NumPy loop in the same run.

Synthetic, q-FedAvg with q = 1, 10 clients a round by size, batch 10, one epoch, no evaluation. evenfed is
timed through its command, by the summary's "seconds", which has loading the kernels and final scoring in it.

python benchmarks/rounds.py [--rounds N] [--repeats N] [--peer FOLDER]

With --peer, pfl does the same work. It is installed into an environment in that folder.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from measure import command, header, row

import evenfed
from evenfed.data.prepare import prepare

LR, BATCH, PER_ROUND, Q = 0.1, 10, 10, 1.0
SLOW_ROUNDS = 500
Shard = tuple[np.ndarray, np.ndarray]


def workload(part: str = "train") -> list[Shard]:
    rows = prepare(evenfed.read("synthetic", split="80/10/10"), 0, standardize=False)
    return [(rows.inputs.values[first:stop], rows.target[first:stop]) for first, stop in rows.spans(part)]


def probabilities(x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    scores = x @ weights + bias
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def numpy_loop(clients: list[Shard], rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """q-FedAvg as one would first write it: float32, and a Python loop over clients and batches."""
    random = np.random.default_rng(0)
    sizes = np.array([len(y) for _, y in clients])
    weights, bias = np.zeros((60, 10), np.float32), np.zeros(10, np.float32)
    for _ in range(rounds):
        weight_step, bias_step, curvature = np.zeros_like(weights), np.zeros_like(bias), 0.0
        for client in random.choice(len(clients), PER_ROUND, replace=False, p=sizes / sizes.sum()):
            x, y = clients[client]
            loss = (
                float(-np.log(probabilities(x, weights, bias)[np.arange(len(y)), y] + 1e-30).mean()) + 1e-10
            )
            local_weights, local_bias, order = weights.copy(), bias.copy(), random.permutation(len(y))
            for start in range(0, len(y), BATCH):
                batch = order[start : start + BATCH]
                rows = x[batch]
                gradients = probabilities(rows, local_weights, local_bias)
                gradients[np.arange(len(batch)), y[batch]] -= 1
                local_weights -= LR / len(batch) * (rows.T @ gradients)
                local_bias -= LR / len(batch) * gradients.sum(axis=0)
            weight_gradient, bias_gradient = (weights - local_weights) / LR, (bias - local_bias) / LR
            weight_step += loss**Q * weight_gradient
            bias_step += loss**Q * bias_gradient
            curvature += (
                Q * loss ** (Q - 1) * float((weight_gradient**2).sum() + (bias_gradient**2).sum())
                + loss**Q / LR
            )
        weights -= weight_step / curvature
        bias -= bias_step / curvature
    return weights, bias


def ours(rounds: int, environment: dict[str, str] | None = None) -> dict:
    """The summary of the workload, run by `evenfed train`."""
    flags = (
        f"--split 80/10/10 --no-standardize --algorithm qfedavg --q {Q} --lr {LR} --batch-size {BATCH} "
        f"--clients-per-round {PER_ROUND} --rounds {rounds} --eval-every 0 --no-report --json"
    )
    return command("train", "synthetic", *flags.split(), environment=environment).summary


def peer(environment: Path, clients: list[Shard]) -> dict:
    """pfl's seconds and model, from an environment of its own."""
    python = environment / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "torch==2.13.0", "pfl==0.6.0"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        x, y = map(np.concatenate, zip(*clients, strict=True))
        settings = {"lr": LR, "q": Q, "batch": BATCH, "per_round": PER_ROUND}
        np.savez(f"{folder}/rows.npz", x=x, y=y, sizes=[len(y) for _, y in clients], **settings)
        words = [python, Path(__file__).with_name("peer_pfl.py"), f"{folder}/rows.npz", str(SLOW_ROUNDS)]
        return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def accuracy(weights: np.ndarray, bias: np.ndarray) -> float:
    x, y = map(np.concatenate, zip(*workload("test"), strict=True))
    return 100 * np.mean((x @ weights + bias).argmax(axis=1) == y)


def heavy_rounds(repeats: int) -> None:
    """Two threads against one, on 100 clients of 1,000 training rows who all take part."""
    random = np.random.default_rng(0)
    x = random.normal(size=(100_000, 60)).astype(np.float32)
    y = (x @ random.normal(size=(60, 10))).argmax(axis=1)
    data = evenfed.Federation.from_arrays(x, y, np.arange(len(x)) // 1000, split=["train"] * len(x))
    options = {"algorithm": "qfedavg", "lr": LR, "clients_per_round": 0, "rounds": 200, "eval_every": 0}
    runs = [
        [evenfed.train(data, threads=threads, **options) for threads in (1, 2)] for _ in range(repeats + 1)
    ]
    one, two = np.median([[run.summary["seconds"] for run in pair] for pair in runs[1:]], axis=0)
    same = np.array_equal(*(run.model["weight"] for run in runs[-1]))
    print(f"\nHeavy rounds: two threads are {one / two:.2f} times as fast as one. The same bits: {same}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer", type=Path)
    arguments = parser.parse_args()
    clients, speeds = workload(), []
    short = ours(SLOW_ROUNDS)  # also fills the cache of compiled code
    for _ in range(arguments.repeats):
        started = perf_counter()
        model = numpy_loop(clients, SLOW_ROUNDS)
        plain = SLOW_ROUNDS / (perf_counter() - started)
        speeds.append((plain, arguments.rounds / ours(arguments.rounds)["seconds"]))
    plain, fast = np.median(speeds, axis=0)
    found = {
        "`evenfed train`": (fast, short["test"]["pooled"]),
        "plain NumPy loop": (plain, accuracy(*model)),
    }
    if arguments.peer:
        theirs = peer(arguments.peer, clients)
        found["pfl"] = (SLOW_ROUNDS / theirs["seconds"], accuracy(theirs["weights"], theirs["bias"]))
    header("", "rounds a second", "times the NumPy loop", f"accuracy after {SLOW_ROUNDS} rounds")
    for name, (speed, reached) in found.items():
        row(name, f"{speed:,.0f}", f"{speed / plain:.3g}", f"{reached:.1f}")
    heavy_rounds(arguments.repeats)


if __name__ == "__main__":
    main()

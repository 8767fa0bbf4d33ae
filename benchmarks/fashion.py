"""The Fashion-MNIST setting of the FedLF paper's Table 1 (Pan et al., AAAI 2024).

100 clients have 2 label-sorted shards each, with test rows cut alike, and 10 of them train an MLP of
784-200-200-10 in a round. auto is told nothing more. A named method gets the paper's batches of 50 and
decay of 0.999, and is run at each of --steps. The angle, in radians, is between the clients' accuracies and
the all-ones vector.

python benchmarks/fashion.py [--algorithm NAME] [--rounds N] [--steps 0.01 0.05 0.1] [--seeds 0 1 2]
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from network_quality import summary
from torch import nn

import evenfed
from evenfed.data.sets.fashion import FILES, read_idx

CLIENTS, SHARDS = 100, 2
HELD_OUT = 10_000


def federation(folder: Path, seed: int, develop: bool = False) -> evenfed.Federation:
    """Pixels from 0 to 1. To `develop`, a sixth of each class's training images stand in for test rows."""
    random = np.random.default_rng(seed)
    parts = {
        part: (read_idx(folder / images, (28, 28)), read_idx(folder / labels, ()))
        for part, (images, labels) in FILES.items()
    }
    if develop:
        images, labels = parts["train"]
        held = np.isin(np.arange(len(labels)), np.argsort(labels, kind="stable")[:: len(labels) // HELD_OUT])
        parts = {"train": (images[~held], labels[~held]), "test": (images[held], labels[held])}
    owners = random.permutation(CLIENTS * SHARDS) // SHARDS
    clients = []
    for _, labels in parts.values():
        rank = np.lexsort((random.random(len(labels)), labels)).argsort()
        clients.append(owners[rank * len(owners) // len(labels)])
    images, labels = (np.concatenate(both) for both in zip(*parts.values(), strict=True))
    split = np.repeat(list(parts), [len(one) for one in clients])
    pixels = images.reshape(len(images), -1) / np.float32(255)
    return evenfed.Federation.from_arrays(pixels, labels, np.concatenate(clients), split=split)


def model(built_in: bool, seed: int) -> dict[str, Any]:
    if built_in:
        return {"model": "mlp", "hidden": "200,200"}
    torch.manual_seed(seed)
    layers = nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    return {"model": nn.Sequential(*layers)}


def measure(arguments: argparse.Namespace, seed: int, step: float | None) -> list[float]:
    data = federation(arguments.data_dir, seed, arguments.develop)
    options = model(arguments.built_in, seed)
    options |= {name: getattr(arguments, name) for name in ("algorithm", "rounds", "threads", "device")}
    if step is None:
        options |= {"personalize": False}
    else:
        options |= {"lr": step, "batch_size": 50, "lr_decay": 0.999, "eval_every": 0}
    start = time.process_time()
    run = summary(data, seed=seed, clients_per_round=arguments.clients_per_round or None, **options)
    seconds = time.process_time() - start
    for line in (*run["reasons"], *run["warnings"]):
        print(f"  {line}")
    scores = np.array([client["score"] for client in run["clients"]])
    angle = np.arccos(scores.mean() / np.sqrt(np.mean(scores**2)))
    return [run["test"]["mean"], angle, run["test"]["worst10"], run["client_updates"], seconds]


def show(label: str, figures: Any) -> None:
    print("{:34}{:7.2f}{:8.4f}{:9.1f}{:9.0f}{:13.0f}".format(label, *figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithm", default="auto")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--steps", type=float, nargs="+", default=(0.01, 0.05, 0.1), help="not for auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=(0, 1, 2))
    parser.add_argument("--clients-per-round", type=int, default=10, help="0 leaves it to the default")
    parser.add_argument("--built-in", action="store_true", help="--model mlp in place of an nn.Sequential")
    parser.add_argument("--develop", action="store_true", help="score on held-out training images")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data-dir", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    arguments = parser.parse_args()
    print(f"{'':34}{'mean':>7}{'angle':>8}{'worst10':>9}{'updates':>9}{'CPU seconds':>13}")
    for step in [None] if arguments.algorithm == "auto" else arguments.steps:
        label, runs = arguments.algorithm + ("" if step is None else f", step {step:g}"), []
        for seed in arguments.seeds:
            runs.append(measure(arguments, seed, step))
            show(f"{label}, seed {seed}", runs[-1])
        if len(runs) > 1:
            show(f"{label}, mean", np.mean(runs, axis=0))


if __name__ == "__main__":
    main()

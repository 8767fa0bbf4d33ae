"""The time that trees take: against LightGBM, by the number of rows, and as the default of a whole command.

python benchmarks/tree_speed.py [lightgbm] [commands] [--repeats N] [--data-dir DIR]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import lightgbm
import numpy as np
from measure import command, header, row
from trees import TABLES

import evenfed

ROWS, COLUMNS, CLIENTS, TREES = 1_000_000, 20, 100, 100
FIXED = {"q": 0, "weighting": "size", "personalize": False}


def in_turns(jobs: list[Callable[[], Any]], repeats: int) -> list[float]:
    """Each job's median seconds. They take turns, since the machine's pace drifts."""

    def seconds(job: Callable[[], Any]) -> float:
        started = perf_counter()
        job()
        return perf_counter() - started

    return list(map(median, zip(*([seconds(job) for job in jobs] for _ in range(repeats)), strict=True)))


def against_lightgbm(repeats: int) -> None:
    """Both start from arrays and learn from every row. LightGBM has 255 bins and 70% of the columns too."""
    random = np.random.default_rng(0)
    x, owners = random.standard_normal((ROWS, COLUMNS), np.float32), random.integers(CLIENTS, size=ROWS)
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3:10].sum(axis=1) / 2 + np.abs(x[:, 10]) - 0.8
    y = signal > random.logistic(size=ROWS)

    def ours(rows: int, depth: int, threads: int, **options: Any) -> None:
        data = evenfed.Federation.from_arrays(x[:rows], y[:rows], owners[:rows], split="75/25/0")
        evenfed.train(
            data, model="trees", set={"trees": TREES, "depth": depth, "bins": 255}, threads=threads, **options
        )

    def theirs(depth: int, threads: int) -> None:
        settings = {"objective": "binary", "colsample_bytree": 0.7, "verbose": -1, "num_threads": threads}
        lightgbm.train(settings | {"max_depth": depth, "num_leaves": 2**depth}, lightgbm.Dataset(x, y), TREES)

    ours(10_000, 3, 1)  # loads the kernels
    header(f"{TREES} trees", "threads", "evenfed, s", "LightGBM, s", "ratio", "over a tenth of the rows")
    for depth, threads, options in ((6, 1, FIXED), (6, 2, FIXED), (8, 2, FIXED), (6, 2, {})):
        jobs = [partial(ours, rows, depth, threads, **options) for rows in (ROWS, ROWS // 10)]
        whole, tenth, reference = in_turns([*jobs, partial(theirs, depth, threads)], repeats)
        name = f"depth {depth}" + ("" if options else ", choosing q and personal models")
        row(
            name,
            threads,
            f"{whole:.1f}",
            f"{reference:.1f}",
            f"{whole / reference:.2f}",
            f"{whole / tenth:.1f}",
        )


def commands(repeats: int, data_dir: Path) -> None:
    header("`evenfed train`", "default, s", "linear, s", "ratio")
    for name, (path, columns) in TABLES.items():
        words = [
            "train",
            (data_dir / path).resolve(),
            *(f"--{key}={value}" for key, value in columns.items()),
        ]
        task = command(*words, "--json").summary["data"]["task"]  # also fills the cache of compiled code
        linear = ["--model", "linear" if task == "regression" else "logistic"]
        default, reference = in_turns([partial(command, *words), partial(command, *words, *linear)], repeats)
        row(name, f"{default:.1f}", f"{reference:.1f}", f"{default / reference:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["lightgbm", "commands"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    if "lightgbm" in arguments.parts:
        against_lightgbm(arguments.repeats)
    if "commands" in arguments.parts:
        commands(arguments.repeats, arguments.data_dir)


if __name__ == "__main__":
    main()

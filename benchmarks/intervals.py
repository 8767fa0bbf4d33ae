"""How often the 95% intervals hold the true values, in simulated federations.

Run as `python benchmarks/intervals.py`. It prints Markdown tables, and exits with 1 if a target is missed.
"""

import argparse
import sys
from itertools import product
from pathlib import Path
from statistics import mean

from measure import header, row

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.metrics.shuffles import METRICS
from tests.metrics.simulation import INTERVALS, simulate

SHAPES = ("alike", "spread", "few behind", "near perfect")
CLIENTS = (4, 40)
ROWS = (5, 20, (5, 500))
FALSE_ALARMS = ("called noise", "named behind", "named harmed")

Shares = dict[str, float]


def print_table(title: str, keys: tuple[str, ...], found: dict[str, list[Shares]]) -> None:
    """Each share's mean over the settings, and in brackets its least favourable one."""
    print(f"\n{title}")
    header("metric", *keys)
    for metric, settings in found.items():
        columns = {key: [100 * shares[key] for shares in settings] for key in keys}
        cells = (
            f"{mean(values):.0f} ({(max if key.startswith('named') else min)(values):.0f})"
            for key, values in columns.items()
        )
        row(metric, *cells)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="for each setting")
    parser.add_argument("--metrics", nargs="+", default=list(METRICS), choices=list(METRICS))
    arguments = parser.parse_args()
    every: dict[str, list[Shares]] = {metric: [] for metric in arguments.metrics}
    alike: dict[str, list[Shares]] = {metric: [] for metric in arguments.metrics}
    misses = []
    for metric, shape, clients, rows in product(arguments.metrics, SHAPES, CLIENTS, ROWS):
        held, _ = simulate(metric, shape, clients, rows, arguments.runs)
        every[metric].append(held)
        missed = [key for key in INTERVALS if held[key] < 0.9]
        if shape == "alike":
            alike[metric].append(held)
            missed += ["named harmed"] * (held["named harmed"] > 0.1)
        misses += [
            f"{metric}, {shape}, {clients} clients, {rows} rows: {key} {held[key]:.1%}" for key in missed
        ]
    print_table("Runs in which the interval held the true value (%)", INTERVALS, every)
    print_table("Runs with identical clients (%)", FALSE_ALARMS, alike)
    print("", *(f"Missed: {miss}" for miss in misses), sep="\n")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())

"""Subgroups on generated data: how often intervals cover, and how often a finding is false.

python benchmarks/subgroup_intervals.py [--runs N] [--seed N]

A cell has the mean over several sets of groups, and in brackets the worst of them. All are in percent.
"""

import argparse
import sys

import numpy as np
from measure import ROOT, header, row

sys.path.insert(0, str(ROOT))

from tests.metrics.subgroup_cases import trial

CASES = [
    *(("accuracy", target) for target in ("even", "rare")),
    *(("balanced-accuracy", target) for target in ("rare", "four")),
    *(("auc", target) for target in ("even", "rare", "four")),
    ("loss", "rare"),
    *((metric, target) for metric in ("rmse", "mae") for target in ("normal", "heavy")),
]
# Groups' test rows, and the number of such columns.
SHAPES = [((200, 200), 1), ((1000, 30), 1), ((400, 100, 30, 10, 2), 3), ((30,) * 12, 1)]
GAP = (1000, 200, 2), [1.0, 2.0, 1.0]  # the second group's rows have twice the noise
AT_SITES = [(4, (600, 150)), (20, (4000, 900))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=100)
    given = parser.parse_args()
    seeds = range(given.seed, given.seed + given.runs)
    header("metric", "target", "covered", "change covered", "false behind", "false worse off", "gap found")
    for metric, target in CASES:
        alike = [trial(metric, target, sizes, seeds, columns=columns) for sizes, columns in SHAPES]
        apart = trial(metric, target, GAP[0], seeds, GAP[1])
        row(metric, target, *cells([*alike, apart], alike), f"{apart['behind']:.0f}")
    at_sites(seeds)


def at_sites(seeds: range) -> None:
    for target in ("even", "rare"):
        found = [trial("auc", target, sizes, seeds, sites=sites) for sites, sizes in AT_SITES]
        row("auc, at 4 and 20 sites", target, *cells(found, found), "")


def cells(everywhere: list[dict[str, float]], alike: list[dict[str, float]]) -> list[str]:
    covered = ([one[key] for one in everywhere] for key in ("covered", "change"))
    false = ([one[key] for one in alike] for key in ("behind", "worse_off"))
    return [
        *(f"{np.mean(rates):.1f} ({min(rates):.1f})" for rates in covered),
        *(f"{np.mean(rates):.1f} ({max(rates):.1f})" for rates in false),
    ]


if __name__ == "__main__":
    main()

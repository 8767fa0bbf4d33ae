"""The tables of docs/results/methods.md: every method on four data sets, and how long each set took.

python benchmarks/comparison.py [synthetic] [wisdm] [heart] [parkinsons] [--data-dir DIR]
"""

import argparse
from pathlib import Path
from typing import Any

import evenfed
from evenfed.report.comparison.exports import markdown
from evenfed.report.comparison.tables import Standings

SETS: dict[str, tuple[str | None, dict[str, str]]] = {
    "synthetic": (None, {}),
    "wisdm": ("wisdm/wisdm.csv", {"client": "user", "target": "activity"}),
    "heart": ("heart/heart.csv", {"client": "hospital", "target": "disease"}),
    "parkinsons": (
        "parkinsons/parkinsons_updrs.data",
        {"client": "subject#", "target": "total_UPDRS", "drop": "motor_UPDRS"},
    ),
}


def table(summary: dict[str, Any]) -> str:
    """The table of compare.md without its last column, the time, which depends on the machine."""
    lines = markdown(Standings(summary)).splitlines()
    return "\n".join(line[: line.rindex("|", 0, -1) + 1] for line in lines if line.startswith("|"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    for name in arguments.sets:
        (file, columns), model = SETS[name], "linear" if name == "parkinsons" else "logistic"
        summary = evenfed.compare(file and arguments.data_dir / file, model=model, **columns).summary
        print(f"\n{name}, in {summary['seconds']:.0f} s\n", table(summary), "", *summary["verdict"], sep="\n")


if __name__ == "__main__":
    main()

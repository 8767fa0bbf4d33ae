"""The jobs of rounds.py and commands.py under this checkout and under an earlier commit, in turns.

python benchmarks/side_by_side.py COMMIT [--data-dir DIR] [--repeats N]

Each ratio is the median over pairs of runs, so that a drift in the machine's pace cancels.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from commands import TABLES
from measure import ROOT, command, header, row, source_of
from rounds import ours

Timing = Callable[[dict[str, str]], float]


def whole(*words: object) -> Timing:
    return lambda environment: command(*words, environment=environment).seconds


def first_run(environment: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return whole("train")(environment | {"NUMBA_CACHE_DIR": cache})


def jobs(data_dir: Path) -> dict[str, Timing]:
    found: dict[str, Timing] = {
        "20,000 rounds": lambda environment: ours(20_000, environment)["seconds"],
        "`train --help`": whole("train", "--help"),
        "`train`, the first run": first_run,
        "`train`": whole("train"),
    }
    for name, words in TABLES.items():
        file, *flags = words.split()
        found[f"`train` on {name}"] = whole("train", (data_dir / file).resolve(), *flags)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--data-dir", type=Path, default=Path("../shared/data"))
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    header("job", f"seconds at {arguments.commit}", "seconds now", "ratio")
    with tempfile.TemporaryDirectory() as scratch:
        sides = [
            {"PYTHONPATH": str(path)} for path in (source_of(arguments.commit, Path(scratch)), ROOT / "src")
        ]
        for name, timing in jobs(arguments.data_dir).items():
            pairs = []
            for turn in range(arguments.repeats + 1):  # the first pair fills the caches
                order = 1 if turn % 2 else -1
                pairs.append([timing(side) for side in sides[::order]][::order])
            before, after = map(median, zip(*pairs[1:], strict=True))
            row(name, f"{before:.2f}", f"{after:.2f}", f"{median(new / old for old, new in pairs[1:]):.3f}")


if __name__ == "__main__":
    main()

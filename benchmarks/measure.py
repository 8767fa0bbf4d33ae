"""What the benchmarks share: a timed run of the command, and Markdown tables."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    output: str

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.output)


def command(*words: Any, environment: dict[str, str] | None = None) -> Measured:
    """Run `evenfed` in a process and a folder of its own, and take its wall time and peak memory."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        started = perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "evenfed", *map(str, words)],
            cwd=folder,
            env={**os.environ, **(environment or {})},
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = perf_counter() - started
        if status:
            sys.exit(errors)
        output.seek(0)
        return Measured(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read())


def source_of(commit: str, folder: Path) -> Path:
    """Unpack a commit's package into `folder`. Returns what to put on PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))

"""A site's releases in private runs: `spent.json` counts them, and each is kept to be repeated."""

import json
import math
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from evenfed.errors import InputError
from evenfed.files import write_whole
from evenfed.packing import digest
from evenfed.privacy.noise import noised
from evenfed.privacy.release import Noisy, Release
from evenfed.sites.gate import Gate, RefusedError
from evenfed.sites.messages import Job
from evenfed.sites.store import STATE, read_state, write_state

FILE = "spent.json"
_PARTS = ("train", "test")
_UNOPENED = "unopened.safetensors"

Runs = dict[str, dict[str, Any]]  # each has, for each part of the rows, the μ² of each release


def read_spent(folder: Path) -> Runs:
    path = folder / FILE
    try:
        runs = json.loads(path.read_bytes()) if path.exists() else {}
        if not all(cost > 0 for run in runs.values() for part in _PARTS for cost in run[part].values()):
            raise ValueError("a cost is not above 0")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise RefusedError(
            "cannot read what it has spent, and its own terminal says why",
            f"{path} is damaged ({error!r}), so what this site has spent is unknown. Restore it from a copy.",
        ) from error
    return runs


def total_spent(runs: Runs) -> float:
    """As μ². In one run, a row is either a training row or a test row."""
    return sum(max(sum(run[part].values()) for part in _PARTS) for run in runs.values())


class Ledger:
    """One run's part of it. A release is on the disk, and counted, before it leaves."""

    def __init__(self, folder: Path, job: Job, account: str) -> None:
        self._folder, self._guarantee, self._name = folder, job.guarantee, digest((job, account))
        self._kept = folder / STATE / f"released-{self._name}"
        self._unopened: list[str] = []

    def admit(self, gate: Gate) -> Runs:
        """Refuse a run whose whole budget does not fit beside what the others have spent."""
        assert self._guarantee is not None
        runs = read_spent(self._folder)
        others = {name: run for name, run in runs.items() if name != self._name}
        gate.admit_spending(self._guarantee.budget, total_spent(others))
        return runs

    def release(
        self, request: Release, backend: Any, gate: Gate, among: int, sharers: tuple[str, ...]
    ) -> Noisy:
        """The reply, whose noise is drawn once. It is hidden `among` so many terms, of the `sharers`."""
        key, noise = digest(request), request.own_noise(among)
        try:
            self._kept.parent.mkdir(mode=0o700, exist_ok=True)
            with FileLock(self._kept.parent / "spent.lock"):
                runs, kept = self.admit(gate), read_state(self._kept / key)
                self._charge(runs, request, key, is_kept=kept is not None)
                if kept is None:
                    kept = {"sums": request.answer(backend, among).sums, "noise": noise, "opened": False}
                elif kept["noise"] < request.noise and kept["sharers"] != sharers:
                    kept = _among_others(kept, noise)
                write_state(self._kept / key, kept | {"sharers": sharers})
                write_whole(self._folder / FILE, json.dumps(runs, indent=1))
                if sharers:
                    self._unopened.append(f"{self._kept.name}/{key}")
                    write_state(self._kept.parent / _UNOPENED, self._unopened)
        except OSError as error:
            raise InputError(f"{error.filename} cannot be written ({error.strerror}). Make room.") from error
        return Noisy(request.clients, np.array([kept["noise"]]), kept["sums"])

    def close(self) -> None:
        """The run has ended. What it spent stays counted."""
        shutil.rmtree(self._kept, ignore_errors=True)

    def _charge(self, runs: Runs, request: Release, key: str, is_kept: bool) -> None:
        assert self._guarantee is not None
        began = {"began": datetime.now(UTC).isoformat(timespec="seconds")}
        terms = {"epsilon": self._guarantee.epsilon, "delta": self._guarantee.delta}
        costs = runs.setdefault(self._name, began | terms | {part: {} for part in _PARTS})[request.part]
        if key in costs and not is_kept:
            raise RefusedError(
                "no longer has what it released in this run, and will not draw its noise again"
            )
        costs[key] = request.noise**-2
        if not sum(costs.values()) <= self._guarantee.budget * (1 + 1e-9):
            raise RefusedError("was asked for more than the run's --epsilon allows")


def _among_others(kept: dict[str, Any], noise: float) -> dict[str, Any]:
    """A sum that lost a site is taken again. With fewer to share the noise, each adds to what it drew."""
    if kept["opened"]:  # the two totals would differ by one site's term, with only its share of the noise
        raise RefusedError(
            "has had this round's sum opened among other sites, and repeats it only among those"
        )
    if noise <= kept["noise"]:
        return kept
    return kept | {"sums": noised(kept["sums"], math.sqrt(noise**2 - kept["noise"] ** 2)), "noise": noise}


def note_opened(folder: Path) -> None:
    """The site's latest sums are about to be opened."""
    for path in (folder / STATE / name for name in read_state(folder / STATE / _UNOPENED) or ()):
        if kept := read_state(path):
            write_state(path, kept | {"opened": True})

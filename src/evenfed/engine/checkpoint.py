"""Checkpoints: the results of the engine's finished calls, and the state of the call under way.

A finished call is written once, to a file of its own. `state.safetensors` is replaced last and says how
many of those count, so a crash at any moment leaves a whole checkpoint.
"""

from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from evenfed.backends.protocol import Backend, Personal
from evenfed.engine.log import Log
from evenfed.errors import InputError, TrainingError
from evenfed.exchange import Gradients, Moments, Reports, Request
from evenfed.files import PARTIAL, write_whole
from evenfed.metrics.tallies import RECORDS
from evenfed.packing import pack, unpack

if TYPE_CHECKING:
    from evenfed.engine.loop import Learner

FORMAT = 1
SECONDS_APART = 2.0
_SHARE_OF_TIME = 0.02
_STATE = "state.safetensors"
_RECORDS = (Log, Personal, Moments, Reports, Gradients, *RECORDS)
_START_AGAIN = "Start again with --overwrite instead of --resume."


class Checkpoint:
    """A folder from which a run carries on to the same bits."""

    def __init__(self, folder: Path, seconds_apart: float | None = None) -> None:
        self._folder = folder
        self._seconds_apart = SECONDS_APART if seconds_apart is None else seconds_apart
        self._next = monotonic() + self._seconds_apart
        self._calls = 0  # finished or replayed so far
        self._written = 0
        self._unwritten: list[bytes] = []
        self._under_way: Any = None
        self._replayed_run = False

    def restore(self, backend: Backend) -> Log:
        """Read what an earlier start left, if anything, and return its log."""
        if not (self._folder / _STATE).exists():
            return Log()
        state = self._read(_STATE)
        self._written, self._under_way = state["calls"], state["under_way"]
        if state["personal"] is not None:
            backend.personal = state["personal"]
        return state["log"]

    def replaying(self) -> bool:
        return self._calls < self._written

    def replay(self, requests: Sequence[Request]) -> list[Any]:
        """The replies that these requests got before."""
        found = self._next_call()
        self._check(found.get("asked") == _kinds(requests))
        return found["replies"]

    def finish(self, requests: Sequence[Request], replies: list[Any]) -> None:
        self._add_call({"asked": _kinds(requests), "replies": replies})

    def resume(self, learners: Sequence["Learner"]) -> int:
        """Put learners where the checkpoint has them. Returns the rounds that they had done."""
        self._replayed_run = self.replaying()
        if self._replayed_run:
            found = self._next_call()
        else:
            found, self._under_way = self._under_way, None
        if found is None:
            return 0
        states = found.get("learners", ())
        self._check([set(state) for state in states] == [set(learner.saved) for learner in learners])
        for learner, state in zip(learners, states, strict=True):
            vars(learner).update(state)
        return found["rounds"]

    def finish_run(self, learners: Sequence["Learner"], rounds: int) -> None:
        if not self._replayed_run:
            self._add_call(_snapshot(learners, rounds))

    def due(self) -> bool:
        return monotonic() >= self._next

    def write(self, log: Log, backend: Backend, learners: Sequence["Learner"] = (), rounds: int = 0) -> None:
        started = monotonic()
        under_way = _snapshot(learners, rounds) if learners else None
        state = {"calls": self._calls, "under_way": under_way, "log": log, "personal": backend.personal}
        try:
            for number, content in enumerate(self._unwritten, self._written + 1):
                write_whole(self._folder / _call_file(number), _sealed(content))
            write_whole(self._folder / _STATE, _sealed(_packed(state)))
        except OSError as error:
            raise TrainingError(
                f"{self._folder}: the checkpoint cannot be written ({error.strerror}). "
                "Make room, then repeat the command with --resume."
            ) from error
        self._written, self._unwritten = self._calls, []
        self._next = monotonic() + max(self._seconds_apart, (monotonic() - started) / _SHARE_OF_TIME)

    def _add_call(self, result: dict[str, Any]) -> None:
        self._calls += 1
        self._unwritten.append(_packed(result))  # now, since the caller may change what it was handed

    def _next_call(self) -> dict[str, Any]:
        self._calls += 1
        return self._read(_call_file(self._calls))

    def _check(self, same_steps: bool) -> None:
        if not same_steps:
            raise InputError(
                f"{self._folder} is from a version of evenfed that trains in other steps. "
                f"Finish it with that version. Or: {_START_AGAIN}"
            )

    def _read(self, name: str) -> Any:
        path = self._folder / name
        try:
            sealed = unpack(path.read_bytes())
            if sealed["format"] <= FORMAT:
                if crc32(sealed["content"]) != sealed["crc"]:
                    raise ValueError("its checksum is wrong")
                return unpack(sealed["content"].tobytes(), _RECORDS)
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"{path} is damaged ({cause}). {_START_AGAIN}") from error
        raise InputError(f"{path} has format {sealed['format']}, from a newer evenfed. Upgrade to resume it.")


def discard(folder: Path) -> None:
    """Remove a checkpoint's files. The state goes first, since the others count only through it."""
    for pattern in (_STATE, _call_file("*"), f".*{PARTIAL}"):
        for path in folder.glob(pattern):
            path.unlink()


def _call_file(number: int | str) -> str:
    return f"call-{number}.safetensors"


def _kinds(requests: Sequence[Request]) -> list[str]:
    return [type(request).__name__ for request in requests]


def _snapshot(learners: Sequence["Learner"], rounds: int) -> dict[str, Any]:
    return {
        "rounds": rounds,
        "learners": [{name: getattr(one, name) for name in one.saved} for one in learners],
    }


def _packed(value: Any) -> bytes:
    try:
        return pack(value)
    except TypeError as error:
        raise InputError(f"A rule's state must hold only arrays, numbers and text: {error}.") from error


def _sealed(content: bytes) -> bytes:
    return pack({"format": FORMAT, "crc": crc32(content), "content": np.frombuffer(content, np.uint8)})

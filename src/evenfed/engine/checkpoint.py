"""Checkpoints: the results of the engine's finished calls, and the state of the call under way.

A call's key is a digest of what it asked and of the key before it, so a stored result is only ever handed
to the same question after the same past. A finished call is written once, to a file of its own.
`state.safetensors` is replaced last and says how many of those count, so a crash leaves a whole checkpoint.
"""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Any
from zlib import crc32

import numpy as np

from evenfed.engine.log import Log
from evenfed.errors import InputError, TrainingError
from evenfed.exchange import Vector
from evenfed.exchange.backend import Backend
from evenfed.files import PARTIAL, write_whole
from evenfed.packing import MESSAGES, pack, unpack
from evenfed.progress import Progress

FORMAT = 2
SECONDS_APART = 2.0
_SHARE_OF_TIME = 0.02
_STATE = "state.safetensors"
PIECES = "pieces-{}.safetensors"  # of a journal


class Checkpoint:
    """A folder from which a run carries on to the same bits."""

    def __init__(self, folder: Path, seconds_apart: float | None = None) -> None:
        self.folder = folder
        self.job_format: int | None = None  # of the job that is carried on, whose defaults may be older
        self.has_personal = False  # the call under way has changed clients' personal models
        # Results hold noise that is paid for once: each is saved at once, and none is ever asked for anew.
        self.is_private = False
        self._seconds_apart = SECONDS_APART if seconds_apart is None else seconds_apart
        self._next = monotonic() + self._seconds_apart
        self._calls = self._written = 0  # finished or replayed so far, and on the disk
        self._unwritten: list[bytes] = []
        self._under_way: Any = None
        self._key, self._replayed = "", False

    def open(self, backend: Backend, log: Log, progress: Progress) -> Vector:
        """Read what an earlier start left, if anything. Returns the model that it began from.

        Each fold of a run opens it in turn, and carries on the one chain of calls.
        """
        self._backend, self._log, self._progress = backend, log, progress
        if not self._key and (self.folder / _STATE).exists():
            if state := read_sealed(self.folder / _STATE):
                self._written, self._under_way = state["calls"], state["under_way"]
            else:
                self._redo()
        initial = backend.model.initial()
        (initial,) = result = self.recall((backend.fingerprint(), initial.shape)) or (initial,)
        self.finish(result)
        return initial

    def memo(self, name: str, value: Any = None) -> Any:
        """The first value that any start of the run gave for `name`. It works before `open`."""
        path = self.folder / _call_file(name)
        if value is not None and not path.exists():
            write_sealed(path, pack(value))
        return read_sealed(path) if path.exists() else None

    def recall(self, asked: Any) -> Any:
        """Begin a call. If it was made before, apply its effects and return its result, or its last state."""
        self._key, self._mark = sha256(_packed((self._key, asked))).hexdigest(), self._log.mark()
        self._replayed, self.has_personal = self._calls < self._written, False
        if self._replayed:
            found = read_sealed(self.folder / _call_file(self._calls + 1))
        elif self._under_way is None:
            return None
        else:
            found, self._under_way = self._under_way, None
        if not found or found["key"] != self._key:
            return self._redo()
        self._calls += self._replayed
        self._log.apply(found["log"])
        if found["personal"] is not None:
            self._backend.personal, self.has_personal = found["personal"], True
        return found["result"]

    def finish(self, result: Any) -> None:
        """End the call. Its result is packed now, since the caller may change it."""
        if not self._replayed:
            self._calls += 1
            self._unwritten.append(_packed(self._record(result)))

    def due(self) -> bool:
        return self.is_private or monotonic() >= self._next

    def write(self, state: Any = None) -> None:
        """Save the finished calls, and the `state` of one under way."""
        started = monotonic()
        index = _packed({"calls": self._calls, "under_way": state and self._record(state)})
        for number, content in enumerate(self._unwritten, self._written + 1):
            write_sealed(self.folder / _call_file(number), content)
        write_sealed(self.folder / _STATE, index)
        self._written, self._unwritten = self._calls, []
        self._next = monotonic() + max(self._seconds_apart, (monotonic() - started) / _SHARE_OF_TIME)

    def _record(self, result: Any) -> dict[str, Any]:
        personal = self._backend.personal if self.has_personal else None
        return {"key": self._key, "result": result, "log": self._log.since(self._mark), "personal": personal}

    def _redo(self) -> None:
        if self.is_private:
            raise InputError(
                f"{self.folder.parent} was begun with other steps, as by another version of evenfed, and "
                "doing them again would spend more than --epsilon. Finish it with that version, or pass "
                "--overwrite for a new run, which spends its own."
            )
        self._written, self._under_way, self._replayed = self._calls, None, False
        self._progress.warn(
            f"{self.folder.parent} was begun with other steps, as by another version of evenfed, "
            f"so the work from round {self._log.rounds + 1:,} on is done again."
        )


def read_sealed(path: Path, records: Iterable[type] = MESSAGES) -> Any:
    """A file's content, or None if it is whole and another version's."""
    try:
        sealed = unpack(path.read_bytes())
        if sealed["format"] <= FORMAT and crc32(sealed["content"]) != sealed["crc"]:
            raise ValueError("its checksum is wrong")
    except (OSError, ValueError, KeyError, TypeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"{path} is damaged ({cause}). Start again with --overwrite instead of --resume."
        ) from error
    if sealed["format"] > FORMAT:
        raise InputError(f"{path} has format {sealed['format']}, from a newer evenfed. Upgrade to resume it.")
    try:
        return unpack(sealed["content"].tobytes(), records) if sealed["format"] == FORMAT else None
    except ValueError:  # it holds a reply that this version does not know
        return None


def write_sealed(path: Path, content: bytes) -> None:
    try:
        write_whole(path, _sealed(content))
    except OSError as error:
        raise TrainingError(
            f"{path.parent}: the checkpoint cannot be written ({error.strerror}). "
            "Make room, then repeat the command with --resume."
        ) from error


def discard(folder: Path) -> None:
    """Remove a checkpoint's files. The state goes first, since the others count only through it."""
    for pattern in (_STATE, _call_file("*"), PIECES.format("*"), f".*{PARTIAL}"):
        for path in folder.glob(pattern):
            path.unlink()


def _call_file(number: int | str) -> str:
    return f"call-{number}.safetensors"


def _packed(value: Any) -> bytes:
    try:
        return pack(value)
    except TypeError as error:
        raise InputError(f"A rule's state must hold only arrays, numbers and text: {error}.") from error


def _sealed(content: bytes) -> bytes:
    return pack({"format": FORMAT, "crc": crc32(content), "content": np.frombuffer(content, np.uint8)})

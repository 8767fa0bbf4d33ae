"""The finished pieces of a study. None depends on another, so they are kept by name, in any order."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from time import monotonic
from typing import Any, Self

from evenfed.engine import checkpoint
from evenfed.engine.checkpoint import PIECES, read_sealed, write_sealed
from evenfed.exchange.backend import Backend
from evenfed.packing import digest, pack
from evenfed.progress import Progress
from evenfed.version import __version__


class Journal:
    """With a folder, pieces reach the disk every few seconds, and however its `with` ends."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._start, self._files = folder, "", 0
        self._earlier: dict[Hashable, Any] = {}
        self._unwritten: dict[Hashable, Any] = {}
        self._next = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._write()

    def open(self, backend: Backend, progress: Progress, records: Iterable[type] = ()) -> None:
        """Read what earlier starts left. Pieces may hold the dataclasses in `records`."""
        if self._folder is None:
            return
        self._start = digest((__version__, backend.fingerprint(), backend.model.initial()))
        self._next = monotonic() + checkpoint.SECONDS_APART
        while (path := self._folder / PIECES.format(self._files + 1)).exists():
            stored = read_sealed(path, records)
            self._files += 1
            if stored and stored["start"] == self._start:
                self._earlier |= stored["pieces"]
        if self._files and not self._earlier:
            progress.warn(
                f"{self._folder.parent} was begun from another untrained model, or by another version of "
                "evenfed, so its work is done again."
            )

    def get(self, key: Hashable) -> Any:
        """The piece that an earlier start finished, or None."""
        return self._earlier.get(key)

    def keep(self, key: Hashable, piece: Any) -> None:
        """The piece must not be changed afterwards."""
        if self._folder is not None:
            self._unwritten[key] = piece
            if monotonic() >= self._next:
                self._write()

    def _write(self) -> None:
        if self._folder is not None and self._unwritten:
            content = pack({"start": self._start, "pieces": self._unwritten})
            write_sealed(self._folder / PIECES.format(self._files + 1), content)
            self._files, self._unwritten = self._files + 1, {}
            self._next = monotonic() + checkpoint.SECONDS_APART

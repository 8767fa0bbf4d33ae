"""`sent.jsonl`: a line for every reply, on the disk before the reply leaves."""

import json
import os
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from evenfed.errors import TrainingError

FILE = "sent.jsonl"


class Contents(NamedTuple):
    """What a reply holds."""

    kind: str
    rows: int = 0  # the fewest that any of its parts is taken over
    masked: bool = False  # its vectors are


def record(folder: Path, run: str | None, contents: Contents, payload: bytes) -> None:
    time = datetime.now(UTC).isoformat(timespec="seconds")
    entry = {"time": time, "run": run, **contents._asdict(), "bytes": len(payload)}
    _append(folder / FILE, json.dumps(entry | {"sha256": sha256(payload).hexdigest()}).encode() + b"\n")


def check_record(folder: Path) -> None:
    _append(folder / FILE, b"")


def _append(path: Path, line: bytes) -> None:
    try:
        with path.open("a+b") as file:
            if file.tell():  # a full disk may have cut the last line short
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise TrainingError(
            f"{path} cannot be written ({error.strerror}), so this site sends nothing. "
            "Make room or allow writing there, and join again."
        ) from error

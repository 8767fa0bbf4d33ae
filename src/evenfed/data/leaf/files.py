"""Finding LEAF's JSON files, and taking each user's rows out of them."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.data.parts import TEST, TRAIN, VALIDATION
from evenfed.errors import InputError
from evenfed.labels import as_text

MOST_BYTES = 1 << 30
MOST_NESTING = 16
_FOLDERS = {"train": TRAIN, "val": VALIDATION, "validation": VALIDATION, "test": TEST}
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx", ".gz"}
_NOT_STRUCTURE = bytes(set(range(256)).difference(b'[]{}"'))


@dataclass(frozen=True)
class User:
    """One user's rows in one file."""

    path: Path
    name: str
    part: int
    x: Any
    y: Any

    def broken(self, cause: str) -> InputError:
        return InputError(f'{self.path}, user "{self.name}": {cause}')


def leaf_path(source: Any) -> Path | None:
    """`source` as a path, if it is one that holds LEAF JSON."""
    return Path(source) if isinstance(source, str | os.PathLike) and leaf_files(Path(source)) else None


def leaf_files(path: Path) -> list[tuple[Path, int]]:
    """The JSON files at `path`, each with its part; none where `path` is not LEAF data."""
    try:
        if not path.is_dir():
            return [(path, TRAIN)] if path.suffix.lower() == ".json" else []
        if any(entry.suffix.lower() in _TABLE_SUFFIXES for entry in path.iterdir()):
            return []
        for root in (path, path / "data"):
            if found := [(file, part) for name, part in _FOLDERS.items() for file in _shards(root / name)]:
                return found
        return [(file, TRAIN) for file in _shards(path)]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _shards(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"))


def read_users(path: Path, part: int) -> Iterator[User]:
    """The file's users, in the order of its "users" list. Its "num_samples" is not trusted."""
    content = _parsed(path)
    if not isinstance(content, dict) or not isinstance(content.get("user_data"), dict):
        raise InputError(f'{path} is not LEAF JSON, which is an object with "users" and "user_data".')
    listed = content.get("users", [])
    if not isinstance(listed, list):
        raise InputError(f'{path}: "users" must be a list of names.')
    for name in dict.fromkeys([*map(as_text, listed), *content["user_data"]]):
        rows = content["user_data"].pop(name, None)
        x, y = (rows.get("x"), rows.get("y")) if isinstance(rows, dict) else (None, None)
        user = User(path, name.encode(errors="replace").decode(), part, x, y)
        if not isinstance(x, list):
            raise user.broken('"user_data" needs an entry for this user, with lists "x" and "y".')
        yield user


def _parsed(path: Path) -> Any:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over the limit of {MOST_BYTES:,} bytes. Divide it into shards.")
        _check_nesting(path)
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON in UTF-8: {error}.") from error


def _check_nesting(path: Path) -> None:
    """Count the brackets outside strings a piece at a time, before the parser is given the whole file."""
    depth, quotes, carried = 0, 0, b""
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            piece = (carried + piece).replace(b"\\\\", b"").replace(b'\\"', b"")
            carried = b"\\" if piece.endswith(b"\\") else b""
            marks = np.frombuffer(piece.translate(None, _NOT_STRUCTURE), np.uint8)
            if not len(marks):
                continue
            counted = quotes + np.cumsum(marks == ord('"'))
            steps = np.isin(marks, list(b"[{")).astype(int) - np.isin(marks, list(b"]}"))
            depths = depth + np.cumsum(steps * (counted % 2 == 0))
            if depths.max() > MOST_NESTING:
                raise InputError(f"{path} is nested more than {MOST_NESTING} deep, which LEAF JSON never is.")
            depth, quotes = depths[-1], counted[-1]

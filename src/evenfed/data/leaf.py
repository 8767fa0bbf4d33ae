"""The JSON of the LEAF benchmark (Caldas et al. 2018): vectors, images, windows of characters, or words."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.data.arrays import ArrayTarget
from evenfed.data.federation import Federation
from evenfed.data.parts import TEST, TRAIN, VALIDATION
from evenfed.data.schema import Features, Schema
from evenfed.data.text import MOST_CHARACTERS, character_features, word_features
from evenfed.data.windows import with_starts
from evenfed.errors import InputError, some_names
from evenfed.labels import as_text, sorted_codes
from evenfed.tasks.task import read_target

MOST_BYTES = 1 << 30
MOST_NESTING = 16
_FOLDERS = {"train": TRAIN, "val": VALIDATION, "validation": VALIDATION, "test": TEST}
_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".xlsx", ".gz"}
_NOT_STRUCTURE = bytes(set(range(256)).difference(b'[]{}"'))
_TWEET_TEXT = 4  # a Sent140 sample is [id, date, query, user, text, ...]
_SENTIMENTS = {"0": 0, "1": 1, "4": 1}


@dataclass(frozen=True)
class User:
    """One user's rows in one file."""

    path: Path
    name: str
    part: int
    x: Any  # once checked, an array or a list of text
    y: Any

    @property
    def form(self) -> str:
        return "text" if isinstance(self.x, list) else f"numbers of shape {self.x.shape[1:]}"

    def refusal(self, cause: str) -> InputError:
        return InputError(f'{self.path}, user "{self.name}": {cause}')


def leaf_path(source: Any) -> Path | None:
    """`source` as a path, if it is one that holds LEAF JSON."""
    return Path(source) if isinstance(source, str | os.PathLike) and _files(Path(source)) else None


def _files(path: Path) -> list[tuple[Path, int]]:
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


def load_users(path: Path) -> tuple[list[User], list[str]]:
    """The users at `path` that have rows, all of one form; and the names of those that have none."""
    users: list[User] = []
    names = set()
    for file, part in _files(path):
        for user in _read_users(file, part):
            names.add(user.name)
            if not user.x:
                continue
            users.append(_typed(user))
            first, last = users[0], users[-1]
            if last.form != first.form:
                raise user.refusal(f'its rows are {last.form}, but those of "{first.name}" are {first.form}.')
    if not users:
        raise InputError(f"{path} holds no rows.")
    return users, sorted(names.difference(user.name for user in users))


def stacked_rows(users: list[User]) -> tuple[np.ndarray | list[str], np.ndarray]:
    """Every row's numbers or text, and its index into `users`."""
    owners = np.repeat(np.arange(len(users)), [len(user.x) for user in users])
    if isinstance(users[0].x, list):
        return [text for user in users for text in user.x], owners
    return np.concatenate([user.x for user in users]), owners


def read_leaf(path: Path, task: str | None = None) -> Federation:
    """A LEAF file, or a folder of shards. Folders `train` and `test` (and `val`) fix the split."""
    users, empty = load_users(path)
    labels = [label for user in users for label in _labels(user)]
    if all(not isinstance(y, str) and y == int(y) and abs(y) < 2**63 for y in labels):
        labels = [int(y) if isinstance(y, float) else y for y in labels]
    inputs, user_of_row = stacked_rows(users)
    parts = np.array([user.part for user in users], np.int8)[user_of_row]
    column = ArrayTarget(labels, len(labels), task, None, parts, f'"y" of {path}')
    learning_task, target = read_target(column, task)
    clients, owners = sorted_codes([user.name for user in users], user_of_row)
    if isinstance(inputs, np.ndarray):
        schema, features = Schema("array"), Features(inputs, np.empty((len(labels), 0), np.int32))
    elif width := _window_width(inputs, labels):
        schema, features = Schema("characters"), character_features(inputs, width)
    else:
        schema, features = Schema("words"), word_features(inputs)
    federation = Federation(
        clients,
        owners,
        features,
        target,
        learning_task,
        schema,
        source=str(path),
        parts=parts if parts.min() == TRAIN < parts.max() else None,
        warnings=(f"Left out for having no rows: {some_names(empty)}.",) if empty else (),
    )
    return with_starts(federation, list(inputs)) if schema.kind == "characters" else federation


def _window_width(texts: list[str], labels: list[Any]) -> int:
    """The width of the rows if each is followed by one character, its label; and else 0."""
    lengths = set(map(len, texts))
    single = all(isinstance(label, str) and len(label) == 1 for label in labels)
    windows = single and (len(lengths) == 1 or " " in labels)
    return min(max(lengths), MOST_CHARACTERS) if windows else 0


def _typed(user: User) -> User:
    if all(isinstance(row, str) for row in user.x):
        if user.x[0].endswith((".jpg", ".png")):
            raise user.refusal('"x" names image files. Load those with Federation.from_datasets.')
        return user
    if all(
        isinstance(row, list) and len(row) > _TWEET_TEXT and isinstance(row[_TWEET_TEXT], str)
        for row in user.x
    ):
        y = [_SENTIMENTS.get(as_text(y), y) for y in user.y] if isinstance(user.y, list) else user.y
        return replace(user, x=[row[_TWEET_TEXT] for row in user.x], y=y)
    try:
        values = np.array(user.x)
        if values.dtype.kind not in "bi":
            values = values.astype(np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise user.refusal('every row of "x" must be text, or numbers of one shape.') from error
    if values.size == 0 or np.isinf(values).any():
        raise user.refusal('"x" has an empty row or an infinite number. Use null for a missing value.')
    return replace(user, x=values)


def _labels(user: User) -> list[Any]:
    if not isinstance(user.y, list) or len(user.y) != len(user.x):
        count = len(user.y) if isinstance(user.y, list) else "no"
        raise user.refusal(f'there are {len(user.x)} rows in "x", but {count} labels in "y".')
    labels = []
    for row, label in enumerate(user.y):
        while isinstance(label, list) and len(label) == 1:
            label = label[0]
        if not (isinstance(label, str) or (isinstance(label, int | float) and abs(label) < 2**63)):
            raise user.refusal(f'label {row} of "y" must be one finite number or one text.')
        labels.append(label)
    return labels


def _read_users(path: Path, part: int) -> Iterator[User]:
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
            raise user.refusal('"user_data" needs an entry for this user, with lists "x" and "y".')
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

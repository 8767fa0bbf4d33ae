"""LEAF's users as a federation: vectors, images, windows of characters, or words."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenfed.data.arrays import ArrayTarget
from evenfed.data.federation import Federation
from evenfed.data.leaf.files import User, leaf_files, read_users
from evenfed.data.parts import TRAIN
from evenfed.data.schema import Features, Schema
from evenfed.data.text import MOST_CHARACTERS, character_features, word_features
from evenfed.data.windows import with_starts
from evenfed.errors import InputError, some_names
from evenfed.labels import as_text, sorted_codes
from evenfed.tasks.task import read_target

_TWEET_TEXT = 4  # a Sent140 sample is [id, date, query, user, text, ...]
_SENTIMENTS = {"0": 0, "1": 1, "4": 1}


@dataclass(frozen=True)
class Users:
    """The users that have rows, each with an array or a list of text as `x`."""

    filled: list[User]
    empty: list[str]

    def owners(self) -> np.ndarray:
        """Each row's index into `filled`."""
        return np.repeat(np.arange(len(self.filled)), [len(user.x) for user in self.filled])

    def texts(self) -> list[str] | None:
        """Every row's text, unless the rows are numbers."""
        return [text for user in self.filled for text in user.x] if _is_text(self.filled[0]) else None

    def values(self) -> np.ndarray:
        return np.concatenate([user.x for user in self.filled])


def load_users(path: Path) -> Users:
    """Read every file at `path`, and check that all rows are alike."""
    filled: list[User] = []
    names = set()
    for file, part in leaf_files(path):
        for user in read_users(file, part):
            names.add(user.name)
            if not user.x:
                continue
            filled.append(_typed(user))
            first, last = filled[0], filled[-1]
            if _form(last) != _form(first):
                raise user.broken(
                    f'its rows are {_form(last)}, but those of "{first.name}" are {_form(first)}.'
                )
    if not filled:
        raise InputError(f"{path} holds no rows.")
    return Users(filled, sorted(names.difference(user.name for user in filled)))


def read_leaf(path: Path, task: str | None = None) -> Federation:
    """A LEAF file, or a folder of shards. Folders `train` and `test` (and `val`) fix the split."""
    users = load_users(path)
    labels = [label for user in users.filled for label in _labels(user)]
    if all(not isinstance(y, str) and y == int(y) and abs(y) < 2**63 for y in labels):
        labels = [int(y) if isinstance(y, float) else y for y in labels]
    parts = np.array([user.part for user in users.filled], np.int8)[users.owners()]
    read_by, target = read_target(ArrayTarget(labels, len(labels), task, None, parts, f'"y" of {path}'), task)
    clients, owners = sorted_codes([user.name for user in users.filled], users.owners())
    texts = users.texts()
    if texts is None:
        schema, features = Schema("array"), Features(users.values(), np.empty((len(labels), 0), np.int32))
    elif width := _window_width(texts, labels):
        schema, features = Schema("characters"), character_features(texts, width)
    else:
        schema, features = Schema("words"), word_features(texts)
    federation = Federation(
        clients,
        owners,
        features,
        target,
        read_by,
        schema,
        source=str(path),
        parts=parts if parts.min() == TRAIN < parts.max() else None,
        warnings=(f"Left out for having no rows: {some_names(users.empty)}.",) if users.empty else (),
    )
    return with_starts(federation, texts) if texts and schema.kind == "characters" else federation


def _window_width(texts: list[str], labels: list[Any]) -> int:
    """The width of the rows if each is followed by one character, its label; and else 0."""
    lengths = set(map(len, texts))
    single = all(isinstance(label, str) and len(label) == 1 for label in labels)
    windows = single and (len(lengths) == 1 or " " in labels)
    return min(max(lengths), MOST_CHARACTERS) if windows else 0


def _is_text(user: User) -> bool:
    return isinstance(user.x, list)


def _form(user: User) -> str:
    return "text" if _is_text(user) else f"numbers of shape {user.x.shape[1:]}"


def _typed(user: User) -> User:
    if all(isinstance(row, str) for row in user.x):
        if user.x[0].endswith((".jpg", ".png")):
            raise user.broken('"x" names image files. Load those with Federation.from_datasets.')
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
        raise user.broken('every row of "x" must be text, or numbers of one shape.') from error
    if values.size == 0 or np.isinf(values).any():
        raise user.broken('"x" has an empty row or an infinite number. Use null for a missing value.')
    return replace(user, x=values)


def _labels(user: User) -> list[Any]:
    if not isinstance(user.y, list) or len(user.y) != len(user.x):
        count = len(user.y) if isinstance(user.y, list) else "no"
        raise user.broken(f'there are {len(user.x)} rows in "x", but {count} labels in "y".')
    labels = []
    for row, label in enumerate(user.y):
        while isinstance(label, list) and len(label) == 1:
            label = label[0]
        if not (isinstance(label, str) or (isinstance(label, int | float) and abs(label) < 2**63)):
            raise user.broken(f'label {row} of "y" must be one finite number or one text.')
        labels.append(label)
    return labels

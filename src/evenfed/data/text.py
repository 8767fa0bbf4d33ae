"""Lines of text as rows of token numbers."""

import re
from collections.abc import Sequence

import numpy as np

from evenfed.data.schema import Features

WORDS_A_ROW = 25
MOST_CHARACTERS = 1000  # in a window
_WORD = re.compile(r"[\w']+|[.,!?;]")


def word_features(texts: Sequence[str]) -> Features:
    """The first words of each text, in lower case, padded in front so that a row ends on a word."""
    numbers: dict[str, int] = {}
    values = np.full((len(texts), WORDS_A_ROW), -1, np.int32)
    for row, text in zip(values, texts, strict=True):
        words = _WORD.findall(text.lower())[:WORDS_A_ROW]
        row[WORDS_A_ROW - len(words) :] = [numbers.setdefault(word, len(numbers)) for word in words]
    return Features(values, np.empty((len(texts), 0), np.int32), vocabulary=tuple(numbers))


def character_features(texts: Sequence[str], width: int) -> Features:
    """The last `width` characters of each text, padded in front."""
    joined = "".join(text[-width:].rjust(width, "\0") for text in texts)
    points = np.frombuffer(joined.encode("utf-32-le", errors="replace"), "<u4").reshape(len(texts), width)
    used = np.zeros(points.max(initial=0) + 1, bool)
    used[points] = True
    used[0] = False
    numbers = np.cumsum(used, dtype=np.int32) - 1
    vocabulary = tuple(map(chr, np.flatnonzero(used)))
    return Features(numbers[points], np.empty((len(texts), 0), np.int32), vocabulary=vocabulary)


def to_width(tokens: np.ndarray, width: int) -> np.ndarray:
    """The last `width` tokens of each row, padded in front."""
    lacking = width - tokens.shape[1]
    return np.pad(tokens, ((0, 0), (lacking, 0)), constant_values=-1) if lacking > 0 else tokens[:, -width:]

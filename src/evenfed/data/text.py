"""Lines of text as rows of token numbers."""

import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evenfed.data.lazy import blocks
from evenfed.data.schema import Features
from evenfed.errors import counted

WORDS_A_STEP, MOST_WORDS = 25, 500  # a row's width is a multiple of the first, up to the second
MOST_CHARACTERS = 1000  # in a window
_WORD = re.compile(r"[\w']+|[.,!?;]")


def word_features(texts: Sequence[str]) -> Features:
    """The words of each text, in lower case, padded in front so that a row ends on a word.

    One more is kept than any model takes, to show that a text is cut.
    """
    numbers: dict[str, int] = {}
    tokens, lengths = array("i"), np.zeros(len(texts), np.int64)
    for row, text in enumerate(texts):
        words = _WORD.findall(text.lower())[: MOST_WORDS + 1]
        tokens.extend(numbers.setdefault(word, len(numbers)) for word in words)
        lengths[row] = len(words)
    values = np.full((len(texts), lengths.max(initial=WORDS_A_STEP)), -1, np.int32)
    values[np.arange(values.shape[1], 0, -1) <= lengths[:, None]] = tokens
    return Features(values, np.empty((len(texts), 0), np.int32), vocabulary=tuple(numbers))


def fitted_width(tokens: np.ndarray, rows: np.ndarray) -> int:
    """Room for the longest text of `rows`. In steps, so that a site does not tell one row's length."""
    longest = int(_lengths(tokens)[rows].max(initial=1))
    return min(-(-longest // WORDS_A_STEP) * WORDS_A_STEP, MOST_WORDS)


def first_words(features: Features, width: int) -> Features:
    """Each text's first `width` words, padded in front."""
    tokens = features.values
    if tokens.shape[1] == width:
        return features
    lengths, kept = _lengths(tokens), to_width(tokens, width).copy()
    for row in np.flatnonzero(lengths > width):
        kept[row] = tokens[row, -lengths[row] :][:width]
    return replace(features, values=kept)


def cut_warnings(tokens: np.ndarray, width: int, place: Callable[[int], str]) -> list[str]:
    if not len(cut := np.flatnonzero(_lengths(tokens) > width)):
        return []
    why = "the most that a row holds" if width == MOST_WORDS else "which is all that the model was built for"
    return [
        f"{counted(len(cut), 'text is', 'texts are')} cut after {width} words, {why} (first at "
        f"{place(int(cut[0]))}). If the rest matters, split such a text into several rows."
    ]


def _lengths(tokens: np.ndarray) -> np.ndarray:
    lengths = np.zeros(len(tokens), np.int64)
    for block in blocks(len(tokens), tokens.shape[1:]):
        filled = tokens[block] >= 0
        lengths[block] = (tokens.shape[1] - filled.argmax(axis=1)) * filled.any(axis=1)
    return lengths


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

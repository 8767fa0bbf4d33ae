"""The training, validation and test parts, and how users name them and give their shares."""

import math
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.errors import InputError, did_you_mean
from evenfed.labels import as_text, distinct, folded

TRAIN, VALIDATION, TEST = 0, 1, 2
LEFT_OUT = -1  # a text window that overlaps one in another part, or a row that a site's policy holds back
PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "development"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
DEFAULT_SPLIT = "60/20/20"

Shares = tuple[float, float, float]


@dataclass(frozen=True)
class Fold:
    """In place of a split: each client's rows are dealt into `count` folds, and one of those is tested."""

    count: int
    tested: int | None = None  # or none, and all rows are learned from

    def __str__(self) -> str:
        return f"{self.count} folds" if self.count > 1 else "folds of one client each"


ALL_LEARNED, ALL_TESTED = Fold(1), Fold(1, 0)


def fold_of(folds: int | str | None, tested: int | None = None) -> Fold | None:
    """Of the clients that train, under that value of --folds."""
    if folds is None:
        return None
    return Fold(folds, tested) if isinstance(folds, int) else ALL_LEARNED


def read_split(split: Any, rows: int) -> tuple[str | None, NDArray[np.int8] | None]:
    """Shares as text, or else each row's part, from labels such as "train"."""
    if isinstance(split, tuple | list) and len(split) <= 3 and all(isinstance(one, Real) for one in split):
        split = "/".join(map(str, split))
    if split is None or isinstance(split, str):
        read_shares(split)
        return split, None
    values, index = distinct(split, "split", rows)
    words = [folded(as_text(value)) for value in values]
    for word in words:
        if word not in PARTS:
            raise InputError(
                f'split has the label "{word}".{did_you_mean(word, PARTS)} Use train, validation and test.'
            )
    return None, np.array([PARTS[word] for word in words], np.int8)[index]


def read_shares(split: str | None) -> Shares:
    """Training, validation and test fractions from text such as "80/10/10", "0.8/0.1/0.1" or "80/20"."""
    try:
        shares = [float(share.strip(" %")) for share in re.split("[/,:]", split or DEFAULT_SPLIT)]
    except ValueError:
        shares = []
    if len(shares) == 2:
        shares.insert(1, 0.0)
    total = sum(shares)
    whole = math.isclose(total, 100, rel_tol=0.0101) or math.isclose(total, 1, rel_tol=0.0101)
    if len(shares) != 3 or not whole or min(shares) < 0 or shares[0] == 0:
        raise InputError(
            f'--split cannot be "{split}". Give training, validation and test shares that add up to 100, '
            f"such as {DEFAULT_SPLIT}, with the first above 0."
        )
    return shares[0] / total, shares[1] / total, shares[2] / total

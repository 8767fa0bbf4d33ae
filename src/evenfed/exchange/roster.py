"""The clients, and the parts of their rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Indexes = NDArray[np.int64]
Part = Literal["train", "validation", "test", "train+validation"]

ALL_ROWS: Part = "train+validation"  # that may be learned from
_COLUMNS = {"train": 0, "validation": 1, "test": 2}


@dataclass(frozen=True, eq=False)
class Roster:
    """Who takes part: names in sorted order, and each one's training, validation and test row counts."""

    names: tuple[str, ...]
    counts: Indexes  # (clients, 3)

    @property
    def everyone(self) -> Indexes:
        return np.arange(len(self.names))

    def rows(self, part: Part) -> Indexes:
        """Each client's number of rows in `part`."""
        if part == ALL_ROWS:
            return self.counts[:, 0] + self.counts[:, 1]
        return self.counts[:, _COLUMNS[part]].copy()

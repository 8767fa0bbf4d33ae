"""Rows as back ends use them: encoded, and contiguous by client and then by part."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfed.data.encoder import Encoder
from evenfed.data.schema import Inputs
from evenfed.data.subgroups import Subgroups

_EDGES = {"train": (0, 1), "validation": (1, 2), "test": (2, 3), "train+validation": (0, 2)}


@dataclass(frozen=True, eq=False)
class Prepared:
    """A federation after its split and encoding."""

    clients: tuple[str, ...]
    bounds: NDArray[np.int64]  # (clients, 4): where training, validation and test rows start, and the end
    inputs: Inputs
    target: np.ndarray  # what the loss sees
    truth: np.ndarray  # what metrics see
    origin: NDArray[np.int64]  # each row's position in the federation
    encoder: Encoder
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # traits of the data that call for no action
    raw: np.ndarray | None = None  # flat rows' numbers before encoding, by `origin`, for training alone
    subgroups: Subgroups | None = None
    positions: NDArray[np.int64] | None = None  # the federation's, by `origin`
    unknown: tuple[str, ...] = ()  # the target of each row whose class the model lacks

    def spans(self, part: str) -> NDArray[np.int64]:
        """Each client's first row of `part` and the row after its last, as (clients, 2)."""
        return np.ascontiguousarray(self.bounds[:, _EDGES[part]])

    def index(self, part: str) -> NDArray[np.int64]:
        """The rows of `part`, client after client."""
        return rows_in(self.spans(part))

    def source_rows(self) -> NDArray[np.int64]:
        """Each row's place in its source, which also counts the rows that were left out."""
        return self.origin if self.positions is None else self.positions[self.origin]


def rows_in(spans: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows of each span, one span after another."""
    starts, stops = spans.T
    counts = stops - starts
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)

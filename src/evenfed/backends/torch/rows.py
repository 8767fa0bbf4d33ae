"""Some clients' rows, and the order in which each client goes through its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from evenfed.data.keys import Keys, mix
from evenfed.data.prepared import rows_in
from evenfed.exchange import Indexes

Reduce = Callable[[Tensor, Indexes], Tensor]  # some rows' outputs, to what is kept of them


@dataclass(frozen=True, eq=False)
class Source:
    """Where the inputs and the targets of rows come from."""

    inputs: Callable[[Indexes], Any]  # a `Batch`
    targets: Callable[[Indexes], Tensor]
    reduce: Reduce | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of several clients, one client after another, with each client's random key."""

    index: Indexes
    counts: Indexes
    keys: Keys

    @classmethod
    def of_spans(cls, spans: Indexes, keys: Keys) -> "Rows":
        return cls(rows_in(spans), spans[:, 1] - spans[:, 0], keys)

    @cached_property
    def starts(self) -> Indexes:
        return np.cumsum(self.counts) - self.counts

    def positions(self, clients: Indexes) -> Indexes:
        """Where in `index` the rows of some of the clients lie."""
        return np.repeat(self.starts[clients], self.counts[clients]) + _ranks(self.counts[clients])

    def of(self, clients: Indexes) -> "Rows":
        return Rows(self.index[self.positions(clients)], self.counts[clients], self.keys[clients])

    def shuffled(self, draw: int) -> "Rows":
        """Each client's rows in an order that follows from its key and `draw` alone."""
        keys = mix(self.keys, draw)
        draws = mix(np.repeat(keys, self.counts), _ranks(self.counts))
        owners = np.repeat(np.arange(len(keys), dtype=np.uint64), self.counts)
        order = np.argsort(owners << np.uint64(40) | draws >> np.uint64(24), kind="stable")
        return Rows(self.index[order], self.counts, keys)

    def sample(self, most: int) -> "Rows":
        """Up to `most` of each client's rows, at random."""
        mixed = self.shuffled(2**32)  # no epoch's order
        return Rows(mixed.index[_ranks(self.counts) < most], np.minimum(self.counts, most), self.keys)

    def halves(self) -> tuple["Rows", "Rows"]:
        """Each client's first rows and its others. A single row is in both."""
        first, starts = self.counts // 2, self.starts
        front = Rows.of_spans(np.stack([starts, starts + np.maximum(first, 1)], axis=1), self.keys)
        back = Rows.of_spans(np.stack([starts + first, starts + self.counts], axis=1), mix(self.keys, 1))
        return replace(front, index=self.index[front.index]), replace(back, index=self.index[back.index])

    def padded(self, length: int) -> tuple[Indexes, NDArray[np.bool_]]:
        """A (clients, length) table of rows, and where it holds a row. Padding repeats the client's last."""
        ranks, counts = np.arange(length), self.counts[:, None]
        return self.index[self.starts[:, None] + np.minimum(ranks, counts - 1)], ranks < counts


def pieces(index: Indexes, size: int) -> Iterator[Indexes]:
    return (index[start : start + size] for start in range(0, len(index), size))


def _ranks(counts: Indexes) -> Indexes:
    """0, 1, 2, ... within each client."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)

"""Rows that are read only when they are asked for, and walking through rows a block at a time."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_CELLS = 1 << 18  # small enough for a block's temporaries to stay in the processor's cache


@dataclass(frozen=True, eq=False)
class LazyRows:
    """Stands in for an array of rows: `rows[index]` reads those rows, and no others, into an array."""

    read: Callable[[NDArray[np.int64]], np.ndarray]
    items: NDArray[np.int64]  # what `read` calls each row
    row_shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.items), *self.row_shape)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> np.ndarray:
        items = self.items[index]
        return self.read(items.reshape(-1)).reshape(items.shape + self.row_shape)


@contextmanager
def fixed_torch_seed() -> Iterator[None]:
    """Lazy rows may be augmented at random. Read them from a fixed seed, and leave torch's state alone."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def gather(values: Any, rows: NDArray[np.int64]) -> np.ndarray:
    """`values[rows]`, by the quickest route."""
    contiguous = isinstance(values, np.ndarray) and values.flags.c_contiguous
    return values.take(rows, axis=0) if contiguous else values[rows]


def take(values: Any, rows: NDArray[np.int64]) -> Any:
    """`values[rows]`, except that lazy rows stay unread."""
    return replace(values, items=values.items[rows]) if isinstance(values, LazyRows) else gather(values, rows)


def with_fields(records: Any, names: tuple[str, ...]) -> Any:
    """Only these fields of each record. Lazy rows stay unread."""
    if not isinstance(records, LazyRows):
        return records[list(names)]
    return replace(
        records, read=lambda items: records.read(items)[list(names)], dtype=records.dtype[list(names)]
    )


def blocks(rows: int, row_shape: tuple[int, ...] = ()) -> Iterator[slice]:
    """Slices that cover `rows` rows, each of a bounded number of cells."""
    step = max(1, BLOCK_CELLS // max(1, math.prod(row_shape)))
    return (slice(start, start + step) for start in range(0, rows, step))

"""Which clients train together, on which path, and on how many cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import torch

from evenfed.backends.torch.devices import CPU, isolated
from evenfed.backends.torch.plain import PlainTrainer
from evenfed.backends.torch.stacked import StackedTrainer
from evenfed.exchange import Indexes

Trainer = PlainTrainer | StackedTrainer

_STACKED_CELLS = 2**21  # the most values in a stack of models, or in one layer of its padded rows


def groups(
    counts: Indexes, stacked: StackedTrainer | None, plain: PlainTrainer, scored: Indexes | None = None
) -> Iterator[tuple[Trainer, Indexes]]:
    """The places of clients that have rows, largest first, in groups that one trainer can hold."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    longest = (counts if scored is None else np.maximum(counts, scored))[order]
    longest = np.maximum.accumulate(longest[::-1])[::-1]
    start = 0
    while start < len(order):
        room = 0 if stacked is None else _STACKED_CELLS // stacked.cells(int(longest[start]))
        yield stacked if stacked and room else plain, order[start : start + max(room, 1)]
        start += max(room, 1)


def in_threads(
    trainers: list[PlainTrainer], job: Callable[[Trainer, Indexes], None], groups: Iterable[Indexes]
) -> None:
    """Do `job` for each group, with whichever trainer is free.

    Local batches are small, so one client a core scales much better than splitting each operation.
    """
    idle: SimpleQueue[PlainTrainer] = SimpleQueue()
    for trainer in trainers:
        idle.put(trainer)

    def work(places: Indexes) -> None:
        trainer = idle.get()
        try:
            with torch.no_grad():
                job(trainer, places)
        finally:
            idle.put(trainer)

    # A new thread takes up torch's setting when it first asks for it.
    pool = ThreadPoolExecutor(len(trainers), initializer=torch.get_num_threads)
    with isolated(CPU, threads=1), pool:
        list(pool.map(work, groups))

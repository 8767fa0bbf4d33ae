"""Clients of the plain path on several cores, one client a core.

Local batches are small, so this scales much better than splitting each operation.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import torch

from evenfed.backends.torch.devices import CPU, isolated
from evenfed.backends.torch.model import TorchModel
from evenfed.backends.torch.plain import PlainTrainer
from evenfed.backends.torch.rows import Source
from evenfed.backends.torch.state import copy_with_module
from evenfed.exchange import Indexes

_MOST_COPIED_VALUES = 2**27


def pool_size(model: TorchModel, threads: int) -> int:
    """How many copies of the module are worth having."""
    if model.device != CPU or model.light:
        return 1
    return threads if threads * model.size <= _MOST_COPIED_VALUES else 1


class WorkerPool:
    """Copies of a module that makes no random draws; threads would share torch's generator."""

    def __init__(self, model: TorchModel, source: Source, size: int) -> None:
        self.size = size
        self._idle: SimpleQueue[PlainTrainer] = SimpleQueue()
        self._idle.put(PlainTrainer(model, source))
        for _ in range(size - 1):
            self._idle.put(PlainTrainer(copy_with_module(model, model.module), source))

    def share(self, job: Callable[[PlainTrainer, Indexes], None], groups: Iterable[Indexes]) -> None:
        """Do `job` for each group, with whichever copy is free."""

        def work(places: Indexes) -> None:
            trainer = self._idle.get()
            try:
                with torch.no_grad():
                    job(trainer, places)
            finally:
                self._idle.put(trainer)

        # A new thread takes up torch's setting when it first asks for it.
        with (
            isolated(CPU, threads=1),
            ThreadPoolExecutor(self.size, initializer=torch.get_num_threads) as pool,
        ):
            list(pool.map(work, groups))

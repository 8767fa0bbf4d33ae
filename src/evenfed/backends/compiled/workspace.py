"""The buffers that kernels work in, and the sharing of a job among threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from evenfed.backends.compiled.passes import CHUNK, PADDING
from evenfed.backends.compiled.simd import LANES

# Below this many vector operations (about 0.3 ms), waking a thread costs more than it saves.
PIECE_OF_WORK = 500_000
_MOST_PIECES = 32


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * columns + LANES, np.float32)
    skip = -room.ctypes.data // room.itemsize % LANES
    return room[skip : skip + rows * columns].reshape(rows, columns)


class Workspace:
    """One thread's buffers, made once."""

    def __init__(self, inputs: int, outputs: int, longest: int = 0) -> None:
        padded = -(-outputs // LANES) * LANES
        shared, local, spare = (_aligned(inputs, padded) for _ in range(3))
        shared[0, outputs:] = PADDING
        self.tables = (shared, local, spare, _aligned(CHUNK, padded), np.zeros(CHUNK, np.int64))
        self.order = np.zeros(longest, np.int64)


def cut(costs: np.ndarray) -> list[slice]:
    """Runs of clients of about equal cost. They depend on the data alone, so sums keep their bits."""
    running = np.cumsum(costs)
    whole = running[-1] if len(costs) else 0
    pieces = int(min(whole // PIECE_OF_WORK, _MOST_PIECES))
    if pieces < 2:
        return [slice(0, len(costs))]
    edges = np.searchsorted(running, np.arange(1, pieces) * (whole / pieces)) + 1
    edges = np.unique([0, *edges, len(costs)]).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


class WorkerPool:
    """Threads, each with a workspace, that take pieces of a job as they come free."""

    def __init__(self, threads: int | None, make_workspace: Callable[[], Workspace]) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.threads = threads or cores
        self._make_workspace = make_workspace
        self._pool: ThreadPoolExecutor | None = None
        self.workspaces = [make_workspace()]

    def map(self, job: Callable[[Workspace, slice], Any], pieces: Sequence[slice]) -> list[Any]:
        """`job` of each piece, in order. The calling thread works too."""
        results: list[Any] = [None] * len(pieces)
        waiting = list(enumerate(pieces))[::-1]

        def work(workspace: Workspace) -> None:
            try:
                while True:
                    try:
                        place, piece = waiting.pop()
                    except IndexError:
                        return
                    results[place] = job(workspace, piece)
            finally:
                waiting.clear()  # on Ctrl-C the others stop after their piece

        hands = min(self.threads, len(pieces))
        self.workspaces += [self._make_workspace() for _ in range(len(self.workspaces), hands)]
        others = [self._started_pool().submit(work, workspace) for workspace in self.workspaces[1:hands]]
        work(self.workspaces[0])
        for other in others:
            other.result()
        return results

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def _started_pool(self) -> ThreadPoolExecutor:
        self._pool = self._pool or ThreadPoolExecutor(self.threads - 1)
        return self._pool

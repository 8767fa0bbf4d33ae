"""The buffers that kernels work in, and the sharing of a job among threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, POINTER, c_double, c_int64, c_void_p, cast
from typing import Any

import numpy as np

from evenfed.backends.compiled.layout import (
    CALLBACK,
    CHUNK,
    HINGE,
    PADDING,
    SOFTMAX,
    SQUARED,
    Buffers,
    LossCode,
    Rows,
)
from evenfed.backends.compiled.simd import LANES
from evenfed.tasks.losses import CrossEntropy, Hinge, Loss, SquaredError

# Below this many vector operations (about 0.3 ms), waking a thread costs more than it saves.
PIECE_OF_WORK = 500_000
_MOST_PIECES = 32
KINDS = {CrossEntropy: SOFTMAX, Hinge: HINGE, SquaredError: SQUARED}  # the losses that have kernels
_CALLBACK = CFUNCTYPE(c_double, POINTER(c_int64), c_int64, c_void_p, c_void_p)


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * columns + LANES, np.float32)
    skip = -room.ctypes.data // room.itemsize % LANES
    return room[skip : skip + rows * columns].reshape(rows, columns)


def buffers(inputs: int, outputs: int, longest: int = 0, chunk: int = CHUNK) -> Buffers:
    """Room for one thread, on clients of up to `longest` rows."""
    padded = -(-outputs // LANES) * LANES
    shared, local, gradient, correction = (_aligned(inputs, padded) for _ in range(4))
    shared[0, outputs:] = PADDING
    picks, order = np.zeros(chunk, np.int64), np.zeros(longest, np.int64)
    return Buffers(shared, local, gradient, _aligned(chunk, padded), picks, order, correction)


def kernel_rows(loss: Loss, numbers: np.ndarray, codes: np.ndarray, target: np.ndarray) -> Rows:
    """Of a loss that they call back, kernels only hand on the target's address, whatever its shape."""
    if type(loss) in KINDS:
        return Rows(numbers, codes, target.astype(np.float32))
    return Rows(numbers, codes, np.ascontiguousarray(target, np.float64).reshape(-1).view(np.float32))


class Workspace:
    """One thread's first three arguments to a kernel: the loss, the rows and its buffers.

    A loss that has no kernel is called back on a client's whole batch at a time, compiled or in NumPy.
    """

    def __init__(
        self, loss: Loss, rows: Rows, target: np.ndarray, shape: tuple[int, int], longest: int
    ) -> None:
        kind, outputs = KINDS.get(type(loss), CALLBACK), shape[1]
        self.buffers = room = buffers(*shape, longest, max(longest, CHUNK) if kind == CALLBACK else CHUNK)
        self.errors = errors = list[BaseException]()

        @_CALLBACK
        def output_gradients(picks: Any, count: int, *addresses: int) -> float:
            try:
                scores, truth = room.scores[:count], target[np.ctypeslib.as_array(picks, (count,))]
                values, gradients, _ = loss.terms(scores[:, :outputs].astype(np.float64), truth)
                scores[:, :outputs], scores[:, outputs:] = gradients, 0
                return float(values.sum())
            except BaseException as error:  # it cannot pass through the kernel
                errors.append(error)
                return np.nan

        self._callback = output_gradients
        address = cast(output_gradients, c_void_p).value or 0
        if kind == CALLBACK:
            from evenfed.backends.compiled.callbacks import compiled

            address = native.address if (native := compiled(type(loss))) else address
        self.arguments = LossCode(kind, outputs, address), rows, room

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        result = kernel(*self.arguments, *arguments)
        if self.errors:
            raise self.errors[0]
        return result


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

        count = min(self.threads, len(pieces))
        self.workspaces += [self._make_workspace() for _ in range(len(self.workspaces), count)]
        self._pool = self._pool or ThreadPoolExecutor(max(self.threads - 1, 1))  # starts threads on demand
        others = [self._pool.submit(work, one) for one in self.workspaces[1:count]]
        work(self.workspaces[0])
        for other in others:
            other.result()
        return results

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

"""How kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from numba import cfunc, njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from evenfed.progress import Progress

# Kernels work in buffers that they are handed, so they need neither the GIL nor reference counts.
_SETTINGS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Numba notices a change only in a kernel's own file, and kernels call routines in others.
_HOME = Path(__file__).parent
_SOURCES = (path.read_bytes() for path in sorted(_HOME.glob("backends/**/*.py")))
_EDITION = crc32(b"".join(source for source in _SOURCES if b"@routine" in source or b"@intrinsic" in source))


class _KernelCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import SciPy and all that it can compile, which finished code does not need."""
        rtsys.initialize(target_context)
        target_context.refresh = lambda: None  # under Numba's lock, so no compiler meets it
        try:
            return super().load_overload(sig, target_context)
        finally:
            del target_context.refresh


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. Its code is kept beside the source, or else in the user's cache."""
    function.__qualname__ += f"_{_EDITION:x}"
    dispatcher = njit(**_SETTINGS)(function)
    with suppress(RuntimeError):  # no folder can be written: compile on every start
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def c_function(function: Callable[..., Any], signature: Any) -> Any:
    """A function that kernels call by its address. It may allocate, and call the kernels of tasks."""
    of_tasks = crc32(b"".join(path.read_bytes() for path in sorted(_HOME.glob("tasks/*.py"))))
    function.__qualname__ += f"_{_EDITION:x}_{of_tasks:x}"
    try:
        return cfunc(signature, cache=True, error_model="numpy")(function)
    except RuntimeError:  # as for a kernel
        return cfunc(signature, error_model="numpy")(function)


# A function that only kernels call.
routine: Any = njit(no_cpython_wrapper=True, **_SETTINGS)
# A routine that is compiled into its caller, so that constant arguments shape its loops.
inlined: Any = njit(no_cpython_wrapper=True, forceinline=True, **_SETTINGS)
# A part of one caller. Numba optimises a routine again in each caller above it, and this only once.
section: Any = njit(inline="always", **_SETTINGS)
# A routine whose sums may be reordered into vector instructions.
reduction: Any = njit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"}, **_SETTINGS)


def announce(typical: Any, progress: Progress) -> None:
    """Say so if kernels must first be compiled, going by a `typical` one."""
    folder, name = typical.stats.cache_path, typical.py_func.__qualname__
    if folder is None or not any(Path(folder).glob(f"*{name}-*.nbi")):
        progress.note("Compiling for this processor. That takes some seconds, and only the first time.")

"""A forked process has its parent's thread pools without their threads, and would wait for ever."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from evenfed.errors import InputError

is_child = False
lost_polars_threads = lost_torch_threads = False
_polars_has_threads = False


def check_polars(task: str) -> None:
    """Refuse a task that needs Polars, whose threads cannot be started again."""
    if lost_polars_threads:
        raise InputError(
            f"evenfed cannot {task} in this process: it was forked after its parent had used Polars, which "
            'would now hang. Start the workers with multiprocessing.get_context("spawn"), or use joblib.'
        )


def _before() -> None:
    global _polars_has_threads
    _polars_has_threads = "polars" in sys.modules
    if _polars_has_threads:
        with suppress(OSError):  # Linux tells whether it was more than imported
            names = [(task / "comm").read_bytes() for task in Path("/proc/self/task").iterdir()]
            _polars_has_threads = any(re.match(rb"polars-\d|async-exec|tokio", name) for name in names)


def _in_child() -> None:
    global is_child, lost_polars_threads, lost_torch_threads
    is_child, lost_torch_threads = True, "torch" in sys.modules
    lost_polars_threads |= _polars_has_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)

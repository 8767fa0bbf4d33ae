"""Kernels that are already compiled load without Numba's compiler."""

import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from evenfed.backends.compiled.layout import SQUARED
from evenfed.backends.compiled.scoring import fill_row_losses

losses = np.empty(2)
fill_row_losses(SQUARED, np.array([[3], [1]], np.float32), np.array([1, 1], np.float32), losses)
print(*losses, "numba.np.arraymath" in sys.modules)
"""


def test_a_cached_kernel_runs_without_the_compilers_imports():
    _, second = (subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) for _ in range(2))
    assert second.split() == ["2.0", "0.0", "False"]

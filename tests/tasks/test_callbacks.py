"""The compiled losses that kernels call, against the tasks' own."""

import numpy as np
import pytest

from evenfed.backends.compiled.callbacks import compiled
from evenfed.backends.compiled.simd import LANES
from evenfed.metrics.scoring import Rows
from evenfed.tasks.count import Count
from evenfed.tasks.survival import Survival


@pytest.mark.parametrize("task", [Survival(), Count(rate=2.0, unit=3.0)], ids=str)
@pytest.mark.parametrize("count", [0, 1, 7, 200, 500])
def test_any_batch_of_rows_gets_its_loss_and_gradient(task, count):
    random = np.random.default_rng(count)
    given = np.column_stack([random.poisson(2, 500), random.integers(2, size=500) + task.has_exposure / 2])
    target, _ = task.arranged(given.astype(float), Rows(np.array([0, 500])))
    picks, scores = random.permutation(500)[:count], random.normal(size=(count, LANES)).astype(np.float32)
    values, gradients, _ = task.loss().terms(scores[:, :1].astype(float), target[picks])
    function = compiled(type(task.loss())).ctypes
    pointers = [
        one.ctypes.data_as(function.argtypes[place]) for place, one in ((0, picks), (2, scores), (3, target))
    ]
    assert function(pointers[0], count, *pointers[1:]) == pytest.approx(values.sum())
    np.testing.assert_allclose(scores, np.pad(gradients, ((0, 0), (0, LANES - 1))), rtol=1e-6)

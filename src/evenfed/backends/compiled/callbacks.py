"""Cox's and Poisson's losses as C functions, which kernels call as they would any other loss.

They are compiled apart, so that runs of the usual tasks neither wait for them nor carry their code.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import carray, types

from evenfed.backends.compiled.simd import LANES
from evenfed.jit import c_function
from evenfed.tasks.count import LARGEST_LOG, Poisson
from evenfed.tasks.efron import PLACE, fill_terms
from evenfed.tasks.survival import Cox

_SIGNATURE = types.float64(
    types.CPointer(types.int64), types.int64, types.CPointer(types.float32), types.CPointer(types.float64)
)
_ANY_ROWS = 2**40  # a pointer does not say how many there are
_SPARSE = 16  # places for each row, from which a sort is quicker than a walk over them all


def _cox(picks: Any, count: int, scores: Any, target: Any) -> float:
    rows, outputs = carray(target, (_ANY_ROWS, 4)), carray(scores, (count, LANES))
    own, given = np.empty((count, 4)), np.empty(count)
    first, last = math.inf, 0.0
    for place in range(count):
        for column in range(4):
            own[place, column] = rows[picks[place], column]
        given[place] = outputs[place, 0]
        first, last = min(first, own[place, PLACE]), max(last, own[place, PLACE])
    if 0 < first <= last < first + _SPARSE * count:  # then no two rows have one place
        order, filled = np.full(int(last - first) + 1, -1), 0
        for place in range(count):
            order[int(own[place, PLACE] - first)] = place
        for place in range(len(order)):
            order[filled] = order[place]
            filled += order[place] >= 0
    else:
        order = np.argsort(own[:, PLACE])
    found = np.empty((3, count))
    fill_terms(given, own, order[:count], np.empty((count, 5)), found)
    summed = 0.0
    for place in range(count):
        summed += found[0, place]
        for lane in range(LANES):
            outputs[place, lane] = 0.0 if lane else found[1, place]
    return summed


def _poisson(picks: Any, count: int, scores: Any, target: Any) -> float:
    rows, outputs, summed = carray(target, (_ANY_ROWS, 2)), carray(scores, (count, LANES)), 0.0
    for place in range(count):
        seen, output = rows[picks[place], 0], min(np.float64(outputs[place, 0]), LARGEST_LOG)
        mean = rows[picks[place], 1] * math.exp(output)
        surprise = seen * (math.log(seen / rows[picks[place], 1]) - output) if seen else 0.0
        summed += max(surprise - seen + mean, 0.0)
        for lane in range(LANES):
            outputs[place, lane] = 0.0 if lane else mean - seen
    return summed


@cache
def compiled(loss: type) -> Any:
    """The loss's function, with its `address`; or None if it has none."""
    functions: dict[type, Any] = {Cox: _cox, Poisson: _poisson}
    return c_function(functions[loss], _SIGNATURE) if loss in functions else None

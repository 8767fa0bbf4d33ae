"""Server optimisers: how a rule's step is applied. Without one, it is simply subtracted."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from evenfed.exchange import Vector


class Optimiser(Protocol):
    def apply(self, state: Any, parameters: Vector, step: Vector, elapsed: float) -> tuple[Vector, Any]:
        """The new parameters and state. `state` starts as None, and `elapsed` runs from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Adam:
    """Adam on the rule's step, decaying on a cosine (Reddi et al., Adaptive Federated Optimization, 2021)."""

    rate: float | Vector
    penalty: float | Vector = 0.0  # adds penalty · parameters to the step
    momentum: float = 0.9
    memory: float = 0.99
    floor: float = 1e-8

    def apply(self, state: Any, parameters: Vector, step: Vector, elapsed: float) -> tuple[Vector, Any]:
        count, mean, square = state or (0, 0.0, 0.0)
        step = step + self.penalty * parameters
        count += 1
        mean = self.momentum * mean + (1 - self.momentum) * step
        square = self.memory * square + (1 - self.memory) * step**2
        direction = (
            mean / (1 - self.momentum**count) / (np.sqrt(square / (1 - self.memory**count)) + self.floor)
        )
        decay = 0.5 * (1 + math.cos(math.pi * elapsed))
        return parameters - decay * self.rate * direction, (count, mean, square)

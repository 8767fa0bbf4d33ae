"""Server optimisers: how a rule's step is applied. Without one, it is simply subtracted."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from evenfed.exchange import Vector

_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8
FIRST_GAIN, _LEAST_GAIN, _MOST_GAIN = 6.0, 1.0, 100.0
_MOMENTUM, _MEMORY, _GAIN_RATE = 0.6, 0.95, 0.5


class Optimiser(Protocol):
    def apply(self, state: Any, parameters: Vector, step: Vector, elapsed: float) -> tuple[Vector, Any]:
        """The new parameters and state. `state` starts as None, and `elapsed` runs from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Adam:
    """Adam on the rule's step, decaying on a cosine (Reddi et al., Adaptive Federated Optimization, 2021)."""

    rate: float | Vector
    penalty: float | Vector = 0.0  # adds penalty · parameters to the step

    def apply(self, state: Any, parameters: Vector, step: Vector, elapsed: float) -> tuple[Vector, Any]:
        count, mean, square = state or (0, 0.0, 0.0)
        step = step + self.penalty * parameters
        count += 1
        mean = _BETA1 * mean + (1 - _BETA1) * step
        square = _BETA2 * square + (1 - _BETA2) * step**2
        scale = np.sqrt(square / (1 - _BETA2**count)) + _EPSILON
        direction = mean / (1 - _BETA1**count) / scale
        decay = 0.5 * (1 + math.cos(math.pi * elapsed))
        return parameters - decay * self.rate * direction, (count, mean, square)


@dataclass(frozen=True, eq=False)
class AdaptiveAdam:
    """auto's for networks: Adam on the rule's step Δ (Reddi et al., 2021), in units of Δ, with a gain g:

        d = m · τ / (√v + τ),  τ = √(mean v)        g ← g · exp(cos(Δ, last d) / 2)        w ← w − g d

    The gain grows while clients still ask for the direction just taken, and shrinks once it overshot. So
    nothing depends on the scale of the inputs, the weights or the loss. With `settles_from`, that gain
    is a ceiling, which falls to nothing on a cosine if it `fades`.
    """

    settles_from: float | None = None
    fades: bool = True

    def apply(self, state: Any, parameters: Vector, step: Vector, elapsed: float) -> tuple[Vector, Any]:
        if state is None:
            mean, square, gain = (1 - _MOMENTUM) * step, step**2, self.settles_from or FIRST_GAIN
        else:
            mean = _MOMENTUM * state["mean"] + (1 - _MOMENTUM) * step
            square = _MEMORY * state["square"] + (1 - _MEMORY) * step**2
            agreement = _cosine(step, _direction(state["mean"], state["square"]))
            gain = state["gain"] * math.exp(_GAIN_RATE * agreement)
        ceiling = self.settles_from or _MOST_GAIN
        if self.settles_from is not None and self.fades:
            ceiling = ceiling * (1 + math.cos(math.pi * elapsed)) / 2
        gain = min(max(gain, _LEAST_GAIN), ceiling)
        return parameters - gain * _direction(mean, square), {"mean": mean, "square": square, "gain": gain}


def _direction(mean: Vector, square: Vector) -> Vector:
    typical = math.sqrt(square.mean()) or 1.0
    return typical * mean / (np.sqrt(square) + typical)


def _cosine(one: Vector, other: Vector) -> float:
    lengths = float(np.linalg.norm(one) * np.linalg.norm(other))
    return float(one @ other) / lengths if lengths else 0.0

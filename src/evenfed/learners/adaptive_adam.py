"""auto's server step for networks: Adam whose length finds itself."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.exchange import Vector

FIRST_GAIN, _LEAST_GAIN, _MOST_GAIN = 6.0, 1.0, 100.0
_MOMENTUM, _MEMORY, _AGILITY = 0.6, 0.95, 0.5


@dataclass(frozen=True, eq=False)
class AdaptiveAdam:
    """Adam on the rule's step Δ (Reddi et al., 2021), in units of Δ itself and with a gain g that adapts:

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
            gain = state["gain"] * math.exp(
                _AGILITY * _cosine(step, _direction(state["mean"], state["square"]))
            )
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

"""FedYogi (Reddi et al., ICLR 2021)."""

from dataclasses import dataclass

import numpy as np

from evenfed.exchange import Vector
from evenfed.rules.fedadam import FedAdam


@dataclass(frozen=True, kw_only=True)
class FedYogi(FedAdam):
    """FedAdam whose v moves by an amount that does not depend on v, and so falls slowly.

    v ← v − (1 − β₂) Δ² sign(v − Δ²)
    """

    def _second_moment(self, v: Vector, squares: Vector) -> Vector:
        return v - (1 - self.beta2) * squares * np.sign(v - squares)

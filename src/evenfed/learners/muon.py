"""Muon at the server (Jordan et al., 2024), for rounds in which each client sends one gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.exchange import Vector

_MOMENTUM = 0.9
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_DECAY_A_RUN, _MOST_DECAY = 3.0, 0.01


@dataclass(frozen=True, eq=False)
class Muon:
    """Nesterov momentum M of the rule's step, with the singular values of each tensor's part set to about 1:

        W ← (1 − r²) W − r · s · O(M) / rms(O)

    A tensor is a matrix of its first axis by the rest. Departures: the step is in units of s, the size of
    the tensor's first values, so that it suits any scale of the weights. Vectors take the same step, without
    decay. The rate r rises from 0 as the momentum fills, and if it `fades`, falls to nothing.
    """

    shapes: tuple[tuple[int, ...], ...]
    scales: tuple[float, ...]
    rate: float
    decays: bool = True
    fades: bool = False

    @classmethod
    def starting_at(
        cls, model: Vector, shapes: Sequence[tuple[int, ...]], rounds: int, decays: bool
    ) -> "Muon | None":
        """For a run of so many rounds; None if no matrix of `model` gives a scale.

        Noise adds up as r √rounds and decay as r² rounds, so with this r every run ends equally far out.
        """
        own = [math.sqrt(np.mean(one**2)) if one.ndim > 1 else 0.0 for one in _tensors(model, shapes)]
        if not any(own):
            return None
        least = min(filter(None, own))  # for vectors and zeros: a norm's gain of 1 is no measure of its step
        rate = math.sqrt(min(_DECAY_A_RUN / rounds, _MOST_DECAY))
        return cls(tuple(shapes), tuple(scale or least for scale in own), rate, decays)

    def apply(self, state: Any, parameters: Vector, step: Vector, elapsed: float) -> tuple[Vector, Any]:
        count, mean = (1, step) if state is None else (state["count"] + 1, _MOMENTUM * state["mean"] + step)
        rate = self.rate * (1 - _MOMENTUM**count) * (1 - elapsed * self.fades)
        moved, ahead = parameters.copy(), _tensors(_MOMENTUM * mean + step, self.shapes)
        for tensor, direction, scale in zip(_tensors(moved, self.shapes), ahead, self.scales, strict=True):
            if self.decays and tensor.ndim > 1:
                tensor *= 1 - rate * self.rate
            matrix = orthogonalised(direction.reshape(len(direction), -1))
            tensor -= rate * scale * math.sqrt(max(matrix.shape)) * matrix.reshape(tensor.shape).astype(float)
        return moved, {"count": count, "mean": mean}


def orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """The matrix with singular values from about 0.7 to 1.2, by Newton-Schulz. Tiny ones stay small."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = _QUINTIC
    matrix = (matrix / (np.linalg.norm(matrix) or 1.0)).astype(np.float32)
    matrix[np.abs(matrix) < 1e-9] = 0  # a dead unit's momentum fades to subnormals, which are slow
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


def _tensors(vector: Vector, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Views of the vector's trainable part."""
    pieces = np.split(vector, np.cumsum([math.prod(shape) for shape in shapes]))
    return [piece.reshape(shape or 1) for piece, shape in zip(pieces, shapes, strict=False)]

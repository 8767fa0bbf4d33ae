"""The layout of a linear model, and its predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.backends.compiled.moments import gram_side
from evenfed.backends.compiled.scoring import Owners, score_spans
from evenfed.backends.compiled.workspace import buffers
from evenfed.data.encoder import Encoder
from evenfed.data.schema import Inputs
from evenfed.errors import InputError
from evenfed.exchange import Indexes, Vector
from evenfed.exchange.model import Model, Personal, linear_weights


class LinearModel(Model):
    """A weight matrix with a row for the intercept, each number and each category level, flattened.

    It has a column for each of the task's outputs, unless the loss lets two classes share one.
    """

    def __init__(self, name: str, encoder: Encoder) -> None:
        self.spec: dict[str, Any] = {"name": name, "backend": "compiled"}
        self.width = encoder.task.loss(name).width(encoder.task.outputs)
        self.mirrored = self.width < encoder.task.outputs
        self.numbers = int(encoder.shape[0])
        self.inputs = 1 + self.numbers + encoder.levels
        self.gram_side = gram_side(self.numbers, self.inputs)
        self.size = self.trainable = self.inputs * self.width

    @property
    def tensor_sizes(self) -> tuple[int, ...]:
        return self.width, self.size - self.width

    def initial(self) -> Vector:
        return np.zeros(self.size)

    def to_tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        matrix = vector.reshape(self.inputs, self.width)
        return {"weight": np.ascontiguousarray(matrix[1:].T), "bias": matrix[0].copy()}

    def from_tensors(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        for name, shape in (("weight", (self.width, self.inputs - 1)), ("bias", (self.width,))):
            if name not in tensors or tensors[name].shape != shape:
                raise InputError(f'it has no tensor "{name}" of shape {shape}')
        return linear_weights(tensors).ravel()

    def outputs(
        self, vector: Vector, inputs: Inputs, personal: Personal | None = None, owners: Indexes | None = None
    ) -> NDArray[np.float32]:
        count = len(inputs.values)
        if personal is None or owners is None:
            owners = np.full(count, -1)
        order = np.argsort(owners, kind="stable")  # each personal model is then laid out once
        present, starts = np.unique(owners[order], return_index=True)
        spans = np.column_stack([starts, np.append(starts, count)[1:]])
        grouped, out = np.empty((count, self.width), np.float32), np.empty((count, self.width), np.float32)
        room, whose = buffers(self.inputs, self.width), self.owners(present.astype(np.int64), personal)
        score_spans(inputs.values[order], inputs.codes[order], room, vector, spans, whose, grouped)
        out[order] = grouped
        return self.by_class(out)

    def owners(self, of_span: Indexes, personal: Personal | None) -> Owners:
        if personal is None:
            return Owners(of_span, np.empty(0, np.int64), np.empty((0, 0), np.float32))
        return Owners(of_span, personal.entries[:: self.width] // self.width, personal.values)

    def by_class(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """A column for each class, also where two classes share one score."""
        return np.hstack([-scores, scores]) if self.mirrored else scores

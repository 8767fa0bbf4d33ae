"""A linear model's loss with its first two derivatives, summed over all rows that may be learned from.

They are taken in float64, by the weights of standardised inputs. With classes, the first one's weights are
held still, and the others' follow one another.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, ClassVar

import numpy as np

from evenfed.backends.risk_sets import Information
from evenfed.data.encoder import Encoder
from evenfed.data.lazy import blocks
from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import ALL_ROWS, Indexes, Part, Vector
from evenfed.exchange.aggregator import Summed
from evenfed.exchange.request import CohortRequest, Listed, Request, Setup
from evenfed.metrics.scoring import ratio
from evenfed.packing import message
from evenfed.tasks.losses import softmax

MOST_WEIGHTS = 1000  # so that a reply has 8 MB at most
_ISOLATED = 0.99  # the leverage of a row that some combination of inputs picks out alone


@message
@dataclass(slots=True, eq=False)
class Derivatives:
    """The reply to `Hessian`. They are all 0 at a client that has `declined`."""

    clients: Indexes
    declined: Vector
    loss: Vector  # one number, and for counts Pearson's statistic too
    gradient: Vector
    hessian: Vector


@message
@dataclass(slots=True, eq=False)
class Hessian(CohortRequest):
    """Report the sums at `model`."""

    model: Vector
    clients: Indexes
    min_rows: int = 1  # a site's gate sets it, where the server would see the site's own sums

    part: ClassVar[Part] = ALL_ROWS
    reply = Derivatives
    sends = "Hessian"

    def answer(self, backend: Any) -> Derivatives:
        data, side = backend.data, free_weights(backend.model)
        # Other requests sum over training rows alone, so the difference shows the validation rows' sums.
        parts = (rows_in(backend.spans[part][self.clients]) for part in ("train", "validation"))
        declined = self.min_rows > 1 and any(shows_few_rows(data, rows, self.min_rows) for rows in parts)
        sums = np.zeros(1 + backend.task.has_exposure), np.zeros(side), np.zeros((side, side))
        spans, weights = backend.spans[self.part][self.clients], self.model.reshape(backend.model.inputs, -1)
        if not declined and backend.loss.stratified:
            for span in spans:
                _add_stratum(*sums, backend, weights, np.arange(*span))
        elif not declined:
            _add_rows(*sums, backend, weights, rows_in(spans))
        return Derivatives(self.clients, np.full(len(self.clients), float(declined)), *sums)

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        side = free_weights(setup.model)
        loss = Summed((1 + setup.task.has_exposure,))
        summed = {"loss": loss, "gradient": Summed((side,)), "hessian": Summed((side, side))}
        return {"declined": Listed(low=0, high=1), **summed}

    def suits(self, setup: Setup) -> bool:
        is_linear = hasattr(setup.model, "inputs") and len(self.model) == setup.model.size
        is_small = is_linear and free_weights(setup.model) <= MOST_WEIGHTS
        return is_small and setup.loss.is_likelihood and Request.suits(self, setup)

    def client_updates(self, reply: Derivatives, roster: Any) -> int:
        return len(reply.clients)


def free_weights(model: Any) -> int:
    """The side of a linear model's Hessian."""
    return int(model.inputs * max(model.width - 1, 1))


def standardising(encoder: Encoder) -> Vector:
    """The matrix S for which `inputs @ S` are standardised. It takes weights of those to the model's own."""
    matrix = np.eye(1 + encoder.shape[0] + encoder.levels)
    if not encoder.standardize:
        numbers = np.arange(1, 1 + len(encoder.mean))
        matrix[numbers, numbers], matrix[0, numbers] = encoder.gain, -np.multiply(encoder.mean, encoder.gain)
    return matrix


def shows_few_rows(data: Prepared, rows: Indexes, fewest: int) -> bool:
    """Whether sums of products over these rows hold a figure of fewer than `fewest`, or spell out one row."""
    if not len(rows):
        return False
    values, encoder = data.inputs.values[rows], data.encoder
    # A product of two inputs, less their usual values, is a sum over the rows where both are unusual.
    unusual = values != np.sort(values, axis=0)[len(rows) // 2]
    two_valued = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
    marks = [np.ones((len(rows), 1), bool), unusual, ~unusual[:, two_valued]]
    marks += [codes[:, None] == np.unique(codes) for codes in data.inputs.codes[rows].T]
    marked = np.hstack(marks)
    some = (marked[block].astype(np.float64) for block in blocks(len(rows), marked.shape[1:]))
    together = np.asarray(sum(block.T @ block for block in some))
    if ((together > 0) & (together < fewest)).any():
        return True
    scaling = standardising(encoder)
    gram = scaling.T @ sum(inputs.T @ inputs for _, inputs in _dense_blocks(data, rows)) @ scaling
    inverse = scaling @ np.linalg.pinv(gram, 1e-12, hermitian=True) @ scaling.T
    return any(
        (inputs @ inverse * inputs).sum(axis=1).max() > _ISOLATED for _, inputs in _dense_blocks(data, rows)
    )


def _add_rows(
    loss: Vector, gradient: Vector, hessian: Vector, backend: Any, weights: Vector, rows: Indexes
) -> None:
    data, (size, width) = backend.data, weights.shape
    free = range(1, width) if backend.classes else range(width)
    scaling = None if data.encoder.standardize else standardising(data.encoder)
    by_class = hessian.reshape(len(free), size, len(free), size)
    for some, inputs in _dense_blocks(data, rows[data.target[rows] >= 0] if backend.classes else rows):
        outputs, target = inputs @ weights, data.target[some]
        inputs = inputs if scaling is None else inputs @ scaling
        gradients, own = backend.loss.gradient(outputs, target), backend.loss.hessian(outputs, target)
        loss[0] += backend.loss.value(outputs, target).sum()
        if len(loss) > 1:
            loss[1] += ratio(gradients**2, own).sum()
        gradient += (gradients[:, free].T @ inputs).ravel()
        probabilities = softmax(outputs)
        for (i, first), (j, second) in combinations_with_replacement(enumerate(free), 2):
            factors = own[:, first] if i == j else -probabilities[:, first] * probabilities[:, second]
            by_class[i, :, j] += inputs.T @ (factors[:, None] * inputs)
            by_class[j, :, i] = by_class[i, :, j]


def _add_stratum(
    loss: Vector, gradient: Vector, hessian: Vector, backend: Any, weights: Vector, rows: Indexes
) -> None:
    data, target = backend.data, backend.data.target[rows]
    if not target[:, 1].any():
        return
    scaling = None if data.encoder.standardize else standardising(data.encoder)
    # Measured from a row that is in every risk set, an input that never varies here adds exactly nothing.
    ((_, origin),) = _dense_blocks(data, rows[target[:, 0].argmax(), None])
    outputs = np.vstack([(inputs - origin) @ weights for _, inputs in _dense_blocks(data, rows)])
    values, gradients, _ = backend.loss.terms(outputs, target)
    information = Information(target, outputs[:, 0], gradients[:, 0], len(gradient))
    loss += values.sum()
    for some, inputs in _dense_blocks(data, rows):
        inputs = inputs - origin if scaling is None else (inputs - origin) @ scaling
        gradient += gradients[some - rows[0], 0] @ inputs
        information.add(some - rows[0], inputs)
    hessian += information.matrix()


def _dense_blocks(data: Prepared, rows: Indexes) -> Iterator[tuple[Indexes, Vector]]:
    """Some rows at a time, with their inputs: the intercept's, the numbers, and one for each category."""
    numbers, codes = data.inputs.values, data.inputs.codes
    dense = 1 + numbers.shape[1]
    for block in blocks(len(rows), (dense + data.encoder.levels,)):
        some = rows[block]
        inputs = np.zeros((len(some), dense + data.encoder.levels))
        inputs[:, 0], inputs[:, 1:dense] = 1, numbers[some]
        places, columns = np.nonzero(codes[some] >= 0)
        inputs[places, dense + codes[some[places], columns]] = 1
        yield some, inputs

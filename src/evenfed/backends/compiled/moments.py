"""Second moments of the training rows, which precondition the server's solver."""

from collections.abc import Iterator

import numpy as np

from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import Indexes, Vector

# A Gram matrix costs the square of its side for each row, so wide inputs get their diagonal alone.
_MOST_WITH_LEVELS = 256
_MOST_NUMBERS = 1024
_CELLS_AT_ONCE = 2**20
_MOST_SITES = 16  # so few clients may be real sites, or a rehearsal of them, and report what sites would
_ISOLATED = 0.99  # the leverage of a row that some combination of inputs picks out alone


def gram_side(numbers: int, inputs: int) -> int:
    """How many leading inputs get a Gram matrix."""
    return inputs if inputs <= _MOST_WITH_LEVELS else 1 + numbers if numbers < _MOST_NUMBERS else 1


def second_moments(data: Prepared, spans: Indexes) -> tuple[Vector, Vector]:
    """Σ x xᵀ over the leading inputs, and Σ x² of the others."""
    if len(data.clients) > _MOST_SITES:
        return _sums(data, rows_in(spans))
    parts = [_sums_that_hide_rows(data, np.arange(*span)) for span in spans]
    return np.add.reduce([gram for gram, _ in parts]), np.add.reduce([squares for _, squares in parts])


def _sums_that_hide_rows(data: Prepared, rows: Indexes) -> tuple[Vector, Vector]:
    """A Gram matrix spells out any row that is alone in a category or in lacking a value.

    Such rows count toward each input's mean and variance, and are left out of the covariances.
    """
    gram, squares = _sums(data, rows)
    if not len(rows) or not np.isfinite(gram).all():
        return gram, squares
    scale = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
    sizes, axes = np.linalg.eigh(gram / np.outer(scale, scale))
    whiten = axes[:, sizes > 1e-10] / np.sqrt(sizes[sizes > 1e-10]) / scale[:, None]
    kept = np.zeros_like(gram)
    for block, _ in _blocks(data, rows):
        common = block[np.square(block[:, : len(gram)] @ whiten).sum(axis=1) < _ISOLATED, : len(gram)]
        kept += common.T @ common
    hidden = kept - np.outer(kept[0], kept[0]) / max(kept[0, 0], 1) + np.outer(gram[0], gram[0]) / len(rows)
    np.fill_diagonal(hidden, np.diag(gram))
    return hidden, squares


def _sums(data: Prepared, training: Indexes) -> tuple[Vector, Vector]:
    dense, inputs, side = _widths(data)
    gram, squares = np.zeros((side, side)), np.zeros(inputs)
    for block, levels in _blocks(data, training):
        gram += block[:, :side].T @ block[:, :side]
        squares[:dense] += np.einsum("ij,ij->j", block[:, :dense], block[:, :dense])
        squares += np.bincount(levels, minlength=inputs)
    return gram, squares[side:]


def _blocks(data: Prepared, training: Indexes) -> Iterator[tuple[Vector, np.ndarray]]:
    """Some rows' leading inputs at a time, with the inputs that their categories set."""
    numbers, codes = data.inputs.values, data.inputs.codes
    dense, _, side = _widths(data)
    stride = max(_CELLS_AT_ONCE // max(side, dense), 1)
    for start in range(0, len(training), stride):
        rows = training[start : start + stride]
        block = np.zeros((len(rows), max(side, dense)))
        block[:, 0], block[:, 1:dense] = 1, numbers[rows]
        places, columns = np.nonzero(codes[rows] >= 0)
        levels = dense + codes[rows[places], columns]
        if side > dense:
            block[places, levels] = 1
        yield block, levels


def _widths(data: Prepared) -> tuple[int, int, int]:
    dense = 1 + data.inputs.values.shape[1]
    return dense, dense + data.encoder.levels, gram_side(dense - 1, dense + data.encoder.levels)

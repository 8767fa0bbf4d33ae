"""Sums of powers of rows' results, from which the noise of any client's score follows.

A score is a mean over strata of the mean of a value that each row has. Accuracy and errors have one stratum,
balanced accuracy has one for each class, and AUC two: a class's rows and the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfed.packing import message

POWERS = 5  # from 0, which counts the rows, to 4


@message
@dataclass(eq=False)
class Strata:
    """A cell for each stratum in which a client has rows, client by client."""

    held: NDArray[np.int64]  # each client's number of cells
    kinds: NDArray[np.int64]  # each cell's stratum
    sums: NDArray[np.float64]  # (cells, POWERS)
    ties: NDArray[np.float64]  # AUC: the share of each cell's pairs that are tied

    @classmethod
    def of(
        cls,
        clients: int,
        owners: np.ndarray,
        kinds: np.ndarray,
        sums: np.ndarray,
        ties: np.ndarray | None = None,
    ) -> "Strata":
        """From cells in any order of their owners, and maybe empty."""
        filled = np.flatnonzero(sums[:, 0])
        order = filled[np.argsort(owners[filled], kind="stable")]
        ties = np.zeros(len(order)) if ties is None else ties[order]
        return cls(np.bincount(owners[order], minlength=clients), kinds[order], sums[order], ties)

    @classmethod
    def join(cls, parts: Sequence["Strata | None"]) -> "Strata":
        """Sites' as one, in order. None is one client that did not answer."""
        absent = cls(np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros((0, POWERS)), np.zeros(0))
        return cls(*map(np.concatenate, zip(*(vars(part or absent).values() for part in parts), strict=True)))


def power_sums(values: np.ndarray, cell: np.ndarray, cells: int) -> NDArray[np.float64]:
    """From each row's value and the cell that it is in."""
    sums, raised = np.empty((cells, POWERS)), np.ones(len(values))
    for power in range(POWERS):
        sums[:, power] = np.bincount(cell, raised, cells)
        raised *= values
    return sums

"""Counts, means and centred sums of squares, which add up without losing precision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfed.errors import InputError


@dataclass(frozen=True, eq=False)
class Moments:
    """For each column, over the cells that are not missing."""

    count: NDArray[np.int64]
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]  # the sum of squared distances from the mean

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        return cls(np.zeros(columns, np.int64), np.zeros(columns), np.zeros(columns))

    @classmethod
    def of(cls, block: np.ndarray) -> "Moments":
        """The moments of a (rows, columns) block."""
        cells = np.array(block.T, np.float64, order="C")
        missing = np.isnan(cells)
        count = len(block) - np.count_nonzero(missing, axis=1)
        mean = np.zeros(len(cells))
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(2):  # the second pass removes the first one's rounding, so a constant is exact
                cells[missing] = 0
                shift = cells.sum(axis=1) / np.maximum(count, 1)
                cells -= shift[:, None]
                mean += shift
            cells[missing] = 0
            return cls(count.astype(np.int64), mean, np.einsum("ij,ij->i", cells, cells))

    @classmethod
    def stacked(cls, each: Sequence["Moments"]) -> "Moments":
        """Several clients' moments, with a row for each."""
        return cls(*map(np.stack, zip(*((one.count, one.mean, one.squares) for one in each), strict=True)))

    def column(self, index: int) -> "Moments":
        """Of stacked moments: one column, with an entry for each client."""
        return Moments(self.count[:, index], self.mean[:, index], self.squares[:, index])

    def __add__(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's pairwise update."""
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            shift = other.mean - self.mean
            between = shift * (self.count * share) * shift
            return Moments(count, self.mean + shift * share, self.squares + other.squares + between)

    def pick(self, columns: np.ndarray) -> "Moments":
        """These columns, where -1 gives one that has no cells."""
        return Moments(*(np.append(each, 0)[columns] for each in (self.count, self.mean, self.squares)))

    def pooled(self, groups: int) -> "Moments":
        """The columns joined into `groups` equal, consecutive runs."""
        count, mean, squares = (each.reshape(groups, -1) for each in (self.count, self.mean, self.squares))
        total = count.sum(axis=1)
        centre = (count * mean).sum(axis=1) / np.maximum(total, 1)
        return Moments(total, centre, (squares + count * (mean - centre[:, None]) ** 2).sum(axis=1))

    def spread(self) -> NDArray[np.float64]:
        """The population's standard deviation, and 0 where it is no more than rounding."""
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        return np.where(std <= 1e-14 * np.abs(self.mean), 0.0, std)


def too_large(name: str) -> InputError:
    return InputError(
        f'A value of "{name}" is too large for the 32-bit numbers that models use. Correct it, or rescale it.'
    )

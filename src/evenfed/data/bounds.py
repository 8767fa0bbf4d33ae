"""The range outside which a number is wild: so far from the rest of its column that it would flatten it.

Bounds come from order statistics, which a wild cell cannot move. They are round, and so quote none.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from evenfed.data.lazy import blocks, gather

Bounds = NDArray[np.float64]  # (2, columns): low and high. NaN where too few cells tell, and inf for none

CODE = re.compile(r"-?(9+[78]?|88+|77+|666+)(\.9+)?|-[1-8]")  # that people write for missing
_SAMPLE_CELLS, _SAMPLE_ROWS = 1 << 21, 20_000
_FEWEST_CELLS = 20
_FEWEST_OF_A_CLIENT = 3
_FEW_VALUES = 12
_NOISE = 1e-9  # a smaller number may be a zero with a rounding error
_DECADE = 3652.0  # in days


def find_bounds(
    values: np.ndarray, rows: NDArray[np.int64], dates: NDArray[np.bool_] | None = None
) -> Bounds:
    """From an even sample of `rows`. Dates get decades of room, as new rows come later."""
    width = values.shape[1]
    most = max(200, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(width, 1)))
    sample = np.array(gather(values, rows[:: len(rows) // most + 1]).T, np.float64, order="C")
    sample.sort()
    bounds = np.full((2, width), np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        for column, cells in enumerate(sample):
            cells = cells[: np.searchsorted(cells, np.inf)]
            if len(cells) >= _FEWEST_CELLS and np.isfinite(size := _size_limit(cells)):
                low, high = _fences(cells, _DECADE if dates is not None and dates[column] else 0)
                bounds[:, column] = max(low, -size), min(high, size)
    return bounds


def _size_limit(cells: np.ndarray) -> float:
    """A power of two in the first wide gap that only a few cells lie beyond.

    On a log scale the gap must be as long as the way from the median to it, which a heavy tail's is not.
    """
    sizes = np.sort(np.abs(cells))
    sizes = sizes[np.searchsorted(sizes, _NOISE) :]
    if (count := len(sizes)) < 3:
        return np.nan
    median, upper = np.log2(sizes[[(count - 1) // 2, (count - 1) * 3 // 4]])
    # The tail of a short column is less well known, and so is that of one that is mostly one value.
    margin = 10 if count < _FEWEST_CELLS else 6 if 2 * count < len(cells) else 2
    margin = max(margin, 4 * (count < 100 or median == upper))
    tail = np.log2(sizes[-1 - max(count // 10, 1) :])
    ends = np.ceil(np.maximum(np.maximum(tail + 1, 2 * tail - median), upper + margin))
    following, beyond = np.append(tail[1:], np.inf), np.arange(len(tail))[::-1]
    is_gap = (following >= ends) & ((beyond <= max(0.03 * count, 1)) | (following - tail > 12))
    for gap in np.flatnonzero(is_gap[:-1]):
        far = tail[gap + 1 :]
        # Among a few fixed values, such as doses, several rows may well have a large one.
        is_level = len(far) >= 3 and far[0] - tail[gap] < 6 and len(np.unique(sizes)) <= _FEW_VALUES
        is_true = is_level or _is_a_group(far - tail[gap], count, 1.4)
        if not is_true or CODE.fullmatch(f"{2 ** far[0]:.12g}"):
            return float(2 ** ends[gap])
    return float(2 ** ends[-1])


def _is_a_group(distances: np.ndarray, cells: int, scatter: float = 2) -> bool:
    """Whether far cells are several and scattered, as the very ill are. Slips of one kind lie together."""
    if len(distances) < max(3, cells / 250):
        return False
    near, far = np.quantile(distances, [0.1, 0.9])
    return bool(scatter * near < far < 12 * near)


def _fences(ordered: np.ndarray, least_width: float) -> tuple[float, float]:
    """For a column that keeps close to its median, such as heights: there, 1.75 is as far out as 1750."""
    middle = ordered[len(ordered) // 20 : -(len(ordered) // 20)]
    low, lower, median, upper, high = middle[np.arange(5) * (len(middle) - 1) // 4]
    is_smooth = len(ordered) >= 50 and 8 * (upper - lower) > high - low
    if not is_smooth or high - low > 0.75 * abs(median) or np.count_nonzero(np.diff(middle)) < 8:
        return -np.inf, np.inf
    width = max(high - low, least_width)
    step = 2 ** np.floor(np.log2(width / 2))
    below, above = np.floor((low - 4 * width) / step) * step, np.ceil((high + 4 * width) / step) * step
    # A tail that runs on without a gap is the column's own.
    tails = np.diff(np.searchsorted(ordered, [below, low - 2 * width, high + 2 * width, above]))
    is_low = tails[0] or _is_a_group(low - ordered[ordered <= below], len(ordered))
    is_high = tails[2] or _is_a_group(ordered[ordered >= above] - high, len(ordered))
    return -np.inf if is_low else below, np.inf if is_high else above


def widest(each: np.ndarray) -> Bounds:
    """The bounds that hold all of several, which are stacked."""
    return np.array([np.fmin.reduce(each[:, 0]), np.fmax.reduce(each[:, 1])])


def is_wild(cells: np.ndarray, bounds: Bounds) -> NDArray[np.bool_]:
    return (cells <= bounds[0]) | (cells >= bounds[1])


def without_wild(cells: np.ndarray, bounds: Bounds) -> np.ndarray:
    """A (rows, columns) block in which wild cells are missing."""
    return np.where(wild, np.nan, cells) if bounds.size and (wild := is_wild(cells, bounds)).any() else cells


def wild_cells(values: np.ndarray, bounds: Bounds) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of the wild cells, a block at a time."""
    for block in blocks(len(values), values.shape[1:]):
        if (wild := is_wild(values[block], bounds)).any():
            rows, columns = np.nonzero(wild)
            yield rows + block.start, columns


def is_a_clients_scale(cells: np.ndarray, owners: np.ndarray, bounds: Bounds) -> bool:
    """Whether most cells of some client are wild, in one column. Then that is its unit or its nature."""
    wild = np.bincount(owners, is_wild(cells, bounds))
    return bool(((wild >= _FEWEST_OF_A_CLIENT) & (2 * wild > np.bincount(owners, ~np.isnan(cells)))).any())

"""The guess that a regression must beat under the user's own loss, for which a mean may be a straw man."""

from typing import Any

import numpy as np

from evenfed.exchange import ALL_ROWS


def best_constants(backend: Any, usual: np.ndarray) -> np.ndarray:
    """For test rows: whichever of their client's mean, its log and its median has the least loss there."""
    rows, target = backend._rows_of(ALL_ROWS), backend.data.target[backend.data.index(ALL_ROWS)]
    ordered = np.append(target[np.lexsort((target, rows.owners))], np.nan)
    means = rows.means(target)
    with np.errstate(all="ignore"):
        tried = np.array([means, np.log(means), ordered[rows.bounds[:-1] + rows.counts // 2]], np.float32)
    losses = [rows.means(backend.row_losses(rows.repeat(one)[:, None], target)) for one in tried]
    best = np.nan_to_num(np.where(np.isfinite(tried), losses, np.inf), nan=np.inf).argmin(axis=0)
    owners = backend._rows_of("test").owners
    return np.where(rows.counts[owners, None] > 0, tried[best[owners], owners, None], usual)

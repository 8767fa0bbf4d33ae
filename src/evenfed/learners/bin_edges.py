"""Bins of about equal counts, from counts on a grid that is refined where rows are dense."""

from typing import Any

import numpy as np

from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.exchange import Indexes, Request, Vector
from evenfed.exchange.boosting import CountCells, Counts
from evenfed.exchange.forest import NO_EDGE, Bins

ROUNDS = 4
_POINTS = 1024
_FEWEST_ROWS = 3  # in a bin, and in a cell of the grid that is refined


class BinEdges(Learner):
    """It starts from each column's mean and spread, on a grid that is even near the mean and then widens."""

    saved = ("grid", "round", "done", "bins")

    def __init__(
        self, clients: Indexes, centres: Vector, spreads: Vector, levels: Indexes, most: int
    ) -> None:
        self._clients, self._levels, self._most = clients, levels, most
        steps = np.sinh(np.linspace(-7, 7, _POINTS)) / 4
        self.grid = _as_float32(centres[:, None] + spreads[:, None] * steps)
        self.round, self.done = 0, False
        self.bins: Any = None

    def requests(self) -> list[Request]:
        return [CountCells(self._clients, self.grid)]

    def receive(self, replies: list[Counts], log: Log) -> None:
        (counts,), self.round = replies, self.round + 1
        columns = list(zip(self.grid.astype(np.float64), counts.numbers, strict=True))
        if self.round < ROUNDS and columns:
            self.grid = _as_float32(np.array([_refined(*column, self._most) for column in columns]))
            return
        edges = [np.unique(_as_float32(_gaps(*column, self._most).mean(axis=0))) for column in columns]
        padded = np.full((len(edges), max([1, *map(len, edges)])), NO_EDGE)
        for row, own in zip(padded, edges, strict=True):
            row[: len(own)] = own
        by_column = np.split(counts.levels, np.cumsum(self._levels))[:-1]
        levels = [_level_bins(rows, self._most) for rows in by_column]
        sizes = [len(own) + 2 for own in edges] + [int(own.max(initial=0)) + 1 for own in levels]
        self.bins = Bins(padded, np.concatenate([np.zeros(0, np.uint8), *levels]), np.array(sizes, np.int64))
        self.done = True


def _as_float32(points: Vector) -> np.ndarray:
    return np.clip(points, -NO_EDGE / 2, NO_EDGE / 2).astype(np.float32)


def _refined(points: Vector, counts: Vector, bins: int) -> Vector:
    """As many points again: the ends of runs of light cells, and the rest inside the heavy cells."""
    heavy = np.flatnonzero(counts[1:-1] > max(counts.sum() / bins / 2, _FEWEST_ROWS))
    kept = np.unique(np.concatenate([*_gaps(points, counts, _POINTS // 3), points[heavy], points[heavy + 1]]))
    if len(kept) >= _POINTS or not len(heavy):
        return points
    shares = counts[1:-1][heavy] / counts[1:-1][heavy].sum()
    extra = (shares * (_POINTS - len(kept))).astype(int)
    cell, place = np.repeat(heavy, extra), np.arange(extra.sum()) - np.repeat(np.cumsum(extra) - extra, extra)
    inside = points[cell] + np.diff(points)[cell] * (place + 1) / np.repeat(extra + 1, extra)
    found = np.sort(np.concatenate([kept, inside]))
    return np.pad(found, (0, _POINTS - len(found)), mode="edge")


def _gaps(points: Vector, counts: Vector, bins: int) -> Vector:
    """Where runs of cells end, and where the next begin. A cell with a bin's worth of rows is a run."""
    filled = np.flatnonzero(counts)
    if len(filled) < 2:
        return np.zeros((2, 0))
    rows = counts[filled]
    share = max(rows.sum() / bins, _FEWEST_ROWS)
    for _ in range(8):  # what is left for the other cells, once the large ones have theirs
        share = max(np.minimum(rows, share).sum() / bins, _FEWEST_ROWS)
    capped = np.minimum(rows, share)
    share = max(share, capped.sum() / bins)
    runs = ((np.cumsum(capped) - capped / 2) // share).astype(int)
    cuts = np.flatnonzero(np.diff(runs))[: bins - 1]
    return points[[filled[cuts], filled[cuts + 1] - 1]]


def _level_bins(rows: Vector, bins: int) -> np.ndarray:
    commonest = np.argsort(-rows, kind="stable")[:bins]
    commonest = np.sort(commonest[rows[commonest] >= _FEWEST_ROWS])
    found = np.zeros(len(rows), np.uint8)
    found[commonest] = 1 + np.arange(len(commonest))
    return found

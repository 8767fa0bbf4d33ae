"""Which subgroups a site may report on, so that no figure is over a few rows, even by subtraction."""

from typing import Any, NamedTuple

import numpy as np


class Reported(NamedTuple):
    """Each is of (rows, columns)."""

    codes: np.ndarray  # into a column's values, with one more for no value
    shown: np.ndarray
    by_class: np.ndarray  # also in the figures that are taken class by class


def reported(subgroups: Any, classes: np.ndarray | None, fewest: int) -> Reported:
    """Of some rows' `Subgroups`. It follows from the rows alone, so no two requests differ by a few."""
    codes = subgroups.codes % [len(values) + 1 for values in subgroups.values]
    shown = _reportable(codes, fewest)
    return Reported(codes, shown, shown if classes is None else _reportable(codes, fewest, classes, shown))


def _reportable(
    codes: np.ndarray, fewest: int, classes: np.ndarray | None = None, among: np.ndarray | None = None
) -> np.ndarray:
    """Whether each row's group is reported, for `codes` of (rows, columns), which count from 0.

    With `classes`, each class of a group counts by itself. Only groups that are marked in `among` may pass.
    """
    shown = np.ones(codes.shape, bool) if among is None else among.copy()
    if fewest <= 1 or not len(codes):
        return shown
    kinds = np.zeros(len(codes), np.int64) if classes is None else np.unique(classes, return_inverse=True)[1]
    for column, own in enumerate(codes.T):
        counts = _crossed(own, kinds)
        hidden = _hidden(counts, np.bincount(own, ~shown[:, column]) > 0, fewest)
        shown[:, column] = ~hidden[own]
        cells = np.where(shown, codes + 1, 0)  # what is hidden shows as one more group
        for kind in range(counts.shape[1]):
            *earlier, last = cells[kinds == kind, : column + 1].T
            if any(_has_small_cut(_crossed(one, last), fewest) for one in earlier):
                shown[:, column] = False
    return shown


def _crossed(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    counts = np.zeros((one.max() + 1, other.max() + 1), np.int64)
    np.add.at(counts, (one, other), 1)
    return counts


def _hidden(counts: np.ndarray, hidden: np.ndarray, fewest: int) -> np.ndarray:
    """The small groups, and the next smallest until the site's total less the others is not small either."""

    def are_few(rows: np.ndarray) -> np.ndarray:
        return (rows > 0) & (rows < fewest)

    hidden = hidden | are_few(counts).any(axis=1)
    while len(others := np.flatnonzero(~hidden & counts[:, are_few(counts[hidden].sum(axis=0))].any(axis=1))):
        hidden[others[counts[others].sum(axis=1).argmin()]] = True
    return hidden


def _has_small_cut(crossed: np.ndarray, fewest: int) -> bool:
    """Whether some groups of one column and some of another differ by a few rows.

    Such rows are a cut of the graph in which each row joins its two groups. Stoer and Wagner's search.
    """
    links = np.pad(crossed, ((0, crossed.shape[1]), (crossed.shape[0], 0)))
    links += links.T
    while links.any():
        order = [int(links.any(axis=1).argmax())]
        while True:
            pull = links[order].sum(axis=0)
            pull[order] = 0
            if not pull.any():
                break
            order.append(int(pull.argmax()))
        before, last = order[-2:]
        if links[last].sum() < fewest:
            return True
        links[before] += links[last]
        links[:, before] += links[:, last]
        links[last] = links[:, last] = links[before, before] = 0
    return False

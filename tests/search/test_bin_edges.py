import numpy as np
import pytest

from evenfed.engine.log import Log
from evenfed.exchange.boosting import Counts
from evenfed.learners.bin_edges import BinEdges

RANDOM = np.random.default_rng(0)


def agreed(cells, most, levels=()):
    """The bins, and how many cells fall in each of the number column's."""
    cells = np.float32(cells)
    learner = BinEdges(
        np.arange(1), cells.mean(keepdims=True), cells.std(keepdims=True), np.array([len(levels)]), most
    )
    while not learner.done:
        (grid,) = learner.requests()[0].grid
        counts = np.bincount(np.searchsorted(grid, cells), minlength=len(grid) + 1)
        learner.receive([Counts(np.arange(1), counts[None] * 1.0, np.array(levels, float))], Log())
    bins = learner.bins
    assert bins.fit(1, np.array([len(levels)]))
    return bins, np.bincount(np.searchsorted(bins.edges[0], cells))


@pytest.mark.parametrize(
    "cells",
    [
        RANDOM.normal(size=20_000),
        RANDOM.lognormal(0, 3, 20_000),
        np.append(RANDOM.normal(size=20_000), 1e7),
        RANDOM.normal(RANDOM.integers(2, size=20_000) * 1000),
    ],
    ids=["normal", "heavy tail", "one wild cell", "two far clusters"],
)
def test_bins_hold_about_equal_counts(cells):
    _, counts = agreed(cells, 50)
    assert 45 <= len(counts) <= 50
    assert counts.max() < 1.6 * len(cells) / 50


def test_few_values_each_get_a_bin_however_unequal_their_counts():
    rows = [9000, 500, 40, 3, 7]
    bins, counts = agreed(np.repeat([0, 1, 2, 3, 50], rows), 64)
    assert counts.tolist() == rows
    assert bins.edges[0] == pytest.approx([0.5, 1.5, 2.5, 26.5], rel=0.02)


def test_a_value_that_most_rows_have_leaves_the_bins_to_the_rest():
    _, counts = agreed(np.append(np.zeros(18_000), RANDOM.uniform(1, 2, 2000)), 21)
    assert counts[0] == 18_000
    assert len(counts) >= 19
    assert counts[1:].max() < 200


def test_a_constant_has_one_bin_and_only_the_commonest_levels_have_theirs():
    bins, counts = agreed(np.full(100, 7.0), 3, levels=[5, 90, 2, 40, 60, 0])
    assert counts.tolist() == [100]
    assert bins.levels.tolist() == [0, 1, 0, 2, 3, 0]
    assert bins.sizes.tolist() == [2, 4]

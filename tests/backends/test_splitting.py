from itertools import product

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_array_equal

from evenfed.backends.splitting import split_leaves, splitter
from evenfed.exchange.forest import COLUMN, NODE_SIZE, lanes_for
from tests.backends.trees.twin import goes_right


def split(cells, is_number, fewest=1, l2=1.0, sizes=None, salt=0):
    """The root's column, its bins that go right, its gain and its children's sums; or None."""
    cells = np.array(cells, float)
    width, sizes = cells.shape[1] // 2, np.array(sizes or [len(cells)])
    cells = np.pad(cells, [(0, 0), (0, lanes_for(width) - cells.shape[1])])
    nodes, totals, gains = np.zeros((3, NODE_SIZE), np.uint16), np.zeros((3, cells.shape[1])), np.zeros(3)
    how = splitter(sizes, len(sizes) * is_number, width, fewest, l2)
    if split_leaves(how, salt, cells, np.arange(len(sizes)), nodes, 1, totals, gains) == 1:
        return None
    column = nodes[0, COLUMN]
    return column, goes_right(nodes[0])[: sizes[column]], gains[0], totals[1:, : 1 + 2 * width]


def gain(cells, right, l2=1.0):
    width = cells.shape[1] // 2
    sides = cells[~right].sum(axis=0), cells[right].sum(axis=0), cells.sum(axis=0)
    scores = [(side[1 : 1 + width] ** 2 / (side[1 + width :] + l2)).sum() for side in sides]
    return scores[0] + scores[1] - scores[2]


def test_a_hand_worked_split_puts_missing_cells_with_their_like_and_the_threshold_midway():
    cells = [[2, 4, 2], [3, -6, 3], [0, 0, 0], [0, 0, 0], [1, 2, 1]]
    _, right, found, totals = split(cells, is_number=True)
    assert right == [True, False, False, True, True]
    assert found == 36 / 4 + 36 / 4 - 0
    assert totals.tolist() == [[3, -6, 3], [3, 6, 3]]


def test_missing_cells_can_be_split_from_all_the_rest():
    assert split([[4, 8, 4], [3, -3, 3], [3, -3, 3]], is_number=True)[1] == [False, True, True]


@pytest.mark.parametrize(("rows", "side"), [((9, 2), False), ((2, 9), True)])
@pytest.mark.parametrize("is_number", [True, False])
def test_a_bin_that_no_row_had_follows_most_rows(rows, side, is_number):
    cells = [[0, 0, 0], [rows[0], -5, rows[0]], [rows[1], 5, rows[1]]]
    assert split(cells, is_number)[1] == [side, False, True]


def test_no_leaf_has_too_few_rows_and_no_split_gains_nothing():
    cells = [[0, 0, 0], [2, -9, 2], [5, 1, 5], [5, 5, 5]]
    assert split(cells, True, fewest=2)[1] == [True, False, True, True]
    assert split(cells, True, fewest=3)[1] == [False, False, False, True]
    assert split(cells, True, fewest=6) is None
    assert split([[0, 0, 0], [5, 5, 5], [5, 5, 5]], True) is None


@given(st.integers(0, 2**30), st.integers(1, 3), st.booleans())
def test_with_many_rows_the_split_is_the_best_of_all(seed, width, is_number):
    random, width = np.random.default_rng(seed), width if is_number else 1
    rows = np.full((7, 1), 1000)
    cells = np.hstack([rows, random.integers(-300, 300, (7, width)), np.tile(rows / 4, width)])
    if is_number:
        ways = [[missing, *(np.arange(6) >= cut)] for missing in (False, True) for cut in range(7)]
    else:
        ways = product((False, True), repeat=7)
    _, right, found, totals = split(cells, is_number, l2=0.001, salt=seed)
    assert found == pytest.approx(max(gain(cells, np.array(way), 0.001) for way in ways))
    assert found == pytest.approx(gain(cells, np.array(right), 0.001))
    assert_array_equal(totals, [cells[~np.array(right)].sum(axis=0), cells[np.array(right)].sum(axis=0)])


def test_with_few_rows_every_threshold_gets_its_turn_and_a_far_better_column_always_wins():
    slope = np.arange(20) - 9.5
    strong, weak = ([[0, 0, 0], *([2, scale * one, 2] for one in slope)] for scale in (1, 0.5))
    found = [split(weak + strong, True, sizes=[21, 21], salt=salt) for salt in range(100)]
    assert {one[0] for one in found} == {1}
    assert {one[1][1:].count(False) for one in found} == {8, 9, 10, 11, 12}
    assert {split(strong * 2, True, sizes=[21, 21], salt=salt)[0] for salt in range(20)} == {0, 1}

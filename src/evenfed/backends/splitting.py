"""Splitting a tree's leaves by their histograms. It needs sums alone, so the server runs it too.

A split's gain is Σ G² / (H + λ) over outputs and both sides, less that of the leaf. The best of all splits
overfits a few rows, so a number is tried at only some thresholds, more with more rows, and each column's gain
is discounted at random. The draws follow from a `salt`, the leaf and the column.
"""

from typing import Any, NamedTuple

import numpy as np

from evenfed.backends.cells import add_terms
from evenfed.exchange.forest import BITS, CHILD, COLUMN, MOST_BINS, NODE_SIZE, lanes_for
from evenfed.jit import inlined, kernel, routine

Array = np.ndarray
_LEAST_GAIN = 1e-9
_FEWEST_CUTS, _ROWS_A_CUT = 4, 250
_MOST_DISCOUNT = 0.6
_SMOOTHING = 30  # rows at the leaf's mean that are added to each category, to put them in order


class Splitter(NamedTuple):
    """The columns, the limits on a split, and one thread's room to work in."""

    sizes: Array  # bins of each column
    numbers: int  # the columns before the categories
    width: int
    fewest_rows: float  # in a leaf
    l2: float
    order: Array
    keys: Array
    running: Array


def splitter(sizes: Array, numbers: int, width: int, fewest_rows: float, l2: float) -> Splitter:
    room = np.zeros(MOST_BINS + 1, np.int64), np.zeros(MOST_BINS), np.zeros((1, lanes_for(width)))
    return Splitter(sizes, numbers, width, float(fewest_rows), float(l2), *room)


@kernel
def split_leaves(
    how: Splitter,
    salt: int,
    cells: Array,
    columns: Array,
    nodes: Array,
    count: int,
    totals: Array,
    gains: Array,
) -> int:
    """Split each leaf of the first `count` nodes where that gains, and return the new count.

    `totals` gets the sums of every leaf, old or new, and `gains` the gain of each split made.
    """
    zero: Any = np.int64(0)  # a literal would have the routines compiled for it too
    first, grown = zero, count
    for leaf in range(count):
        if nodes[leaf, CHILD] != leaf:
            continue
        total = totals[leaf]
        for lane in range(len(total)):
            total[lane] = 0
        for cell in range(first, first + how.sizes[columns[0]]):
            add_terms(totals, leaf, cells, cell)
        unsplit = 0.0
        for output in range(1, 1 + how.width):
            unsplit += total[output] ** 2 / (total[output + how.width] + how.l2)
        best, best_column, best_first, best_from, best_to = 0.0, zero - 1, zero, zero, zero
        cuts = max(_FEWEST_CUTS, int(total[0]) // _ROWS_A_CUT)
        for column in columns:
            if total[0] >= 2 * how.fewest_rows:
                filled, draw = _put_in_order(how, cells, first, column, total), _draw(salt, leaf, column)
                every = max(filled // cuts, 1) if column < how.numbers else 1
                phase, kept = ((draw & 0xFFFF) * every) >> 16, 1 - _MOST_DISCOUNT * (draw >> 16) / 2**16
                # Missing cells are listed at both ends of a number's bins, to be tried on either side.
                has_missing = column < how.numbers and cells[first, 0] > 0
                for start in range(1 + has_missing):
                    last, next_cut = filled + start - 1, 0 if has_missing and start == 0 else start + phase
                    score, stop = _best_cut(how, cells, first, start, last, next_cut, every, total)
                    if score - unsplit > _LEAST_GAIN and kept * (score - unsplit) > best:
                        best, gains[leaf] = kept * (score - unsplit), score - unsplit
                        best_column, best_first, best_from, best_to = column, first, start, stop
            first += how.sizes[column]
        if best_column >= 0:
            _put_in_order(how, cells, best_first, best_column, total)
            _branch(how, cells, best_first, best_column, best_from, best_to, nodes, leaf, grown, totals)
            grown += 2
    return grown


@inlined
def _draw(salt: int, leaf: int, column: int) -> int:
    """32 random bits, by SplitMix64's finaliser."""
    bits = np.uint64((salt << 32) + (leaf << 20) + column) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(bits >> np.uint64(32)))


@routine
def _put_in_order(how: Splitter, cells: Array, first: int, column: int, total: Array) -> int:
    """List a column's bins that have rows in `how.order`, categories by their gradient. Returns how many."""
    order, keys, width, filled = how.order, how.keys, how.width, 0
    for place in range(how.sizes[column]):
        order[filled] = place
        filled += cells[first + place, 0] > 0
    order[filled] = 0
    if column < how.numbers or filled < 3:
        return filled
    leading, most = 1, -1.0  # the output that tells the categories apart best
    for output in range(1, 1 + width):
        mean, spread = total[output] / (total[output + width] + how.l2), 0.0
        for place in range(filled):
            cell = cells[first + order[place]]
            spread += (cell[output] - mean * cell[output + width]) ** 2 / (cell[output + width] + how.l2)
        if spread > most:
            leading, most = output, spread
    mean = total[leading] / (total[leading + width] + how.l2)
    prior = _SMOOTHING * total[leading + width] / total[0] + 1e-12
    for place in range(filled):
        level, cell = order[place], cells[first + order[place]]
        key = (cell[leading] - mean * cell[leading + width]) / (cell[leading + width] + prior)
        slot = place
        while slot > 0 and keys[slot - 1] > key:
            keys[slot], order[slot] = keys[slot - 1], order[slot - 1]
            slot -= 1
        keys[slot], order[slot] = key, level
    return filled


@routine
def _best_cut(
    how: Splitter, cells: Array, first: int, start: int, last: int, next_cut: int, every: int, total: Array
) -> tuple[float, int]:
    """The best score with `order[start:stop]` on the left, and that stop, which is at most `last`."""
    order, running, width, l2 = how.order, how.running, how.width, how.l2
    best, stop, added = -1.0, 0, start
    for lane in range(running.shape[1]):
        running[0, lane] = 0
    for cut in range(next_cut + 1, last + 1, every):
        for place in range(added, cut):
            add_terms(running, 0, cells, first + order[np.uint64(place)])
        added, score = cut, 0.0
        if how.fewest_rows <= running[0, 0] <= total[0] - how.fewest_rows:
            for output in range(1, 1 + width):
                at, beside = np.uint64(output), np.uint64(output + width)
                left_g, left_h = running[0, at], running[0, beside] + l2
                right_g, right_h = total[at] - left_g, total[beside] - running[0, beside] + l2
                score += (left_g * left_g * right_h + right_g * right_g * left_h) / (left_h * right_h)
            if score > best:
                best, stop = score, cut
    return best, stop


@routine
def _branch(
    how: Splitter,
    cells: Array,
    first: int,
    column: int,
    start: int,
    stop: int,
    nodes: Array,
    leaf: int,
    left: int,
    totals: Array,
) -> None:
    """Give the leaf two children, with `order[start:stop]` on the left. Unseen bins follow most rows."""
    order, right = how.order, left + 1
    for lane in range(totals.shape[1]):
        summed = 0.0
        for place in range(start, stop):
            summed += cells[first + order[place], lane]
        totals[left, lane], totals[right, lane] = summed, totals[leaf, lane] - summed
    for child in (left, right):
        for field in range(NODE_SIZE):
            nodes[child, field] = 0
        nodes[child, CHILD] = child
    nodes[leaf, COLUMN], nodes[leaf, CHILD] = column, left
    low, high = order[stop - 1], order[stop]
    # A threshold lies midway between the nearest rows, unless only missing cells are on one side.
    threshold = 0 if low == 0 else MOST_BINS if high == 0 else (low + high - 1) // 2
    for place in range(how.sizes[column]):
        if place > 0 and column < how.numbers:
            goes_right = place > threshold
        else:
            goes_right = cells[first + place, 0] > 0 or totals[right, 0] > totals[left, 0]
        nodes[leaf, BITS + (place >> 4)] |= goes_right << (place & 15)
    for place in range(start, stop):
        nodes[leaf, BITS + (order[place] >> 4)] &= ~(1 << (order[place] & 15))

"""Fixed-point words against Python's own integers."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, strategies as st

from evenfed.exchange import fixed_point

EDGES = st.sampled_from([0, 1, 2**63, 2**64 - 1]) | st.integers(0, 2**64 - 1)


def unsigned(words):
    return sum(int(word) << 64 * place for place, word in enumerate(words[:, 0]))


@given(st.lists(st.tuples(EDGES, EDGES), min_size=1, max_size=4))
def test_sums_and_differences_carry_between_words(pairs):
    one, other = np.array(pairs, np.uint64).T[:, :, None]
    summed, less, modulus = one.copy(), one.copy(), 2 ** (64 * len(pairs))
    fixed_point.add(summed, other)
    fixed_point.subtract(less, other)
    assert unsigned(summed) == (unsigned(one) + unsigned(other)) % modulus
    assert unsigned(less) == (unsigned(one) - unsigned(other)) % modulus


@given(st.lists(st.floats(-1e17, 1e17), min_size=1, max_size=8))
def test_floats_add_up_exactly_but_for_the_last_place(values):
    total = np.zeros((2, 1), np.uint64)
    for value in values:
        fixed_point.add(total, fixed_point.from_floats(np.array([value]), 2, 64, len(values)))
    exact = sum(round(Fraction(value) * 2**64) for value in values)
    assert fixed_point.to_integers(total) == [exact]
    assert fixed_point.to_floats(total, 64)[0] == pytest.approx(exact / 2**64, rel=1e-15, abs=0)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_is_refused_as_soon_as_a_sum_of_such_could_wrap_round(sign):
    largest = np.array([sign * np.nextafter(2.0**41, 0)])
    total = np.zeros((1, 1), np.uint64)
    for _ in range(4):
        fixed_point.add(total, fixed_point.from_floats(largest, 1, 20, 4))
    assert fixed_point.to_floats(total, 20) == 4 * largest
    for values, addends in ((largest, 5), (np.array([sign * 2.0**41]), 4), (np.array([np.nan]), 1)):
        with pytest.raises(OverflowError):
            fixed_point.from_floats(values, 1, 20, addends)
    assert fixed_point.to_integers(fixed_point.from_integers([sign * (2**125 - 1)], 2, 4)) == [
        sign * (2**125 - 1)
    ]
    with pytest.raises(OverflowError):
        fixed_point.from_integers([sign * 2**125], 2, 4)

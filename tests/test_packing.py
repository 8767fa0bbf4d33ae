from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays

from evenfed.packing import MESSAGES, pack, unpack
from evenfed.sites.messages import read_message

TYPES = st.sampled_from(["bool", "uint8", "int32", "uint64", "float32", "float64"]).map(np.dtype)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    TYPES.flatmap(arrays.from_dtype),
    arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@dataclass
class Point:
    x: float


@given(VALUES)
def test_values_come_back_with_their_types(value):
    with np.printoptions(floatmode="unique"):
        assert repr(unpack(pack(value))) == repr(value)


def test_only_listed_records_are_built():
    assert unpack(pack([Point(1.5)]), [Point]) == [Point(1.5)]
    with pytest.raises(ValueError, match="not packed data"):
        unpack(pack(Point(1.5)))


@pytest.mark.parametrize("value", [{1}, np.array(["a"]), np.array([None]), len])
def test_what_would_need_a_pickle_is_refused(value):
    with pytest.raises(TypeError, match="cannot be stored"):
        pack(value)


def test_no_two_messages_share_a_name():
    with pytest.raises(ValueError, match="not packed"):
        read_message(b"")  # which declares them all
    names = [record.__name__ for record in MESSAGES if record.__module__.startswith("evenfed.")]
    assert len(set(names)) == len(names) > 40

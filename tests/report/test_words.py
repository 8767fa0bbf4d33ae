import pytest
from hypothesis import given, strategies as st

from evenfed.report.chart import even_ticks
from evenfed.report.words import number, printable, shortened


@pytest.mark.parametrize(
    ("value", "options", "text"),
    [
        (None, {}, "-"),
        (1234.56, {}, "1,235"),
        (0.012345, {}, "0.0123"),
        (100, {"like": 10}, "100.0"),
        (-0.01, {"like": 10, "signed": True}, "0.0"),
        (2.5, {"like": 10, "signed": True}, "+2.5"),
        (3e-7, {}, "3e-07"),
    ],
)
def test_numbers_have_three_digits_and_no_negative_zero(value, options, text):
    assert number(value, **options) == text


def test_long_names_keep_both_ends_and_reordering_marks_are_spelt_out():
    assert shortened("hospital of the north, ward 12", 15) == "hospit...ard 12"
    assert printable("a\u202eb\n北") == r"a\u202eb\n北"


@given(st.floats(-1e6, 1e6), st.floats(1e-2, 1e6), st.integers(2, 10))
def test_covering_ticks_span_the_range_with_distinct_labels(low, width, most):
    ticks = even_ticks(low, low + width, most, cover=True)
    assert min(ticks) <= low + width * 1e-5 and low + width * (1 - 1e-5) <= max(ticks)
    assert 2 <= len(set(ticks.values())) == len(ticks) <= most + 2

import polars as pl
from hypothesis import given, strategies as st

from evenfed.spreadsheet import csv_text, guarded, unguarded


def test_formulas_get_an_apostrophe_and_numbers_do_not():
    frame = pl.DataFrame(
        {
            "=name": ["=1+1", "@sum", "-2+3", "-5", "+1.5e3", None, "it's", "'=x"],
            "score": [-1.5, 2.0, None, 0.0, 1.0, 2.0, 3.0, 4.0],
        }
    )
    assert csv_text(frame).splitlines() == [
        "'=name,score",
        "'=1+1,-1.5",
        "'@sum,2.0",
        "'-2+3,",
        "-5,0.0",
        "+1.5e3,1.0",
        ",2.0",
        "it's,3.0",
        "''=x,4.0",
    ]


def test_categories_are_guarded_like_text():
    assert csv_text(pl.DataFrame({"a": ["=x"]}, schema={"a": pl.Categorical})) == "a\n'=x\n"


@given(st.lists(st.none() | st.text("'=+-@ \t\r1a.", max_size=5)))
def test_taking_the_apostrophe_off_is_an_exact_inverse(cells):
    assert unguarded(guarded(pl.Series(cells, dtype=pl.String))).to_list() == cells

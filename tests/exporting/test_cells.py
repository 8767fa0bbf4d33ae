"""Categories and dates in a graph, against the reading of a table."""

import unicodedata
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from evenfed.data.schema import Column, Schema
from evenfed.data.tables import read_new_rows
from evenfed.exporting.categories import category_codes
from evenfed.exporting.dates import date_days
from evenfed.labels import folded
from evenfed.options.data import FileOptions
from tests.exporting.runtime import reader

MARKS = ("-999", "Not Known")
WORDS = [
    *(
        "north",
        "North East",
        "a",
        "aa",
        "etc.",
        "wait...",
        ".",
        "-",
        "None",
        "C++",
        "c#",
        "a|b",
        "(x)",
        "[y]",
    ),
    *("^_^", "\\d", "50%", "$5", "Zürich", "Straße", "Maßstab", "Flussschiff", "İzmir", "ΟΔΟΣ", "Москва"),
    *(
        "東京",
        "서울",
        "ｶﾞｽ",
        "Ⅲ",
        "m²",
        "5 µg",
        "½",
        "ﬁrst",
        "😀",
        "s" * 40,
        "1e5",
        "1,234,567",
        "True",
        "NA.",
    ),
]
NUMBERS = [
    *("0", "7", "70", "007", "7.0", "7,0", "7,00", "7,000", "7000", "7.000", "+7", "-7", "-07", "７", "7."),
    *("0.5", "0,50", "0,500", "1.5", "1,5", "1,50", "1,500", "1.500", "1.25", "1,25", "1,250", "1.234"),
    *("1,234", "1234", "1234,5", "1.2345", "1,2345", "02134", "-0.5", ".5", "7.05"),
]
ABSENT = ["", " ", "NA", "n/a", "NaN", "?", "NULL", "<NA>", "-999", "-999.0", " not known "]


def read_by_evenfed(cells, column):
    table = pl.DataFrame({"cell": cells})
    return read_new_rows(table, Schema("table", (column,), MARKS), FileOptions())[0]


def levels_by_evenfed(cells):
    features = read_by_evenfed(cells, Column("cell", "category"))
    return [None if code < 0 else folded(features.levels[0][code]) for code in features.codes[:, 0]]


@pytest.mark.parametrize("known", [slice(None), slice(0, None, 2), slice(1, None, 2)])
def test_a_category_is_found_under_every_spelling_and_no_other(known):
    levels = sorted(set(levels_by_evenfed([*WORDS, *NUMBERS, "-999.000"])))[known]
    changes = [str, str.upper, str.lower, str.swapcase, "\t{}\u00a0".format, "{}.".format, "x{}".format]
    changes += [lambda cell: cell.replace(" ", "  "), lambda cell: unicodedata.normalize("NFD", cell)]
    cells = [change(cell) for cell in (*WORDS, *NUMBERS) for change in changes if change(cell) != "7.."]
    cells += ABSENT
    codes = reader(lambda graph, name: category_codes(graph, name, levels, MARKS), np.int64, ())(cells)
    expected = [level if level in levels else None for level in levels_by_evenfed(cells)]
    assert dict(zip(cells, np.array([None, *levels])[codes], strict=True)) == dict(
        zip(cells, expected, strict=True)
    )


def test_many_long_categories_are_told_apart_without_noise_from_the_runtime(capfd):
    random = np.random.default_rng(0)
    levels = [*("".join(random.choice(list("etaoins"), 60)) for _ in range(200)), "z" * 2000]
    read = reader(lambda graph, name: category_codes(graph, name, levels, ()), np.int64, ())
    assert read([level.upper() for level in levels] + ["e" * 60]).tolist() == [*range(1, 202), 0]
    assert not capfd.readouterr().err


def date_reader(order):
    return reader(
        lambda graph, name: date_days(graph, name, Column("seen", "date", form=order), MARKS), float, [1]
    )


ANY_ORDER = [
    "%Y-%m-%d",
    "%Y/%-m/%-d",
    "%Y-%m",
    "%m/%Y",
    "%d %b %Y",
    "%d%b%Y",
    "%B %-d, %Y",
    "%d-%b-%y",
    "%b %Y",
]
TIMES = ["T%H:%M:%S", " %H:%M:%S.%f", " %-I:%M %p", "T%H:%M:%SZ", " %H:%M:%S+05:30", "T%H:%M-0800"]


@pytest.mark.parametrize(
    ("order", "forms"),
    [
        (
            "",
            [*ANY_ORDER, "%Y%m%d", "%d.%m.%Y", "%a, %d %b %Y", "%H:%M:%S", *("%Y-%m-%d" + t for t in TIMES)],
        ),
        ("dmy", ["%d/%m/%Y", "%-d-%-m-%y", "%d/%m/%Y %H:%M", "%Y-%m-%d"]),
        ("mdy", ["%m/%d/%Y", "%-m/%-d/%y", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d"]),
    ],
)
def test_dates_are_the_days_that_a_table_gives(order, forms):
    steps = np.random.default_rng(0).integers(0, 199 * 365 * 86_400_000, 80).tolist()
    moments = [datetime(1900, 1, 1) + timedelta(milliseconds=step) for step in steps]
    moments += [datetime(2000, 2, 29), datetime(1900, 3, 1, 12), datetime(2024, 12, 31, 0, 5)]
    read = date_reader(order)
    for form in forms:
        cells = [moment.strftime(form) for moment in moments if "%y" not in form or moment.year > 1900]
        cells += [*ABSENT, "None", "NaT", "-"]
        expected = read_by_evenfed(cells, Column("cell", "date", form=order)).values[:, 0]
        np.testing.assert_allclose(read(cells), expected, rtol=0, atol=1e-10, err_msg=form)


def test_a_cell_that_is_no_date_stops_the_runtime_and_names_its_column():
    read = date_reader("")
    assert read(["1970-01-02", "1969-12-31 18:00", "9999-12-31"]).tolist() == [1, -0.25, 2_932_896]
    for cell in ("soon", "03/04/2021", "2024-13-01", "19753"):
        with pytest.raises(Exception, match='Column "seen" has a cell that is not a date'):
            read(["2024-01-31", cell])

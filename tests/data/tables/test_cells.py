from datetime import date

import numpy as np
import polars as pl
import pytest

from evenfed.data.tables import load_table
from evenfed.data.tables.labels import label_keys
from evenfed.options.data import FileOptions
from tests.data.tables.helpers import read, refusal, roles, save, with_column

MANY = [f"{number}.5" for number in range(30)]
NAN = np.nan
LAST_OF_JANUARY = 19_753  # 2024-01-31


def values(path, **options):
    return read(path, **options).features.values[:, 0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", "+2", ".5", "3.38e-005"], [1000, 2, 0.5, 3.38e-5]),
        (["1", "?", "NA", "n/a", "", "NaN", "#N/A", "-"], [1, *[NAN] * 7]),
        (["12,5", "1,234", "-3", "1,5E+2"], [12.5, 1.234, -3, 150]),
        (["1,234.5", "1,234", "1,234,567", "12,34,567"], [1234.5, 1234, 1234567, 1234567]),
        (["1.234,5", "1.234", "7"], [1234.5, 1234, 7]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1\u00a0234,5", "1 234", "1'234.5", "1’234"], [1234.5, 1234, 1234.5, 1234]),
        (["12.5%", "7 %", "-0.1%", "0"], [0.125, 0.07, -0.001, 0]),
        (["$1,200.50", "-$3", "$-4", "($5.00)", "$ (6)", "7"], [1200.5, -3, -4, -5, -6, 7]),
        (["1.200,50 €", "-3 €"], [1200.5, -3]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
        (["−2", "3-", "(4)", "１２．５"], [-2, -3, -4, 12.5]),
        ([f"{cell} kg" for cell in MANY], [number + 0.5 for number in range(30)]),
    ],
)
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_numbers_are_read_as_people_write_them(tmp_path, cells, expected, delimiter):
    np.testing.assert_array_equal(values(with_column(tmp_path, cells, delimiter)), expected)


def test_a_mark_that_the_column_leaves_open_is_settled_by_the_file_or_the_option(tmp_path):
    assert values(save(tmp_path, "site;x;z;sick\na;1.234;0,5;no\na;987;1;yes\n")).tolist() == [1234, 987]
    assert values(with_column(tmp_path, ["1,234", "987"])).tolist() == [1234, 987]
    path = with_column(tmp_path, ["987", "1,234"], ";")
    assert 'line 3: "1,234"' in refusal(path)
    assert "--decimal" in refusal(path)
    assert values(path, decimal="comma").tolist() == [987, 1.234]
    assert values(path, decimal="point").tolist() == [987, 1234]
    path = with_column(tmp_path, ["987", "1.234"], ";")
    assert "--decimal comma" in read(path).warnings[0]
    assert values(path, decimal="comma").tolist() == [987, 1234]


@pytest.mark.parametrize("word", ["12,5 kg", "unknown", "<0.5", "####", "ca. 7", "12%", "1.2.3"])
def test_a_stray_word_among_many_numbers_is_pointed_at(tmp_path, word):
    path = with_column(tmp_path, [*MANY, word, "1"])
    assert f't.csv, line 32: "{word}" in column "x" is not a number' in refusal(path)
    assert roles(read(path, categorical="x"))["x"] == "category"


def test_many_numbers_never_become_categories(tmp_path):
    assert "is not a number" in refusal(with_column(tmp_path, MANY + ["not measured"] * 50))
    assert '"4 lb" in column "x" is not a number in kg' in refusal(
        with_column(tmp_path, [*(f"{cell} kg" for cell in MANY), "4 lb"])
    )
    assert '"€2"' in refusal(with_column(tmp_path, [*(f"${cell}" for cell in MANY), "€2"]))


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_an_infinite_cell_is_pointed_at(tmp_path, cell):
    for other in ("1.5", "1,5"):
        assert f'line 3: "{cell}" in column "x" is infinite' in refusal(with_column(tmp_path, [other, cell]))


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["S", "1", "2", "1.0"], ("1", "2", "S")),
        (["1st", "2nd", "3rd"], ("1st", "2nd", "3rd")),
        (["10 mg", "20 mg"], ("10 mg", "20 mg")),
        (["1.2.10", "1.3.11"], ("1.2.10", "1.3.11")),
        (["None", "mild", "?", "N/A"], ("mild", "None")),
        (["North", "north", " north.", "ｎorth", "Straße", "Straße", "STRASSE"], ("north", "Straße")),
    ],
)
def test_a_few_codes_are_a_category(tmp_path, cells, levels):
    assert read(with_column(tmp_path, cells * 3)).features.levels == (levels,)


def test_a_number_is_one_level_however_it_is_written(tmp_path):
    text = read(with_column(tmp_path, ["1", "1.0", "1,0", "2,50", "10", "01"]), categorical="x")
    typed = pl.DataFrame({"site": "a", "x": [1.0, 1, 1, 2.5, 10, 1], "sick": [0, 1] * 3})
    for federation in (text, read(typed, categorical="x")):
        assert federation.features.levels == (("1", "10", "2.5"),)
        assert federation.features.codes.ravel().tolist() == [0, 0, 0, 2, 1, 0]


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        *((day, 0) for day in ("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.24", "20240131")),
        *(
            (day, 0)
            for day in ("31 Jan 2024", "31-JAN-24", "31JAN2024", "January 31st, 2024", "2024年1月31日")
        ),
        ("2024-01-31T06:00:00", 6),
        ("2024-01-31 06:00:00.000Z", 6),
        ("2024-01-31T08:00:00+02:00", 6),
        ("1/31/24 6:00 PM", 18),
        ("1/31/2024 12:00:00 AM", 0),
        ("Wed, 31 Jan 2024 12:00:00 GMT", 12),
        ("2024-01", -30 * 24),
        ("Jan 2024", -30 * 24),
        ("18:00", 18 - LAST_OF_JANUARY * 24),
    ],
)
def test_dates_become_days_since_1970(tmp_path, cell, hours):
    federation = read(with_column(tmp_path, [cell, "?"]))
    assert roles(federation)["x"] == "date"
    np.testing.assert_array_equal(federation.features.values[:, 0], [LAST_OF_JANUARY + hours / 24, NAN])


def test_short_years_leap_days_and_sept(tmp_path):
    days = {
        "31/12/49": date(2049, 12, 31),
        "1 Jan 50": date(1950, 1, 1),
        "29/02/00": date(2000, 2, 29),
        "3 Sept 2024": date(2024, 9, 3),
        "2024-Sep-3": date(2024, 9, 3),
    }
    assert values(with_column(tmp_path, days)).tolist() == [
        (day - date(1970, 1, 1)).days for day in days.values()
    ]


def test_the_order_of_day_and_month_comes_from_the_file_or_the_option(tmp_path):
    assert values(with_column(tmp_path, ["01/02/1970", "13/01/1970"])).tolist() == [31, 12]
    assert values(with_column(tmp_path, ["01/02/1970", "01/13/1970"])).tolist() == [1, 12]
    assert values(with_column(tmp_path, ["01.02.1970", "02.01.1970"])).tolist() == [31, 1]
    path = save(tmp_path, "site,x,z,sick\na,01/02/1970,01/13/1970,no\na,,,yes\n")
    assert values(path)[0] == 1
    path = with_column(tmp_path, ["01/01/1970", "01/02/1970"])
    assert 'line 3: "01/02/1970"' in refusal(path)
    assert "--date-order" in refusal(path)
    assert values(path, date_order="dmy").tolist() == [0, 31]
    assert values(with_column(tmp_path, ["70-02-01", "70-01-02"]), date_order="ymd").tolist() == [31, 1]


@pytest.mark.parametrize("cell", ["30/02/2024", "01/13/2024", "0001-01-01", "soon"])
def test_a_stray_cell_among_dates_is_pointed_at(tmp_path, cell):
    assert f'line 4: "{cell}"' in refusal(with_column(tmp_path, ["13/01/2024", "14/01/2024", cell]))


def test_a_loaded_table_gives_text_numbers_and_labels(tmp_path):
    path = save(tmp_path, "Visit Id;p;y;word\n007;0,50;1,0;Yes\nNA;?;;yes\n;1;2;yes.\nx;2;2;n/a\n")
    table = load_table(path, FileOptions())
    assert (table.find(" visit_id"), table.find("other")) == ("Visit Id", None)
    assert table.text("Visit Id").to_list() == ["007", "NA", None, "x"]
    np.testing.assert_array_equal(table.numbers("p"), [0.5, NAN, 1, 2])
    assert table.labels("y").to_list() == [1, None, 2, 2]
    assert table.labels("y").dtype == pl.Int64
    assert table.labels("word").to_list() == ["Yes", "Yes", "Yes", None]
    assert label_keys(pl.Series(["YES.", "1,0"])).to_list() == ["yes", "1"]

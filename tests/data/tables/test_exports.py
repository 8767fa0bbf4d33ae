"""Habits of spreadsheets and hospital systems."""

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from evenfed.data.new_rows import load_new_rows
from evenfed.options.data import FileOptions
from tests.data.tables.helpers import read, refusal, roles, save, with_column


def values(federation):
    return federation.features.values[:, 0].tolist()


def sheet(path, rows):
    with xlsxwriter.Workbook(path) as book:
        page = book.add_worksheet()
        for number, row in enumerate(rows):
            page.write_row(number, 0, row)
    return path


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pl.DataFrame(
        {"site": ["a"] * rows, "sick": np.arange(rows) % 2, "age": np.arange(rows) % 7} | columns
    )


@pytest.mark.parametrize("typed", [False, True])
def test_own_marks_for_missing_hold_in_features_and_target_but_not_for_clients(tmp_path, typed):
    text = "site,x,ward,sick\n-99,-99.0,Unknown,yes\n-99,2.5,east,no\nb,3,west,UNKNOWN\nb,-99,west,yes\n"
    source = pl.read_csv(text.encode()) if typed else save(tmp_path, text)
    federation = read(source, missing="unknown,-99")
    assert federation.clients == ("-99", "b")
    assert federation.classes == ("no", "yes")
    np.testing.assert_array_equal(values(federation), [np.nan, 2.5, np.nan])
    assert federation.features.codes[:, 0].tolist() == [-1, 0, 1]

    new = load_new_rows(source, federation.schema, FileOptions())
    np.testing.assert_array_equal(values(new), [np.nan, 2.5, 3, np.nan])
    assert new.clients.to_list() == ["-99", "-99", "b", "b"]
    assert new.table.text("ward")[0] == "Unknown"


def test_a_stray_word_can_be_named_as_missing(tmp_path):
    path = with_column(tmp_path, [*range(30), "<0.5"])
    assert "--missing" in refusal(path)
    np.testing.assert_array_equal(values(read(path, missing="<0.5")), [*range(30), np.nan])


def test_a_code_for_missing_is_named_and_a_real_99_is_not():
    usual = (np.arange(60) * 7 % 50 + 48.0).tolist()
    assert "--missing=-999" in read(table(x=[-999.0, -999, *usual], age=[1.5, 2] * 31)).warnings[-1]
    assert not any("--missing" in warning for warning in read(table(x=[99.0, 99, *usual])).warnings)


def test_a_clients_name_may_have_any_kind_of_space():
    federation = read(table(site=["St Anne", "St Anne", "St\u00a0Anne", "St  Anne"]))
    assert federation.clients == ("St Anne",)
    assert 'was read as "St Anne"' in federation.warnings[0]


def test_cells_wrapped_as_formulas_are_their_text(tmp_path):
    federation = read(save(tmp_path, 'site,x,sick\n="007",="1.5",yes\n"=""08""",2,no\n'))
    assert federation.clients == ("007", "08")
    assert values(federation) == [1.5, 2]


def test_units_may_be_singular_and_durations_pass_a_day(tmp_path):
    assert values(read(with_column(tmp_path, ["1 day", *(f"{n} days" for n in range(2, 30))]))) == [
        *range(1, 30)
    ]
    assert values(read(with_column(tmp_path, ["6:00:00", "120:00:00"]))) == [0.25, 5]


def test_in_a_sheet_only_text_can_have_thousands_marks(tmp_path):
    rows = [
        ["site", "typed", "text", "dose", "sick"],
        ["a", 1.234, "1.234", "2,5", 1],
        ["a", 5.678, "56", "3", 0],
    ]
    for options in ({}, {"decimal": "comma"}):
        found = read(sheet(tmp_path / "t.xlsx", rows), **options).features.values
        assert found.tolist() == [[1.234, 1234, 2.5], [5.678, 56, 3]]
    rows = [["site", "typed", "text", "sick"], ["a", 1.5, "1,234", 1], ["a", 2.5, "56", 0]]
    assert "--decimal" in refusal(sheet(tmp_path / "t.xlsx", rows))


def test_clients_named_once_above_their_rows_are_refused(tmp_path):
    rows = [[None if row % 5 else f"site {row}", row, row % 2] for row in range(20)]
    message = refusal(sheet(tmp_path / "t.xlsx", [["site", "x", "sick"], *rows]))
    assert "row 3" in message
    assert "merged" in message


def test_a_note_beside_the_table_is_no_feature(tmp_path):
    rows = [["a", row % 7, row % 2, None, "checked" if row == 3 else None] for row in range(30)]
    federation = read(sheet(tmp_path / "t.xlsx", [["site", "x", "sick"], *rows]))
    assert roles(federation)["column_5"] == "dropped"
    assert any("notes beside the table" in warning for warning in federation.warnings)


def test_ids_that_a_few_rows_share_are_named_once():
    people = np.arange(200) * 37 % 200 // 2
    frame = table(
        patient=[f"p{n}" for n in people], visit_id=people * 3, weight=people, ward=list("abcde") * 40
    )
    (warning,) = read(frame).warnings
    assert warning.startswith('Columns "patient" and "visit_id" look like ids')
    assert read(frame, group="patient", drop="visit_id").warnings == ()


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["yes", "no"] * 100 + ["yse"], 'class "yse" (first at the data frame, row 201)'),
        (["yes", "no", "Y"] * 50, '"Y" and "yes" are separate classes'),
        (["yes", "no", "maybe"] * 50, None),
        (["0", "1", "2"] * 50, None),
    ],
)
def test_classes_that_look_like_slips_are_named(labels, words):
    warnings = read(table(sick=labels)).warnings
    assert [words in warning for warning in warnings] == ([True] if words else [])

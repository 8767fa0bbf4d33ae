import numpy as np
import polars as pl
import pytest

from evenfed.data.new_rows import load_new_rows
from evenfed.errors import InputError
from evenfed.options.data import FileOptions
from tests.data.tables.helpers import CLEAN, read, save, with_column

NAN = np.nan


def new_rows(folder, content, trained_on=CLEAN, **options):
    schema = read(save(folder, trained_on) if isinstance(trained_on, str) else trained_on, **options).schema
    source = save(folder, content, "new.csv") if isinstance(content, str) else content
    return load_new_rows(source, schema, FileOptions())


@pytest.mark.parametrize(
    ("content", "clients"),
    [
        ("Report\nWARD;note;Seen;dose ;site\n7,0;x;31.01.1970;1,5;007\n;y;;;\n", ["007", None]),
        ("dose,seen,ward\n1.5,1970-01-31,7\n?,,NA\n", None),
        ("dose,seen,ward\n1.5,25599,7\n,,NA\n", None),
        ("dose,seen,ward\n1.5,19700131,7\n,,NA\n", None),
        ("a,1.5,1970-01-31,7,yes\nb,?,?,?,?\n", ["a", "b"]),
        ("a,1.5,1970-01-31,7\nb,?,?,?\n", ["a", "b"]),
        ("1.5,1970-01-31,7\n?,?,?\n", None),
        (
            pl.DataFrame(
                {"ward": [7.0, None], "seen": ["31 Jan 1970", None], "dose": [1.5, None], "site": [7.0, None]}
            ),
            ["7", None],
        ),
    ],
)
def test_new_rows_take_the_order_and_roles_of_training(tmp_path, content, clients):
    rows = new_rows(tmp_path, content)
    np.testing.assert_array_equal(rows.features.values, [[1.5, 30], [NAN, NAN]])
    assert (rows.features.levels, rows.features.codes.ravel().tolist()) == ((("7",),), [0, -1])
    assert (None if rows.clients is None else rows.clients.to_list()) == clients


def test_a_row_whose_features_are_all_missing_is_kept(tmp_path):
    assert len(new_rows(tmp_path, "dose,seen,ward\n1,,a\n,,\n\n2,,b\n").table) == 3
    assert len(new_rows(tmp_path, "site,dose,seen,ward\na,1,,a\n,,,\nb,,,\n").table) == 2


def test_one_column_may_have_decimal_commas(tmp_path):
    rows = new_rows(tmp_path, "x\n1,5\n2,5\n", with_column(tmp_path, [1, 2]))
    assert rows.features.values.ravel().tolist() == [1.5, 2.5]


def test_a_model_of_a_headerless_folder_reads_one_of_its_files_or_the_folder(tmp_path):
    (folder := tmp_path / "sites").mkdir()
    save(folder, "1.5,2,0\n2.5,3,1\n", "a.csv")
    for content, clients in [("3.5,4,1\n", None), ("age,bmi\n3.5,4\n", None), (folder, ["a", "a"])]:
        rows = new_rows(tmp_path, content, folder, client=None, target=3)
        assert rows.features.values[0].tolist() == ([1.5, 2] if clients else [3.5, 4])
        assert (None if rows.clients is None else rows.clients.to_list()) == clients


def test_an_open_date_follows_training_but_the_file_comes_first(tmp_path):
    trained = with_column(tmp_path, ["01/13/1970", "01/14/1970"])
    rows = new_rows(tmp_path, "x\n01/02/1970\n", trained)
    assert rows.features.values[0, 0] == 1
    assert "as in training" in rows.table.warnings[0]
    assert new_rows(tmp_path, "x\n01/02/1970\n13/01/1970\n", trained).features.values[0, 0] == 31


@pytest.mark.parametrize(
    ("trained", "cell", "expected"),
    [
        (["0.1", "0.2"], "12.5%", 0.125),
        (["10", "20"], "12.5%", 12.5),
        (["10%", "20%"], "12.5", 0.125),
        (["10%", "20%"], "0.125", 0.125),
        (["10%", "20%"], "900%", 9),
    ],
)
def test_percent_is_on_the_scale_of_training(tmp_path, trained, cell, expected):
    assert (
        new_rows(tmp_path, f"x\n{cell}\n", with_column(tmp_path, trained)).features.values[0, 0] == expected
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("doze,seen,ward\n1,,a\n", 'no column "dose", which the model was trained on. Did you mean "doze"?'),
        ("dose,seen,ward\n1,,a\nlots,,a\n", 'new.csv, line 3: "lots"'),
        ("dose,seen,ward\n1,01/02/1970,a\n", "--date-order"),
        ("1,2\n3,4.5\n", "no header and 2 columns"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(tmp_path, content, words):
    with pytest.raises(InputError) as error:
        new_rows(tmp_path, content)
    assert words in str(error.value)


def test_another_currency_is_refused(tmp_path):
    with pytest.raises(InputError, match="is in €, but the model was trained on"):
        new_rows(tmp_path, "x\n5 €\n", with_column(tmp_path, ["$1", "$2"]))

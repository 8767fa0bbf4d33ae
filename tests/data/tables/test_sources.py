import gzip
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from evenfed.data.tables import load_table
from evenfed.options.data import FileOptions
from tests.data.tables.helpers import (
    CLEAN,
    HEADER,
    ROWS,
    as_csv,
    assert_is_the_table,
    read,
    refusal,
    roles,
    save,
)


def polars_frame():
    return pl.DataFrame(ROWS, schema=HEADER, orient="row")


def pandas_frame():
    return pd.DataFrame(ROWS, columns=HEADER)


def workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number + 1, 1, row)
    return path


@pytest.mark.parametrize(
    "frame",
    [
        polars_frame,
        lambda: polars_frame().lazy(),
        lambda: polars_frame().cast({"site": pl.Categorical, "dose": pl.Decimal(10, 3), "seen": pl.Datetime}),
        lambda: polars_frame().cast(pl.String),
        pandas_frame,
        lambda: pandas_frame().astype({"ward": "category", "seen": "datetime64[ns]", "dose": "Float64"}),
        lambda: pandas_frame().astype(object),
        lambda: pandas_frame().convert_dtypes(dtype_backend="pyarrow"),
        lambda: pandas_frame().set_index("site"),
    ],
)
def test_frames_give_the_clean_result(frame):
    assert_is_the_table(read(frame()))


def test_parquet_gives_the_clean_result_without_its_saved_index(tmp_path):
    pandas_frame().set_axis([9, 3, 4, 1, 0]).to_parquet(tmp_path / "t [1]")
    assert_is_the_table(read(tmp_path / "t [1]"))


def test_reading_imports_neither_pandas_nor_pyarrow(tmp_path):
    polars_frame().write_parquet(tmp_path / "t.parquet")
    paths = [
        save(tmp_path, CLEAN),
        tmp_path / "t.parquet",
        workbook(tmp_path / "t.xlsx", {"a": [HEADER, *ROWS]}),
    ]
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None)\n"
        "from evenfed.data.tables import read_table; from evenfed.options import DataOptions\n"
        "print(*(len(read_table(p, DataOptions(client='site', target='sick')).owners) for p in sys.argv[1:]))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True).split() == ["5"] * 3


def test_typed_clients_classes_and_times_keep_their_meaning():
    noon = datetime(1970, 1, 2, 12, tzinfo=UTC)
    frame = pl.DataFrame({"site": [7.0, 10.0, np.nan], "at": [noon] * 3, "sick": [True, False, True]})
    frame = frame.with_columns(pl.col("at").dt.convert_time_zone("Asia/Tokyo"))
    for source in (frame, frame.to_pandas()):
        federation = read(source)
        assert (federation.clients, federation.classes) == (("10", "7"), (False, True))
        assert federation.features.values.ravel().tolist() == [1.5, 1.5]


def test_a_mixed_pandas_column_is_read_by_value():
    frame = pd.DataFrame({"site": [7, 7.0, "7"], "x": [Decimal("1.5"), "?", 2], "sick": [0, 1, 1]})
    federation = read(frame)
    assert federation.clients == ("7",)
    np.testing.assert_array_equal(federation.features.values.ravel(), [1.5, np.nan, 2])


def test_a_nested_column_is_refused_unless_dropped():
    for frame in (polars_frame().with_columns(tags=pl.lit([1, 2])), pandas_frame().assign(tags=[[1]] * 5)):
        assert '"tags"' in refusal(frame)
        assert_is_the_table(read(frame, drop="tags"))


def test_other_objects_are_refused():
    assert "not dict" in refusal({"site": [1]})
    assert "no rows" in refusal(polars_frame().clear())


def test_a_sheet_with_titles_gives_the_clean_result_and_its_own_row_numbers(tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"visits": [["Visits"], [], HEADER, *ROWS[:2], [], *ROWS[2:]]})
    assert_is_the_table(read(path))
    assert load_table(path, FileOptions()).place(2).endswith("t.xlsx, row 8")


def test_a_sheet_keeps_every_digit(tmp_path):
    numbers = [1.23456789012345e-11, 1.234, 123456.789012345, 7.0]
    path = workbook(tmp_path / "t.xlsx", {"a": [["x"], *([number] for number in numbers)]})
    assert load_table(path, FileOptions()).numbers("x").tolist() == numbers


def test_the_sheet_is_the_one_with_the_columns_or_the_one_asked_for(tmp_path):
    sheets = {"notes": [["About"]], "2023": [HEADER, *ROWS], "blank": []}
    assert_is_the_table(read(workbook(tmp_path / "t.xlsx", sheets)))
    path = workbook(tmp_path / "t.xlsx", {**sheets, "Later": [HEADER, *ROWS[:2]]})
    assert '"2023" and "Later". Choose one with --sheet' in refusal(path)
    assert len(read(path, sheet="later").owners) == 2
    assert 'Did you mean "Later"' in refusal(path, sheet="latr")
    assert "is empty" in refusal(path, sheet="blank")


def test_damaged_parquet_and_xlsx_are_refused(tmp_path):
    polars_frame().write_parquet(tmp_path / "t.parquet")
    for path in (tmp_path / "t.parquet", workbook(tmp_path / "t.xlsx", {"a": [HEADER, *ROWS]})):
        assert "damaged" in refusal(save(tmp_path, path.read_bytes()[:-30]))


def test_each_file_of_a_folder_is_a_client_in_its_own_dialect(tmp_path):
    save(tmp_path, "x,day,sick\n1.234,01/02/1970,yes\n0.5,01/13/1970,no\n", "007.csv")
    save(
        tmp_path, gzip.compress(b"Sick;X;day\nNO;1.234;01/02/1970\nyes;0,5;13/01/1970\n"), "St. Gallen.csv.gz"
    )
    pl.DataFrame({"x": [2], "sick": ["no"]}).write_parquet(tmp_path / "c.parquet")
    save(tmp_path, "x,day,sick\n", "new.csv")
    save(tmp_path, "About", "README.txt")
    federation = read(tmp_path, client=None)
    assert federation.clients == ("007", "St. Gallen", "c")
    assert federation.target.tolist() == [1, 0, 0, 1, 0]
    np.testing.assert_array_equal(
        federation.features.values, [[1.234, 1], [0.5, 12], [1234, 31], [0.5, 12], [2, np.nan]]
    )
    said = " ".join(federation.warnings)
    assert all(
        words in said for words in ('no rows in "new.csv"', '"README.txt"', '"day" is not in "c.parquet"')
    )


def test_a_folder_of_parts_may_name_its_clients_in_a_column(tmp_path):
    save(tmp_path, as_csv([HEADER, *ROWS[:2]]), "part-0.csv")
    save(tmp_path, as_csv([HEADER, *ROWS[2:]]), "part-1.csv")
    assert_is_the_table(read(tmp_path))
    assert roles(read(tmp_path))["client"] == "dropped"


def test_a_folder_points_at_the_file_and_line(tmp_path):
    assert "holds no table" in refusal(tmp_path)
    save(tmp_path, "x,sick\n1,yes\n2,no\n", "a.csv")
    save(tmp_path, "x,sick\n1,yes\ninf,no\n", "b.csv")
    assert 'b.csv, line 3: "inf" in column "x" is infinite' in refusal(tmp_path, client=None)
    save(tmp_path, "p,q\n1,2\n", "c.csv")
    assert "c.csv does not have the columns" in refusal(tmp_path, client=None)
    save(tmp_path, "x,sick\n1,yes\n", "a.tsv")
    assert 'both the client "a"' in refusal(tmp_path, client=None)


def test_the_raw_heart_files_give_the_joined_table(shared, tmp_path):
    for path in (shared / "heart").glob("processed.*"):
        save(tmp_path, path.read_bytes(), path.name.removeprefix("processed."))
    raw = read(tmp_path, client=None, target=14)
    joined = read(shared / "heart" / "heart.csv", client="hospital", target="disease")
    assert raw.clients == joined.clients
    np.testing.assert_array_equal(raw.features.values, joined.features.values)
    np.testing.assert_array_equal(raw.target > 0, joined.target)


def test_the_raw_adult_files_share_their_classes(shared, tmp_path):
    for name in ("data", "test"):
        save(tmp_path, (shared / "adult" / f"adult.{name}").read_bytes(), f"{name}.csv")
    federation = read(tmp_path, client=None, target=15)
    assert federation.classes == ("<=50K", ">50K")
    assert np.bincount(federation.owners).tolist() == [32_561, 16_281]
    assert (federation.features.values.shape[1], federation.features.codes.shape[1]) == (6, 8)

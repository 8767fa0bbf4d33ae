import gzip
import zipfile

import polars as pl
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from evenfed.data.tables import limits
from tests.data.tables.helpers import CLEAN, read, refusal, roles, save, with_column


@pytest.mark.parametrize(
    ("limit", "enough", "things"),
    [
        ("ROWS", 5, "rows"),
        ("COLUMNS", 5, "columns"),
        ("CELLS", 25, "cells"),
        ("CATEGORIES", 2, "categories"),
        ("CLASSES", 2, "classes"),
    ],
)
@pytest.mark.parametrize("typed", [False, True])
def test_a_table_at_a_limit_is_read_and_one_past_it_is_refused(
    tmp_path, monkeypatch, limit, enough, things, typed
):
    source = pl.read_csv(CLEAN.encode()) if typed else save(tmp_path, CLEAN)
    monkeypatch.setattr(limits, limit, enough)
    assert len(read(source).owners) == 5
    monkeypatch.setattr(limits, limit, enough - 1)
    assert f"more than {enough - 1} {things}, which is the limit" in refusal(source)


def test_a_long_cell_or_line_is_refused(tmp_path):
    long = "x" * limits.CELL_LENGTH
    assert len(read(with_column(tmp_path, ["a", long])).features.levels[0][1]) == len(long)
    assert "line 3: a cell is longer" in refusal(with_column(tmp_path, ["a", long + "x"]))
    assert "row 2: a cell is longer" in refusal(pl.DataFrame({"site": ["a", long + "x"], "sick": [0, 1]}))
    assert "characters, which is the limit" in refusal(save(tmp_path, "x" * 2 * limits.LINE_LENGTH))


def test_a_gzip_bomb_is_refused(tmp_path):
    bomb = gzip.compress(CLEAN.encode()) + gzip.compress(b"a,1,,b,yes\n" * 1_000_000) * 100
    assert "unpacks to more than 100 times its size" in refusal(save(tmp_path, bomb))


@pytest.mark.parametrize("dictionary", [False, True])
def test_a_parquet_bomb_is_refused(tmp_path, dictionary):
    frame = pl.DataFrame({"site": ["a"], "x": ["x" * 90_000], "sick": [0]})[[0] * 700]
    table = frame.with_columns(sick=pl.int_range(700) % 2).to_arrow()
    pq.write_table(table, tmp_path / "t.parquet", compression="zstd", use_dictionary=dictionary)
    assert "unpacks to more than 100 times its size" in refusal(tmp_path / "t.parquet")


@pytest.mark.parametrize("kind", [pl.String, pl.Binary, pl.List(pl.String)])
def test_a_parquet_bomb_is_refused_by_its_first_rows(tmp_path, kind):
    frame = pl.DataFrame({"site": "a", "x": ["x" * 30_000_000] * 2, "dose": [1, 2], "sick": [0, 1]})
    frame = frame.with_columns(pl.concat_list("x") if kind == pl.List else pl.col("x").cast(kind))
    frame.write_parquet(tmp_path / "t.parquet", statistics=False)
    assert "unpacks to more than 100 times its size" in refusal(tmp_path / "t.parquet")


def test_a_long_text_that_every_row_of_a_parquet_file_repeats_can_be_dropped(tmp_path):
    frame = pl.select(sick=pl.int_range(200_000) % 2, site=pl.lit("a"), consent=pl.lit("I agree. " * 200))
    frame.with_columns(dose=pl.int_range(200_000) % 7).write_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", drop="consent").features.values.sum() == 599_994


def test_parquet_of_ordinary_cells_may_pack_to_any_ratio(tmp_path):
    frame = pl.select(sick=pl.int_range(600_000) % 2, site=pl.lit("a"), note=pl.lit("x" * 150))
    frame.write_parquet(tmp_path / "t.parquet")
    assert len(read(tmp_path / "t.parquet").owners) == 600_000


def test_many_ids_are_categories_and_many_amounts_are_numbers():
    numbers = pl.int_range(60_000, eager=True) // 2
    frame = pl.DataFrame({"site": "a", "code": "v" + numbers.cast(str), "cost": "$" + numbers.cast(str)})
    found = roles(read(frame.with_columns(sick=pl.int_range(60_000) % 2)))
    assert (found["code"], found["cost"]) == ("category", "number")


def test_xlsx_bombs_are_refused(tmp_path):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "site")
        sheet.write("XFD1048576", 1)
    assert "stray cells far from the table" in refusal(path)

    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet().write_column(0, 0, ["x" * 32_000] * 3000)
    assert "unpacks to more than" in refusal(path)

    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b" " * 70_000_000)
    assert "unpacks to more than" in refusal(path)

import gzip
import random

import pytest

from evenfed.data.tables import decoding, load_table
from evenfed.options.data import FileOptions
from tests.data.tables.helpers import CLEAN, as_csv, assert_is_the_table, read, refusal, save

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = [
    "Größe Zürich Öl Gießen",
    "âge ÉTÉ cœur l’été «oui» n°",
    "año ¿Sí? Málaga AÇÃO não",
    "Åre Tromsø Þórshöfn Jyväskylä",
    "€ °C µg/l m² ± ½ ™ –",
    "Ö",
]
OTHER = [
    "město Plzeň Łódź",
    "Лікарня вік так",
    "πόλη ναι",
    "医院 上海 女",
    "مدينة نعم",
    "शहर हाँ",
    "😊 👍🏽 ok",
]
TEXTS = [
    *((words, encoding) for words in WESTERN for encoding in [*UNICODE, "cp1252"]),
    *((words, encoding) for words in OTHER for encoding in UNICODE),
]


def cells(folder, content):
    table = load_table(save(folder, content), FileOptions(header=0))
    return [list(row) for row in zip(*map(table.text, table.columns), strict=True)]


@pytest.mark.parametrize(("words", "encoding"), TEXTS)
def test_a_table_in_any_language_reads_back(tmp_path, words, encoding):
    draw = random.Random(words)
    for height in (2, 3, 10, 200):
        rows = [[draw.choice(words.split()), f"{draw.random():.2f}", str(row)] for row in range(height)]
        if encoding in ("utf-16-le", "utf-16-be"):  # without a mark, the header tells the byte order
            rows.insert(0, ["site", "dose", "row"])
        text = as_csv(rows, draw.choice(",;\t"), lineterminator=draw.choice(["\n", "\r\n", "\r"]))
        assert cells(tmp_path, text.encode(encoding)) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_only_letter_that_tells_may_come_late(tmp_path, monkeypatch, encoding, pack):
    monkeypatch.setattr(decoding, "BLOCK", 5000)
    for letter in "éüñß€µ°":
        rows = [*(["north", str(row)] for row in range(2000)), [letter, "1"]]
        assert cells(tmp_path, pack(as_csv(rows).encode(encoding))) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_block_may_end_inside_a_character(tmp_path, monkeypatch, encoding):
    rows = [["€é😊😊", str(row)] for row in range(100)]
    for block in range(400, 480, 4):
        monkeypatch.setattr(decoding, "BLOCK", block)
        assert cells(tmp_path, as_csv(rows).encode(encoding)) == rows


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_one_short_line_is_enough(tmp_path, encoding):
    assert cells(tmp_path, "«oui»;30".encode(encoding)) == [["«oui»", "30"]]


@pytest.mark.parametrize("padding", range(4))
def test_a_file_padded_with_nuls_is_not_taken_for_utf16(tmp_path, padding):
    for text in (CLEAN, " " + CLEAN):
        assert_is_the_table(read(save(tmp_path, text.encode() + bytes(500 + padding))))


def test_a_title_that_names_an_encoding_is_not_believed(tmp_path):
    path = save(tmp_path, "# encoding: cp1252\nsite,x,sick\nKöln,1,no\nPorto,2,yes\n")
    assert read(path).clients == ("Köln", "Porto")


def test_a_last_block_of_one_letter_is_judged_with_the_files_start(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK", 12)
    assert cells(tmp_path, "1,a\n2,€".encode("utf-16-le")) == [["1", "a"], ["2", "€"]]


def test_a_damaged_byte_in_utf8_is_named_by_its_line(tmp_path, monkeypatch):
    path = save(tmp_path, CLEAN.encode() + b"\xff,1,,b,yes\n")
    assert "t.csv is not UTF-8 (see line 7), and was read as Windows-1252" in read(path).warnings[0]
    assert "t.csv, line 7: the text is not valid utf-8" in refusal(path, encoding="utf-8")
    monkeypatch.setattr(decoding, "BLOCK", 100)
    assert "t.csv, line 7: the text is not valid utf-8" in refusal(path)


def test_another_code_page_asks_for_the_option_and_is_read_with_it(tmp_path):
    path = save(tmp_path, "site,x,sick\n東京、,1,yes\n大阪,20,no\n".encode("cp932"))
    assert "pass --encoding" in refusal(path)
    assert read(path, encoding="cp932").clients == ("大阪", "東京、")


def test_binary_data_is_not_text(tmp_path):
    assert "t.csv is not text" in refusal(save(tmp_path, random.Random(0).randbytes(5000)))

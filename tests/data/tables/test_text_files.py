import csv
import gzip
import unicodedata

import pytest

from evenfed.data.tables import decoding, load_table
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

LINES = CLEAN.splitlines(keepends=True)
FORMS = {
    "clean": CLEAN,
    "semicolons": as_csv([HEADER, *ROWS], ";"),
    "tabs": as_csv([HEADER, *ROWS], "\t"),
    "bars": as_csv([HEADER, *ROWS], "|"),
    "spaces": as_csv([HEADER, *[["?" if cell is None else cell for cell in row] for row in ROWS]], " "),
    "sep line": "sep=^\n" + as_csv([HEADER, *ROWS], "^"),
    "all quoted": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "padded": as_csv([HEADER, *ROWS], ";", quoting=csv.QUOTE_ALL).replace(";", " ; "),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without its mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "titles": "Visits, 2024\n\nsite: all\n" + CLEAN,
    "padded titles": "site,,,,\nExported,2024-01-01,,,\n,,,,\n" + CLEAN,
    "group names": "Who,What,,,Outcome\n" + CLEAN,
    "units": "".join([LINES[0], ",mg,day,,\n", *LINES[1:]]),
    "empty rows": "".join([*LINES[:3], "\n  \n,,,,\n", *LINES[3:], ",,,,\n\n"]),
    "empty columns": "".join(f",{line[:-1]},,\n" for line in LINES),
    "rows end in a comma": LINES[0] + "".join(f"{line[:-1]},\n" for line in LINES[1:]),
    "pandas index": "".join(f"{row - 1 if row else ''},{line}" for row, line in enumerate(LINES)),
    "index saved twice": "".join(f"{row or 'Unnamed: 0'},{line}" for row, line in enumerate(LINES)),
    "names in capitals": " SITE , Dose,seen,ward,Sick \n" + "".join(LINES[1:]),
    "totals": CLEAN + "Total,-1218.625,,,2\n",
    "footer": CLEAN + "(5 rows)\n",
    "comments": "".join(["# made today\n", *LINES[:3], "# checked\n", *LINES[3:]]),
    "joined files": "".join([*LINES[:3], "\ufeff" + LINES[0], *LINES[3:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(tmp_path, form):
    assert_is_the_table(read(save(tmp_path, FORMS[form], "table [1].dat")))


@pytest.mark.parametrize("form", ["clean", "titles", "padded titles", "group names", "pandas index"])
def test_the_header_is_found_without_knowing_its_names(tmp_path, form):
    table = load_table(save(tmp_path, FORMS[form]), FileOptions())
    assert (list(table.columns[-5:]), len(table)) == (HEADER, 5)


@pytest.mark.parametrize("title", ["", "|1x3 junk\n"])
def test_columns_without_a_header_are_named_by_number(tmp_path, title):
    assert_is_the_table(read(save(tmp_path, title + "".join(LINES[1:])), client=1, target="column_5"))


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("0,1,2\n5.5,1,7\n6.5,0,7\n", ("0", "1", "2")),
        ("site,2019,2020,y\na,5,6,1\na,7,3,0\n", ("site", "2019", "2020", "y")),
        ("colour,size\nred,big\nred,small\n", ("colour", "size")),
        ("red,big\nred,small\nblue,big\n", ("column_1", "column_2")),
        ("63,1,4\n44,1,4\n60,0,2\n", ("column_1", "column_2", "column_3")),
        ("1,5;2,5\n3,5;4,5\n", ("column_1", "column_2")),
        ("1,a|b,3\n2,c|d,3\n", ("column_1", "column_2", "column_3")),
    ],
)
def test_a_header_is_told_from_a_first_row(tmp_path, text, columns):
    assert load_table(save(tmp_path, text), FileOptions()).columns == columns


def test_options_overrule_what_is_detected(tmp_path):
    path = save(tmp_path, "1:2\nЮг:4\n".encode("cp1251"))
    table = load_table(path, FileOptions(delimiter=":", header=1, encoding="cp1251"))
    assert (table.columns, table.text("1").to_list()) == (("1", "2"), ["Юг"])
    assert len(load_table(save(tmp_path, CLEAN), FileOptions(header=0))) == 6


def test_whatever_is_skipped_is_said(tmp_path):
    for form, words in [
        ("titles", "2 lines above"),
        ("units", "line 2"),
        ("totals", "line 7"),
        ("footer", "line 7"),
    ]:
        assert words in " ".join(read(save(tmp_path, FORMS[form])).warnings)
    assert roles(read(save(tmp_path, FORMS["pandas index"])))["column_1"] == "dropped"
    assert read(save(tmp_path, CLEAN)).warnings == ()


@pytest.mark.parametrize("block", [40, 47, 10_000])
def test_quotes_and_lines_are_followed_across_blocks(tmp_path, monkeypatch, block):
    monkeypatch.setattr(decoding, "BLOCK", block)
    text = 'a,b\n1,x\n\n2,5\'11"\n3,"say ""hi"", twice"\n4,"one\n\ntwo,\nthree"\n5,"6" pipe\n6,\'=1+1\n'
    table = load_table(save(tmp_path, text), FileOptions())
    assert table.text("b").to_list() == [
        "x",
        "5'11\"",
        'say "hi", twice',
        "one\n\ntwo,\nthree",
        '"6" pipe',
        "=1+1",
    ]
    assert [table.place(row).split()[-1] for row in range(6)] == ["2", "4", "5", "6", "10", "11"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        (LINES[0], "no rows"),
        (CLEAN + "a,1,,b,c,yes\n", "line 7 has 6 cells, but the table has 5 columns"),
        (CLEAN + "a,1,yes\n", "line 7 has 3 cells"),
        (CLEAN + "oops\n" + LINES[1], "line 7 has 1 cell"),
        (CLEAN + 'a,1,,"b,yes\n' + LINES[1], "line 7: a quote"),
        (CLEAN.replace("ward", "dose"), 'columns 2 and 4 are both named "dose". Pass --drop'),
        (gzip.compress(CLEAN.encode())[:-12], "unfinished gzip"),
        (bytes(range(256)) * 4, "is not text"),
        ('[{"site": 1}]', "JSON"),
        (b"\xd0\xcf\x11\xe0" + bytes(40), "Save it as xlsx"),
    ],
)
def test_a_broken_file_is_refused_by_its_cause(tmp_path, content, words):
    message = refusal(save(tmp_path, content))
    assert "t.csv" in message
    assert words in message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"encoding": "klingon"}, "--encoding"),
        ({"encoding": "hex"}, "--encoding"),
        ({"encoding": "utf-16"}, "not valid utf-16"),
        ({"delimiter": "ab"}, "--delimiter"),
        ({"header": 50}, "--header"),
        ({"sheet": "x"}, "--sheet"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, options, words):
    assert words in refusal(save(tmp_path, CLEAN), **options)


def test_a_missing_file_gets_a_suggestion(tmp_path):
    save(tmp_path, CLEAN, "visits.csv")
    assert 'does not exist. Did you mean "visits.csv"?' in refusal(tmp_path / "vists.csv")

import numpy as np
import polars as pl
import pytest

from evenfed.spreadsheet import csv_text
from tests.data.tables.helpers import CLEAN, as_csv, read, refusal, roles, save

RANDOM = np.random.default_rng(0)
BASE = pl.DataFrame(
    {"site": RANDOM.choice(["a", "b"], 60), "x": RANDOM.normal(size=60), "sick": [0, 1, 1] * 20}
)


def with_target(folder, cells):
    return save(
        folder, as_csv([["site", "x", "sick"], *(["a", row % 2, cell] for row, cell in enumerate(cells))])
    )


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        (["10", "9", "-1.0"] * 2, {}, (-1, 9, 10)),
        (["b", "A", "a", "A"], {}, ("A", "b")),
        (["True", "False"], {}, ("False", "True")),
        (["01", "02"], {}, ("01", "02")),
        (["S", "1", "2"], {}, ("1", "2", "S")),
        (["0.5", "1.5"] * 3, {}, None),
        (["0.5", "1.5"], {"task": "classification"}, (0.5, 1.5)),
        (["0", "1"], {"task": "regression"}, None),
        ([*range(30)] * 3, {}, None),
        ([*range(30)] * 3, {"categorical": "sick"}, tuple(range(30))),
    ],
)
def test_the_task_and_the_classes_come_from_the_target(tmp_path, cells, options, classes):
    assert repr(read(with_target(tmp_path, cells), **options).classes) == repr(classes)


@pytest.mark.parametrize(
    ("cells", "options", "words"),
    [
        (["yes", "YES", "?"], {}, "only one class"),
        (["2.5", "2.5"], {}, "only one class or value"),
        (["", "NA"], {}, "No row"),
        (["1", "inf"], {}, 'line 3: "inf"'),
        (["1", "high"], {"task": "regression"}, 'line 3: "high"'),
        ([*range(30), "high"], {}, 'line 32: "high"'),
        ([f"p{row}" for row in range(200)], {}, "a class of its own"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(tmp_path, cells, options, words):
    assert words in refusal(with_target(tmp_path, cells), **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"client": None}, "Pass --client with one of the columns"),
        ({"client": None, "target": None}, 'Its columns are "site", "dose", "seen", "ward" and "sick"'),
        ({"target": "sik"}, 'which --target names. Did you mean "sick"?'),
        ({"drop": "dos"}, 'which --drop names. Did you mean "dose"?'),
        ({"target": "Site"}, "--client and --target both name"),
        ({"drop": "sick"}, "so --drop cannot"),
        ({"drop": "dose,seen,ward"}, "no column left"),
        ({"split_column": "ward"}, 'line 2: "north" in column "ward" is not train, validation or test'),
    ],
)
def test_wrong_columns_are_refused(tmp_path, options, words):
    assert words in refusal(save(tmp_path, CLEAN), **options)


def test_rows_without_a_client_or_target_are_left_out_and_counted(tmp_path):
    federation = read(save(tmp_path, "site,x,sick\na,1,no\n,oops,maybe\nb,3,?\na,4,\nc,5,yes\n"))
    assert (federation.clients, federation.classes) == (("a", "c"), ("no", "yes"))
    assert federation.features.values.ravel().tolist() == [1, 5]
    assert [warning.split(" in ")[0] for warning in federation.warnings] == [
        "Left out 1 row with no client",
        "Left out 2 rows with no target",
        "Left out 1 client with no target",
    ]
    assert 'Read as missing: "?"' in federation.warnings[1] and '"b"' in federation.warnings[2]


def test_spellings_of_one_name_are_merged_aloud_but_codes_are_not():
    def clients(names):
        return read(pl.DataFrame({"site": names, "x": [1, 5, 2, 2], "sick": [0, 1, 0, 1]}))

    merged = clients(["Bern", "BERN ", "Bern", "07"])
    assert merged.clients == ("07", "Bern")
    assert merged.warnings == ('In column "site", "BERN" was read as "Bern".',)
    assert len(clients(["aB3x", "Ab3X", "ab3x", "7"]).clients) == 4


def test_our_own_csv_reads_back_exactly(tmp_path):
    names = ["'=x", "-5", "=1+1", "@a"]
    frame = pl.DataFrame({"=site": names, "x": [-1.5, 2, 3, 4], "sick": ["+", "-", "+", "-"]})
    federation = read(save(tmp_path, csv_text(frame)), client="=site")
    assert (list(federation.clients), federation.classes) == (names, ("+", "-"))


def test_split_and_group_columns_are_not_features():
    frame = BASE.head(6).with_columns(
        part=pl.Series(["TRAIN", "training", "Val", "dev", " test", "testing"]),
        patient=pl.Series(["p", "q", "p", None, None, "q"]),
    )
    federation = read(frame, split_column="part", group="patient")
    assert federation.parts.tolist() == [0, 0, 1, 1, 2, 2]
    assert federation.groups.tolist() == [0, 1, 0, 2, 3, 1]
    assert federation.features.values.shape[1] + federation.features.codes.shape[1] == 1


def test_test_rows_steer_nothing(tmp_path):
    seen = (
        "site,x,ward,day,late,sick,part\n"
        + 'a,"1,234",North,01.02.2024,,1,train\na,5,south,02.02.2024,,2,val\n' * 3
    )
    first = read(save(tmp_path, seen + "a,1,south,,,1,test\n" * 9), split_column="part")
    other = read(save(tmp_path, seen + 'A,"0,5",NORTH,,word,1.5,test\n' * 9), split_column="part")
    for federation in (first, other):
        assert roles(federation) == roles(first)
        assert federation.clients == ("a",)
        assert federation.features.values[:2].tolist() == [[1234, 19754], [5, 19755]]
        assert federation.features.levels == (("North", "south"),)
        assert repr([federation.classes[index] for index in federation.target[:2]]) == "[1, 2]"


@pytest.mark.parametrize(
    ("name", "cells", "role", "words"),
    [
        ("patient_id", RANDOM.permutation(9000)[:60], "dropped", "row id"),
        ("visit", range(100, 160), "number", "row id"),
        ("note", [f"p{row}" for row in range(60)], "dropped", "row id"),
        ("unit", [3] * 60, "number", "constant"),
        ("unit", ["kg"] * 60, "category", "constant"),
        ("unit", [None] * 60, "dropped", "empty"),
        ("treated", ["no", "a", "b"] * 20, "category", "gives the target away"),
        ("bill", BASE["sick"] * 10 + BASE["x"], "number", "gives the target away"),
    ],
)
def test_a_column_that_would_mislead_is_named(name, cells, role, words):
    federation = read(BASE.with_columns(pl.Series(name, cells)))
    (warning,) = federation.warnings
    assert roles(federation)[name] == role
    assert f'"{name}"' in warning
    assert words in warning


def test_a_copy_of_a_numeric_target_is_named_and_honest_columns_are_not():
    frame = BASE.with_columns(income=RANDOM.permutation(90_000)[:60], in_cm=pl.col("x") * 2.54)
    assert [warning.split('"')[1] for warning in read(frame, target="x").warnings] == ["in_cm"]


def test_control_characters_never_reach_a_message(tmp_path):
    assert '"\\x1b[2J"' in refusal(with_target(tmp_path, ["1", "\x1b[2J"]), task="regression")

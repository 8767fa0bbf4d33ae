"""One table in random dialects, and random damage to it."""

import contextlib
import csv
import gzip
import os
import random
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from evenfed.data.new_rows import load_new_rows
from evenfed.errors import InputError
from evenfed.options.data import FileOptions
from tests.data.tables.helpers import CLEAN, HEADER, ROWS, as_csv, read, save

CLIENTS = ["007", "NA", "St. Gallen", "Zürich"]
WARDS = ["a;b", "east, old", "north|2", 'the "new" one', "two\nlines"]
DATES = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d %b %Y",
    "%B %d, %Y",
    "%d-%b-%y",
    "%Y-%m-%dT00:00:00",
]
PIECES = [
    *",;|\t\"\n\r .-%$()\0'=#/:e0159",
    "",
    '""',
    "NA",
    "inf",
    "sep=",
    "é",
    "\ufeff",
    "１",
    "Total",
    "2024-02-30",
]
SEEDS = range(int(os.environ.get("EVENFED_FUZZ_SEEDS", 4)))


def random_table(draw):
    rows = [
        {
            "site": draw.choice(CLIENTS),
            "cost": draw.randrange(-300_000, 300_000) / 100,
            "count": draw.randrange(5000),
            "share": draw.randrange(1000) / 1000,
            "seen": date(2020, 1, 1) + timedelta(draw.randrange(2000)),
            "ward": draw.choice(WARDS),
            "sick": ("no", "yes")[row % 2],
        }
        for row in range(draw.randrange(4, 30))
    ]
    rows[0]["seen"] = date(2021, 3, 25)  # or the order of day and month could be truly open
    for row in rows[2:]:
        row[draw.choice(["cost", "count", "share", "seen", "ward"])] = None
    return rows


def in_random_dialect(rows, columns, draw):
    decimal, group = draw.choice([(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", "\u00a0")])
    marks = str.maketrans({".": decimal, ",": group})
    money, percent, day = draw.choice(["{}", "${}", "{} €"]), draw.random() < 0.5, draw.choice(DATES)
    missing, header = draw.choice(["", "?", "NA", "n/a"]), draw.random() < 0.8
    write = {
        "cost": lambda cost: money.format(f"{cost:,.2f}".translate(marks)),
        "count": lambda count: f"{count:,}".translate(marks),
        "share": lambda share: (f"{share:.1%}" if percent else f"{share:.3f}").translate(marks),
        "seen": lambda seen: seen.strftime(day),
    }
    lines = [[missing if row[c] is None else write.get(c, str)(row[c]) for c in columns] for row in rows]
    if header:
        lines.insert(0, [draw.choice([str, str.upper, " {} ".format])(column) for column in columns])
    if draw.random() < 0.3:
        lines.insert(draw.randrange(1, len(lines)), draw.choice([[], [""] * len(columns)]))
    if draw.random() < 0.3:
        lines = [["Export of visits"], [], *lines]
    delimiter, end = draw.choice(",;\t|"), draw.choice(["\n", "\r\n", "\r"])
    text = as_csv(
        lines, delimiter, lineterminator="\r\n", quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    )
    text = draw.choice(["", "", f"sep={delimiter}{end}"]) + text.replace("\r\n", end)
    content = text.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return draw.choice([bytes, gzip.compress])(content), header


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_reads_back_from_any_dialect(tmp_path, seed):
    draw = random.Random(seed)
    for _ in range(20):
        rows = random_table(draw)
        columns = draw.sample(list(rows[0]), len(rows[0]))
        content, header = in_random_dialect(rows, columns, draw)
        named = {"client": "site", "target": "sick"}
        options = named if header else {flag: columns.index(column) + 1 for flag, column in named.items()}
        federation = read(save(tmp_path, content), **options)
        assert [federation.clients[owner] for owner in federation.owners] == [row["site"] for row in rows]
        assert [federation.classes[index] for index in federation.target] == [row["sick"] for row in rows]
        frame = pl.DataFrame(rows).select(columns)
        expected = frame.drop("site", "ward", "sick").cast({"seen": pl.Int32}).cast(pl.Float64).to_numpy()
        for features in (
            federation.features,
            load_new_rows(tmp_path / "t.csv", federation.schema, FileOptions()).features,
        ):
            np.testing.assert_array_equal(features.values, expected)
            wards = [(*features.levels[0], None)[code] for code in features.codes[:, 0]]
            assert wards == [row["ward"] and " ".join(row["ward"].split()) for row in rows]


def damaged(content, draw):
    content = bytearray(content)
    for _ in range(draw.choice([1, 1, 2, 5, 20])):
        at = draw.randrange(len(content) + 1)
        piece = draw.choice(PIECES).encode() if draw.random() < 0.9 else draw.randbytes(2)
        content[at : at + draw.choice([0, 0, 1, len(piece), 30])] = piece
    return bytes(content[: draw.choice([None, None, None, draw.randrange(60)])])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_file_gives_a_result_or_an_input_error(tmp_path, seed):
    draw = random.Random(seed)
    schema = read(save(tmp_path, CLEAN)).schema
    frame = pl.DataFrame(ROWS, schema=HEADER, orient="row")
    frame.write_parquet(tmp_path / "t.parquet")
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        frame.write_excel(book)
    packed = [(tmp_path / name).read_bytes() for name in ("t.parquet", "t.xlsx")]
    readable = 0
    for _ in range(60):
        rows = random_table(draw)
        dialect = in_random_dialect(rows, list(rows[0]), draw)[0]
        noise = "".join(draw.choices(PIECES, k=30)).encode()
        path = save(
            tmp_path, damaged(draw.choice([CLEAN.encode()] * 3 + [dialect, dialect, noise, *packed]), draw)
        )
        options = draw.choice(
            [{}, {}, {"client": 1, "target": 2}, {"target": "dose"}, {"categorical": "dose"}]
        )
        with contextlib.suppress(InputError):
            federation = read(path, **options)
            assert len(federation.owners) == len(federation.target) == len(federation.features.values) > 0
            assert not np.isinf(federation.features.values).any()
            readable += 1
        with contextlib.suppress(InputError):
            new = load_new_rows(path, schema, FileOptions())
            assert new.features.values.shape == (len(new.table), 2)
    assert readable  # or a reader that refuses everything would pass

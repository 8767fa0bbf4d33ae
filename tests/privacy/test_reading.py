"""The schema, its draft, and rows that have no say in how others are read or split."""

import tomllib
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import evenfed
from evenfed.data.public.rows import load_public
from evenfed.data.public.schema import read_schema
from evenfed.data.public.split import parts_by_client, parts_by_row
from evenfed.options import DataOptions
from tests.privacy.cases import ILL, patients

CELLS = [
    "",
    "5",
    "1,234",
    "1.234",
    "1,5",
    "2.5",
    "a",
    "B ",
    "yes",
    "NO",
    "12 kg",
    "7%",
    "inf",
    "?",
    "1e999",
    "x",
]
ROWS = st.lists(
    st.tuples(st.sampled_from("pq"), *[st.sampled_from(CELLS)] * 3, st.sampled_from(["yes", "no", "?"])),
    min_size=1,
    max_size=8,
)


def read(source, schema, **options):
    return load_public(source, DataOptions(**ILL | options), read_schema(schema), 0, by_row=True)


def as_rows(rows, parts):
    cells = np.column_stack([rows.features.values, rows.features.codes, rows.target, parts])
    return Counter((rows.clients[owner], str(row)) for owner, row in zip(rows.owners, cells, strict=True))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ROWS, st.integers(0, 7), st.sampled_from([{}, {"group": "dose"}]))
def test_one_row_changes_how_no_other_is_read_or_split(schema, rows, place, options):
    rows = [("p", "1,234", "1.234", "a", "yes")] * 6 + rows + [("q", "1,234", "2", "b", "no")] * 6
    found = []
    for kept in (rows, rows[: 5 + place] + rows[6 + place :]):
        frame = pl.DataFrame(kept, ["site", "age", "dose", "ward", "ill"], orient="row").with_columns(cost=0)
        federation = read(frame, schema, split="50/50", **options)
        found.append(as_rows(federation, parts_by_row(federation, 1)))
    assert not found[1] - found[0] and (found[0] - found[1]).total() <= 1


def test_one_client_changes_no_others_split(schema):
    everyone = read(patients().with_columns(age=pl.col("age") // 10, dose=0), schema)
    others = everyone.subset(everyone.clients[1:])
    assert np.array_equal(parts_by_client(everyone, 0)[everyone.owners > 0], parts_by_client(others, 0))


def test_equal_rows_fall_on_both_sides_and_a_group_on_one(schema):
    frame = patients((3000, 1000)).with_columns(age=1, dose=1, person=pl.int_range(4000) // 10)
    assert np.mean(parts_by_row(read(frame, schema), 0) == 2) == pytest.approx(0.2, abs=0.02)
    by_person = parts_by_row(read(frame, schema, group="person"), 0).reshape(-1, 10)
    assert not np.ptp(by_person, axis=1).any() and np.mean(by_person == 2) == pytest.approx(0.2, abs=0.065)


def test_cells_outside_the_schema_are_clipped_or_unknown(schema, tmp_path):
    (file := tmp_path / "a.csv").write_text(
        "site;age;dose;ward;ill;cost;name\n"
        "p;300;1,5;A.;Yes;0;Ann\np;-4;1.234;z;no;0;Bo\np;old;;c;no;0;Cy\nq;1;1;a;maybe;0;Di\n;1;1;a;no;0;Ed\n"
    )
    rows = read(file, schema)
    np.testing.assert_array_equal(rows.features.values, [[120, 1.5], [0, 1.234], [np.nan, np.nan]])
    assert (rows.features.codes.ravel().tolist(), rows.target.tolist()) == ([0, -1, 2], [1, 0, 0])
    assert (rows.clients, rows.schema.features, rows.warnings) == (("p", "q"), ("age", "dose", "ward"), ())


def test_dates_have_ranges_too(tmp_path):
    (schema := tmp_path / "s.toml").write_text(
        "columns.seen = { min = 1970-01-11, max = 1970-12-31 }\ncolumns.ill.values = [0, 1]"
    )
    frame = pl.DataFrame({"site": "p", "ill": 1, "seen": ["1970-02-01", "1960-01-01", "02/03/1970", "soon"]})
    np.testing.assert_array_equal(
        read(frame, schema, drop=()).features.values.ravel(), [31, 10, np.nan, np.nan]
    )
    schema.write_text(schema.read_text().replace(" }", ', order = "dmy" }'))
    for options, day in (({}, 60), ({"date_order": "mdy"}, 33)):
        found = read(frame, schema, drop=(), **options).features.values.ravel()
        np.testing.assert_array_equal(found, [31, 10, day, np.nan])


@pytest.mark.parametrize(
    ("delimiter", "options", "expected"),
    [
        (";", {}, [1.234, 1.234]),
        (",", {}, [1234, 1.234]),
        ("\t", {}, [np.nan, 1.234]),
        (",", {"decimal": "comma"}, [1.234, 1234]),
    ],
)
def test_a_number_that_fits_its_range_in_two_ways(delimiter, options, expected, schema, tmp_path):
    schema.write_text("columns.age = { min = 0, max = 5000 }\ncolumns.ill.values = [0, 1]")
    frame = pl.DataFrame({"site": "p", "ill": 1, "age": ["1,234", "1.234", "2,5", "TRUE"]})
    frame.write_csv(tmp_path / "a.csv", separator=delimiter)
    found = read(tmp_path / "a.csv", schema, drop=(), **options).features.values.ravel()
    np.testing.assert_array_equal(found, [*expected, 2.5, 1])
    schema.write_text(schema.read_text().replace("min = 0", "min = 100"))
    frame.write_csv(tmp_path / "a.csv", separator=";")
    for source, second in ((tmp_path / "a.csv", 1234), (frame, 100)):
        assert read(source, schema, drop=()).features.values[:2, 0].tolist() == [1234, second]


def test_no_spelling_of_a_client_moves_other_rows(schema):
    frame = patients((100, 100)).with_columns(
        site=pl.Series(["boston", "Boston"] * 50 + ["aB3x", "ab3X"] * 50)
    )
    more = pl.concat([frame, frame[:2].with_columns(site=pl.Series(["BOSTON", "aB3X"]))])
    first, second = (read(one, schema) for one in (frame, more))
    assert len(first.clients) == len(second.clients) == 2
    assert np.array_equal(parts_by_row(first, 0), parts_by_row(second, 0)[:200])


def test_a_table_that_was_read_before_gives_the_same_rows(schema):
    # The usual reading takes 1.100 for 1100 here, because of one other row.
    frame = patients().with_columns(age=pl.Series(["2,5"] + ["1.100"] * 999))
    earlier = evenfed.read(frame, split_column="part", **ILL)
    assert earlier.features.values[1, 0] == 1100
    again, direct = (
        load_public(earlier, DataOptions(), read_schema(schema), 0, True),
        read(frame, schema, split_column="part"),
    )
    assert as_rows(again, again.parts) == as_rows(direct, direct.parts)
    with pytest.raises(evenfed.InputError, match="Pass the file or the data frame itself"):
        evenfed.train(earlier.subset(["s000"]), epsilon=1, schema=schema)


def test_a_draft_is_round_quotes_no_rare_cell_and_says_that_it_must_be_checked(cli, tmp_path):
    frame = patients().with_columns(name=pl.format("n{}", pl.int_range(1000)), flag=pl.int_range(1000) % 2)
    frame[3, "ward"], frame[4, "age"] = "leprosy", 117.25
    frame.rename({"dose": 'dose "mg".\x1b'}).write_csv(tmp_path / "a.csv")
    done = cli("schema", "a.csv", "--client", "site", "--drop", "cost,part")
    assert done.status == 0 and "A person must check it" in done.err and "\x1b" not in done.out
    assert tomllib.loads(done.out)["columns"] == {
        "age": {"min": 40, "max": 80},
        'dose "mg".\x1b': {"min": 1, "max": 9},
        "ward": {"values": ["a", "b", "c"]},
        "ill": {"values": ["no", "yes"]},
        "flag": {"values": [0, 1]},
    }
    assert "leprosy" not in done.out and '"name" is left out' in done.out
    assert cli("schema", "a.csv", "--drop", "part", "--out", "s.toml").status == 0
    assert "exists already" in cli("schema", "a.csv", "--out", "s.toml").err
    assert "exists already" in cli("schema", "a.csv", "--out", "a.csv", "--overwrite").err
    trained = cli(
        "train", "a.csv", "--client", "site", "--target", "ill", "--epsilon", 1, "--schema", "s.toml"
    )
    assert trained.status == 0 and "still marked as a draft" in trained.err


@pytest.mark.parametrize(
    ("start", "is_draft"), [("# Our study\n\n# DRAFT. Delete this", True), ("# Ours", False)]
)
def test_a_schema_is_a_draft_until_that_line_is_deleted(tmp_path, start, is_draft):
    (tmp_path / "s.toml").write_text(f"{start}\n[columns.age]\nmin = 0\nmax = 99\n")
    assert read_schema(tmp_path / "s.toml").is_draft == is_draft


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no columns"),
        ("[age]\nmin = 0", '"age" outside its columns'),
        ("[columns.age\n", "line 1"),
        ("columns.age = 3", "must be a section"),
        ("[columns.blood.pressure]\nmin = 0", r'\[columns."blood.pressure"\]'),
        ("[columns.age]\nmin = 0", "it has min. Give it min and max"),
        ("[columns.age]\nmin = 0\nmaxx = 3", 'Did you mean "max"'),
        ("[columns.age]\nmin = 0\nmax = inf", "two finite numbers"),
        ('[columns.age]\nmin = "0"\nmax = "9"', "without quotes"),
        ("[columns.age]\nmin = 3\nmax = 3", "min must be below max"),
        ("[columns.age]\nvalues = []", "must be a list"),
        ("[columns.age]\nmin = 0\nmax = 9", 'no column "ill", which is the target'),
        ('columns.ill.values = ["no", "yes"]', "no column left to learn from"),
        (
            'columns.ill.values = ["no", "NO"]\ncolumns.ward.values = ["a"]',
            "two values or more, each listed once",
        ),
        ('columns.ill.values = [0, 1]\ncolumns.ward.values = ["a"]', "No row of .* has a target that"),
        (
            'columns.ill.values = [0, 1]\ncolumns.wards.values = ["a"]',
            'which s.toml lists. Did you mean "ward"',
        ),
    ],
)
def test_a_bad_schema_gets_one_line(text, message, tmp_path):
    (schema := tmp_path / "s.toml").write_text(text)
    with pytest.raises(evenfed.InputError, match=message) as refused:
        evenfed.train(patients(), epsilon=1, schema=schema, **ILL)
    assert "s.toml" in str(refused.value) and "\n" not in str(refused.value)

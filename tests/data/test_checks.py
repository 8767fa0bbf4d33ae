"""Tables that can be read but would mislead: what is said of each, and what training then sees."""

import logging

import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.data.checks.cells import new_cell_warnings
from evenfed.data.encoder import Encoder
from evenfed.data.parts import TEST
from evenfed.data.prepare import prepare
from evenfed.data.split import assign_parts

ROWS = 600
SITE = np.repeat(["A", "B", "C"], ROWS // 3)
AT_B = SITE == "B"
PART = np.resize(["train", "train", "train", "validation", "test"], ROWS)


def patients(seed=0):
    random = np.random.default_rng(seed)
    weight, age = random.normal(75, 12, ROWS).round(1), random.integers(20, 90, ROWS)
    y = (weight + random.normal(0, 6, ROWS) > 75).astype(int)
    return {"site": SITE, "weight": weight, "age": age, "smokes": random.integers(2, size=ROWS), "y": y}


@pytest.fixture
def read(tmp_path):
    def read_columns(columns, **options):
        pl.DataFrame(columns).write_csv(tmp_path / "t.csv")
        given = {"split_column": "part"} if "part" in columns else {}
        return evenfed.read(tmp_path / "t.csv", client="site", target="y", **given, **options)

    return read_columns


@pytest.fixture
def warning(read):
    """The one warning about a table, or None."""

    def only_warning(columns, **options):
        found = prepare(read(columns, **options), 0).warnings
        assert len(found) <= 1, found
        return found[0] if found else None

    return only_warning


def with_cells(column, rows, value):
    changed = column.astype(type(value) if isinstance(value, float) else "U20")
    changed[rows] = value
    return changed


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_rare_values_and_another_case_mix_get_no_warning(warning, seed):
    random, columns = np.random.default_rng(seed), patients(seed)
    columns |= {
        "age": columns["age"] + 15 * AT_B,
        "cost": random.lognormal(5, 2, ROWS),
        "claims": random.poisson(0.1, ROWS) * random.exponential(300, ROWS),
        "coma": np.minimum(15, 16 - random.geometric(0.8, ROWS)),
        "returns": random.standard_t(3, ROWS),
        "ward": np.where(AT_B & (random.random(ROWS) < 0.2), "icu", random.choice(["a", "b"], ROWS)),
        "optional": pl.Series(np.where(AT_B, np.nan, random.normal(size=ROWS)), nan_to_null=True),
    }
    assert warning(columns) is None


@pytest.mark.parametrize(
    ("mean", "spread", "wild"),
    [(75, 12, 750.0), (75, 12, 7500.0), (75, 12, -1e10), (0, 1, 1e300), (2010, 5, 0.0), (37, 0.5, 98.6)],
)
@pytest.mark.parametrize("row", [7, 8, 9], ids=PART[7:10])
def test_a_wild_cell_is_named_and_is_as_an_empty_one(read, mean, spread, wild, row):
    columns = patients() | {"part": PART}
    x = np.random.default_rng(1).normal(mean, spread, ROWS).round(2)
    found, empty = (prepare(read(columns | {"x": with_cells(x, row, cell)}), 0) for cell in (wild, np.nan))
    (said,) = found.warnings
    assert f'line {row + 2}: {wild:.15g} in column "x"' in said
    assert "read as missing" in said
    np.testing.assert_array_equal(found.inputs.values, empty.inputs.values)


@pytest.mark.parametrize("kind", ["creatinine", "troponin", "dose"])
def test_a_group_of_far_values_is_kept(warning, kind):
    random, ill = np.random.default_rng(2), np.arange(ROWS) % 43 == 0
    usual, far = {
        "creatinine": (random.normal(0.95, 0.18, ROWS), random.uniform(4, 12, ROWS)),
        "troponin": (random.lognormal(2, 0.5, ROWS), random.lognormal(7, 1, ROWS)),
        "dose": (random.choice([5, 10, 20, 40], ROWS), 500),
    }[kind]
    assert warning(patients() | {"part": PART, "x": np.where(ill, far, usual).round(2)}) is None


def test_several_slips_of_one_kind_are_wild(warning):
    slips = np.where(np.arange(ROWS) % 61 == 0, 10, 1)
    assert "So were 9 more cells" in warning(patients() | {"weight": patients()["weight"] * slips})


def test_a_date_that_stands_for_none_is_wild_and_a_later_one_is_not(warning):
    days = (np.datetime64("2024-01-01") + np.arange(ROWS) % 97).astype(str)
    assert "1900-01-01 in column" in warning(patients() | {"seen": with_cells(days, 3, "1900-01-01")})
    assert warning(patients() | {"seen": with_cells(days, 3, "2031-01-01")}) is None


def test_test_rows_set_no_bounds(read):
    columns = patients() | {"part": PART}
    changed = columns | {"weight": np.where(PART == "test", 1e4, 1) * columns["weight"]}
    assert prepare(read(changed), 0).encoder == prepare(read(columns), 0).encoder


def test_without_standardising_a_wild_cell_is_named_and_kept(read):
    data = prepare(
        read(patients() | {"weight": with_cells(patients()["weight"], 0, 7500.0)}), 0, standardize=False
    )
    assert "was kept" in data.warnings[0]
    assert data.inputs.values.max() == 7500


def test_a_saved_run_reads_a_new_wild_cell_as_missing_and_says_so(read, tmp_path, caplog):
    options = {"algorithm": "fedavg", "rounds": 5, "lr": 0.1, "threads": 1}
    evenfed.train(read(patients()), model="logistic", **options).save(tmp_path / "run")
    rows = pl.DataFrame({"weight": [1e12, None, 110], "age": 50, "smokes": 0})
    with caplog.at_level(logging.WARNING, "evenfed"):
        wild, empty, heavy = evenfed.load(tmp_path / "run").predict_proba(rows)[:, 1]
    assert wild == empty < heavy
    assert 'row 1: 1000000000000 in column "weight" is far from the training values' in caplog.text


def test_an_encoder_that_was_stored_without_bounds_keeps_every_cell(read):
    data = read(patients())
    stored = prepare(data, 0).encoder.to_json().replace('"bounds"', '"unknown"')
    encoder, far = Encoder.from_json(stored), read(patients() | {"weight": np.full(ROWS, 7500)})
    expected = (7500 - encoder.mean[0]) * encoder.gain[0]
    assert encoder.encode(far.features).values[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(("factor", "words"), [(2.2, "times as large"), (1e-3, "1,000 times as small")])
def test_a_client_in_another_unit_is_named(warning, factor, words):
    said = warning(patients() | {"weight": patients()["weight"] * np.where(AT_B, factor, 1)})
    assert said.startswith('At "B", column "weight"')
    assert words in said


def test_of_two_clients_in_different_units_both_are_named(warning):
    columns = {"site": np.where(AT_B, "B", "A"), "weight": patients()["weight"] * np.where(AT_B, 2.2, 1)}
    assert 'times as large as at "A"' in warning(patients() | columns)


def test_a_unit_with_another_zero_is_named(warning):
    kelvin = np.random.default_rng(1).normal(37, 0.5, ROWS).round(1) + 273 * AT_B
    assert warning(patients() | {"fever": kelvin}).startswith('At "B", column "fever" is near 310')


def test_a_small_clients_unit_is_not_taken_for_wild_cells(read):
    site = with_cells(SITE, slice(16), "D")
    data = prepare(
        read(patients() | {"site": site, "weight": patients()["weight"] * np.where(site == "D", 1e3, 1)}), 0
    )
    assert [said[:23] for said in data.warnings] == ['At "D", column "weight"']
    assert not data.encoder.flagged


@pytest.mark.parametrize("column", ["y", "smokes"])
@pytest.mark.parametrize("codes", [("1", "2"), ("no", "yes"), ("-1", "1")], ids="/".join)
def test_a_client_with_another_coding_is_named(read, column, codes):
    cells = patients()[column]
    found = prepare(read(patients() | {column: np.where(AT_B, np.array(codes)[cells], cells.astype(str))}), 0)
    (said,) = [one for one in found.warnings if one.startswith("At ")]
    assert said.startswith('At "B"')
    assert f'"{column}" has the values "{codes[0]}" and "{codes[1]}"' in said


@pytest.mark.parametrize("digits", [2, 3, None])
@pytest.mark.parametrize("commas", [AT_B, ~AT_B], ids=["one site", "two sites"])
def test_sites_with_their_own_decimal_marks_are_read_alike(read, digits, commas):
    x = np.random.default_rng(0).normal(1.5, 0.1, ROWS).round(3)
    x = np.where(commas, x, x.round(digits or 3))
    cells = np.array([f"{one:.3f}" if digits == 3 else f"{one:g}" for one in x])
    data = read(patients() | {"weight": np.where(commas, np.char.replace(cells, ".", ","), cells)})
    np.testing.assert_allclose(data.features.values[:, 0], x)
    assert "--decimal" in data.warnings[0]


def test_new_rows_whose_commas_were_taken_for_thousands_are_named(read):
    x = np.random.default_rng(0).normal(1.5, 0.1, ROWS).round(2)
    encoder, new = (
        prepare(read(patients() | {"weight": x}), 0).encoder,
        read(patients() | {"weight": "1,495"}),
    )
    (said,) = new_cell_warnings(new.features, encoder, str)
    assert "pass --decimal" in said


def test_thousands_among_smaller_amounts_stay_thousands(read):
    x = np.random.default_rng(0).lognormal(5, 1.5, ROWS).round(2)
    x[x > 1000] = x[x > 1000].round()
    data = read(patients() | {"weight": [f"{one:,g}" for one in x]})
    np.testing.assert_allclose(data.features.values[:, 0], x)


@pytest.mark.parametrize("visits", [2, 20])
@pytest.mark.parametrize(
    ("name", "form"), [("patient_id", "P{}"), ("Subject", "{}"), ("case", "{}"), ("who", "x{}")]
)
def test_people_with_several_rows_are_named_until_they_are_grouped(warning, name, form, visits):
    person = np.arange(ROWS) // visits
    columns = patients() | {name: [form.format(one) for one in person], "y": patients()["y"][person]}
    assert f'--group "{name}"' in warning(columns)
    assert warning(columns, group=name) is None


def test_people_are_told_by_a_target_that_varies_less_within_them(warning):
    person, random = np.arange(ROWS) // 10, np.random.default_rng(1)
    y = random.normal(0, 14, ROWS)[person] + random.normal(0, 9, ROWS)
    assert '--group "animal"' in warning(patients() | {"animal": person, "y": y})


def test_a_dropped_id_is_named_only_if_a_persons_rows_share_their_target(warning):
    columns = patients() | {"patient": np.arange(ROWS) // 5}
    assert warning(columns, drop="patient") is None
    assert '--group "patient"' in warning(columns | {"y": columns["y"][columns["patient"]]}, drop="patient")


def test_a_given_split_is_blamed_only_if_it_divides_people(warning):
    columns = patients() | {"patient": np.arange(ROWS) // 5}
    assert "120 test rows whose id is in training too" in warning(columns | {"part": PART})
    assert "120 test rows whose" in warning(columns | {"part": PART}, group="patient")
    assert warning(columns | {"part": PART[columns["patient"]]}) is None


@pytest.mark.parametrize("copied", [ROWS, 60])
def test_copies_are_counted_and_stay_on_one_side(read, copied):
    rows = np.random.default_rng(0).permutation(
        np.append(np.arange(ROWS), np.arange(copied) * (ROWS // copied))
    )
    columns = patients() | {"pulse": np.random.default_rng(1).normal(70, 9, ROWS).round(1)}
    data = read({name: cells[rows] for name, cells in columns.items()})
    (said,) = prepare(data, 0).warnings
    assert said.startswith(f"{copied} rows are copies")
    parts = assign_parts(data, 0)
    assert len(set(zip(rows, parts, strict=True))) == ROWS
    assert np.mean(parts == TEST) == pytest.approx(0.2, abs=0.02)


def test_copies_that_a_given_split_divides_are_counted(warning):
    columns = {name: np.tile(cells, 2) for name, cells in patients().items()}
    part = np.append(np.full(ROWS, "train"), PART)
    assert "a copy of 120 test rows in training" in warning(columns | {"part": part})


def test_copies_under_another_client_are_counted(warning):
    columns = patients() | {"pulse": np.random.default_rng(1).normal(70, 9, ROWS).round(1)}
    rows = np.append(np.arange(400), np.arange(200))
    assert "200 rows are copies" in warning(
        {name: cells[rows] for name, cells in columns.items()} | {"site": SITE}
    )


def test_people_who_are_merely_alike_are_not_copies(warning):
    random = np.random.default_rng(0)
    answers = (random.random((ROWS, 1)) + random.normal(0, 0.2, (ROWS, 9)) > 0.5).astype(int)
    assert warning({"site": SITE} | dict(zip("abcdefghy", answers.T, strict=True))) is None


@pytest.mark.parametrize("kind", ["number", "category", "some of a class", "numeric target"])
def test_a_column_whose_empty_cells_give_the_target_away_is_named(warning, kind):
    columns, random = patients(), np.random.default_rng(1)
    filled = (columns["y"] == 1) & (random.random(ROWS) < (0.5 if kind == "some of a class" else 1))
    cells = random.choice(["x", "z"], ROWS) if kind == "category" else random.normal(50, 5, ROWS).astype(str)
    if kind == "numeric target":
        columns["y"] = columns["y"] * random.uniform(1, 90, ROWS)
    assert '"size" gives the target away' in warning(columns | {"size": np.where(filled, cells, "")})


@pytest.mark.parametrize("code", [999.0, 99.0, -9.0, -1.0, 8888.0])
def test_a_code_for_missing_in_a_numeric_target_is_named(warning, code):
    y = np.random.default_rng(1).normal(55, 12, ROWS).round(1)
    columns = patients() | {"y": with_cells(y, slice(4, None, 20), code)}
    said = warning(columns)
    assert f'line 6: the target "y" has "{code:g}" in 30 rows' in said
    assert f"--missing={code:g}." in said
    assert warning(columns, missing=f"{code:g}").startswith("Left out 30 rows")


def test_a_negative_code_is_named_among_grades_and_in_a_single_row(warning):
    grades = with_cells(np.arange(ROWS) % 6, slice(4, None, 20), -1.0)
    assert "--missing=-1." in warning(patients() | {"y": grades})
    sizes = np.random.default_rng(1).normal(25, 5, ROWS).round(1)
    assert "--missing=-9." in warning(patients() | {"y": with_cells(sizes, 4, -9.0)})


@pytest.mark.parametrize("stray", ["9", "-1", "2", "999", "unknown", "lost", "0.5"])
def test_a_stray_class_among_0_and_1_is_named(read, stray):
    data = read(patients() | {"y": with_cells(patients()["y"], slice(4, None, 30), stray)})
    (said,) = prepare(data, 0).warnings
    assert f'"{stray}"' in said
    assert "--missing" in said


@pytest.mark.parametrize("error", ["#NULL!", "#DIV/0!"])
def test_a_spreadsheets_error_is_missing_in_text_too(read, error):
    data = read(patients() | {"y": with_cells(patients()["y"], slice(20), error)})
    assert (data.classes, len(data.target)) == ((0, 1), ROWS - 20)


def test_clients_and_targets_on_different_rows_are_refused_with_the_remedy(read):
    first = np.arange(ROWS) % 3 == 0
    columns = patients() | {"site": np.where(first, SITE, ""), "y": with_cells(patients()["y"], first, "")}
    with pytest.raises(evenfed.InputError, match=r'has both a client.*line 3.*fill "site" down'):
        read(columns)

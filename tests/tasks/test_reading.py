"""Events, exposures, times and counts, as people write them."""

import numpy as np
import polars as pl
import pytest

import evenfed
from tests.tasks.cases import COUNTS, GIVEN, TIMES, patients

TABLE = patients(120)


@pytest.fixture
def read(tmp_path):
    def read(table, roles=TIMES, **options):
        table.write_csv(tmp_path / "t.csv")
        return evenfed.read(tmp_path / "t.csv", **roles | GIVEN | options)

    return read


def written(censored, event):
    return TABLE.with_columns(pl.col("died").replace_strict({0: censored, 1: event}))


def with_cell(column, cell):
    return TABLE.with_columns(TABLE[column].cast(pl.String).scatter(5, cell))


@pytest.mark.parametrize(
    ("censored", "event", "positive"),
    [
        ("0", "1", None),
        ("0.0", "1.0", None),
        ("no", "Yes", None),
        ("N", "Y", None),
        ("FALSE", "TRUE", None),
        ("1", "2", 2),
        ("1", "0", "0"),
        ("alive", "Dead", "dead"),
        ("true", "false", False),
    ],
)
def test_events_are_read_however_they_are_written(read, censored, event, positive):
    data = read(written(censored, event), positive=positive)
    assert np.array_equal(data.target, TABLE["days", "died"].to_numpy())
    assert (data.task, data.schema.features, data.warnings) == ("survival", ("x", "z", "sex"), ())


def test_events_that_are_marked_beside_empty_cells_get_a_warning(read):
    assert "If an empty cell means censored" in read(written(None, "1")).warnings[0]
    assert not any("censored" in warning for warning in read(with_cell("died", None)).warnings)


@pytest.mark.parametrize("values", [("1", "2"), ("alive", "dead")])
def test_other_values_need_positive_and_the_message_says_so(read, values):
    with pytest.raises(evenfed.InputError, match=f'"{values[0]}" and "{values[1]}".*--positive'):
        read(written(*values))
    with pytest.raises(evenfed.InputError, match=r'and not "died"\. Check --positive'):
        read(written(*values), positive="died")


@pytest.mark.parametrize(
    ("roles", "column", "cell", "problem"),
    [
        (TIMES, "days", "-3", "is a negative time"),
        (TIMES, "died", "2", "is a third value"),
        (TIMES, "died", "lost", "is a third value"),
        (COUNTS, "visits", "-1", "is a negative count"),
        (COUNTS, "visits", "2.5", "is not a whole number"),
        (COUNTS, "years", "-0.5", "is no exposure"),
        (COUNTS, "years", "0", "is no exposure"),
    ],
)
def test_a_bad_cell_is_named_with_its_line(read, roles, column, cell, problem):
    with pytest.raises(evenfed.InputError, match=f't.csv, line 7: "{cell}" in column "{column}" {problem}'):
        read(with_cell(column, cell), roles)


@pytest.mark.parametrize(
    ("roles", "column", "role"), [(TIMES, "died", "event"), (COUNTS, "years", "exposure")]
)
def test_a_row_without_its_event_or_exposure_is_left_out_with_a_warning(read, roles, column, role):
    data = read(with_cell(column, None), roles)
    assert np.array_equal(data.target, np.delete(TABLE[roles["target"], column].to_numpy(), 5, axis=0))
    assert f'1 row with no {role} in column "{column}"' in data.warnings[0]


def test_survival_needs_its_event_column(read):
    with pytest.raises(evenfed.InputError, match="--task survival needs --event"):
        read(TABLE, event=None, task="survival")


def test_a_column_that_may_mark_censoring_or_that_repeats_the_event_is_pointed_out(read):
    assert "pass --positive 0" in read(TABLE.rename({"died": "censored"}), event="censored").warnings[0]
    assert '"status" gives the target away' in read(TABLE.with_columns(status=1 - pl.col("died"))).warnings[0]


@pytest.mark.parametrize(
    ("names", "target", "is_hinted"),
    [
        ({}, "days", True),
        ({"days": "OS_MONTHS", "died": "OS_STATUS"}, "OS_MONTHS", True),
        ({"days": "T", "died": "E"}, "T", True),
        ({"died": "smoker"}, "days", False),
        ({}, "x", False),
    ],
)
def test_a_regression_on_a_censored_time_gets_a_hint(read, names, target, is_hinted):
    data = read(TABLE.rename(names), event=None, target=target)
    assert any("--task survival --event" in text for text in data.warnings) == is_hinted


def test_a_time_of_any_name_gets_the_hint_if_those_without_the_event_have_the_longest(read):
    table = TABLE.with_columns(days=pl.when(died=1).then("days").otherwise(180)).rename({"days": "len"})
    assert "--event died" in read(table, event=None, target="len", drop="died").warnings[0]


def warnings_of(table, roles):
    options = {"algorithm": "fedsgd", "lr": 0.5, "rounds": 10}
    return " ".join(evenfed.train(table, **roles | GIVEN | options).summary["warnings"])


@pytest.mark.parametrize(
    ("roles", "changed", "words"),
    [
        (TIMES, {"days": pl.col("days") / 365}, 'At "d", the target "days" is about'),
        (TIMES, {"died": 1 - pl.col("died")}, 'The values of "died" at "d" look reversed'),
        (COUNTS, {"years": pl.col("years") * 365}, 'At "d", the target "visits" for one unit of "years" is'),
        (COUNTS, {"visits": pl.lit(0)}, '1 client has a count of 0 in every training row: "d"'),
        (COUNTS, {"years": pl.col("years") * 100, "visits": pl.col("visits") * 100}, None),
    ],
)
def test_a_client_whose_outcome_is_written_otherwise_is_named_and_a_larger_one_is_not(roles, changed, words):
    at_d = {name: pl.when(site="d").then(cells).otherwise(name) for name, cells in changed.items()}
    said = warnings_of(patients(1200).with_columns(**at_d), roles)
    assert words in said if words else '"d"' not in said


@pytest.mark.parametrize("function", [evenfed.read, evenfed.compare, evenfed.contribute])
def test_positive_without_an_event_is_not_passed_over(function):
    with pytest.raises(evenfed.InputError, match="only with --event"):
        function(TABLE, client="site", target="died", positive=0)


def test_no_schema_is_drafted_for_a_task_that_epsilon_lacks(cli):
    TABLE.write_csv("t.csv")
    result = cli("schema", "t.csv", "--target", "days", "--task", "survival")
    assert (result.status, "does not cover the task survival" in result.err) == (2, True)


@pytest.mark.parametrize("y", [np.ones((9, 3)), np.ones(9, [("event", bool), ("time", float)])])
def test_arrays_of_another_form_are_told_the_two_columns(y):
    with pytest.raises(evenfed.InputError, match="two plain columns: a time, and an event"):
        evenfed.Federation.from_arrays(np.eye(9), y, np.arange(9) % 3, task="survival")


def test_an_audit_of_a_regression_on_a_censored_time_gets_the_hint():
    summary = evenfed.audit(TABLE, client="site", target="days", prediction="x").summary
    assert "--task survival --event died" in summary["warnings"][0]

"""`evenfed adapt`: its folder, the runs that it takes, and bad input."""

import io
import json
from pathlib import Path

import polars as pl
import pytest

import evenfed
from tests.studies.adapt.helpers import drawn, members, trained

FORMAT_1 = Path(__file__).parents[2] / "runs" / "format1"
ROWS = drawn(10, slope=-4)


@pytest.fixture
def adapt(cli, logistic):
    logistic.save("run")

    def run(table, *flags):
        table.write_csv("St Mary.csv")
        return cli("adapt", "run", "St Mary.csv", *(flags if "--out" in flags else ("--out", "new", *flags)))

    return run


def test_the_folder_is_an_ordinary_run_of_the_new_client(adapt, cli):
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert '"St Mary" has a personal model. Adapting clearly helps' in adapt(ROWS.drop("site")).out
    assert before == {path: path.read_bytes() for path in Path("run").iterdir()}
    later = drawn(11, 300, slope=-4)
    later.drop("site", "sick").write_csv("later.csv")
    own, shared, old = (
        cli("predict", *one, "later.csv").out for one in (["new"], ["--shared", "new"], ["run"])
    )
    assert shared == old
    assert (pl.read_csv(io.StringIO(own))["prediction"] == later["sick"]).mean() > 0.8
    page = Path("new/report.html").read_text()
    assert cli("report", "new").status == 0 and Path("new/report.html").read_text() == page
    assert "evenfed adapt run &#39;St Mary.csv&#39;" in page


def test_spellings_and_gaps_of_the_target_change_nothing_else(adapt):
    plain = json.loads(adapt(ROWS, "--json").out)
    typed = ROWS.with_columns(pl.col("sick").str.to_uppercase() + ".")
    gaps = pl.concat([typed[:2].with_columns(sick=pl.lit("NA")), typed])
    found = json.loads(adapt(gaps, "--json", "--overwrite").out)
    assert found["clients"] == plain["clients"]
    assert found["warnings"] == ["Left out 2 rows with no target (first at St Mary.csv, line 2)."]


def test_known_and_small_clients_are_named(adapt):
    done = adapt(pl.concat([ROWS, drawn(1, client="site 1"), drawn(2, 9, "tiny")]), "--json")
    assert [one["client"] for one in json.loads(done.out)["clients"]] == ["new", "site 1"]
    assert 'already knows "site 1"' in done.err and 'adapting needs: "tiny"' in done.err


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (ROWS.drop("sick"), (), 'has no column "sick", which is the run\'s target'),
        (ROWS.drop("b"), (), 'has no column "b", which the model was trained on'),
        (ROWS.with_columns(sick=None), (), 'has a client and a value in "sick"'),
        (
            pl.concat([ROWS, ROWS[:1].with_columns(sick=pl.lit("maybe"))]),
            (),
            'line 32: "maybe" in column "sick" is not a class of the run',
        ),
        (ROWS[:9], (), '"new" has 9 rows, and adapting needs 10 rows.'),
        (ROWS, ("--group", "ward"), "has 30 rows in 2 groups, and adapting needs 10 rows in 5 groups"),
        (ROWS, ("--group", "bed"), 'no column "bed", which --group names'),
        (ROWS, ("--name", "x"), "names the clients, so --name cannot"),
        (ROWS, ("--out", "new/../run", "--overwrite"), "--out would replace run"),
    ],
)
def test_bad_input_gets_one_line(adapt, table, flags, message):
    done = adapt(table, *flags)
    assert done.status == 2 and message in done.err and done.err.count("\n") == 1
    assert not Path("new").exists()


def test_slips_in_a_numeric_target_are_named(linear):
    rows = drawn(10).with_columns(pl.col("y").cast(pl.String))
    far = evenfed.adapt(linear, pl.concat([rows, rows[:1].with_columns(y=pl.lit("9000"))]))
    assert "row 31: 9000 in the target is far from its other values" in far.summary["warnings"][0]
    with pytest.raises(evenfed.InputError, match=r'row 31: "high" .* Fix the cell, or leave it empty'):
        evenfed.adapt(linear, pl.concat([rows, rows[:1].with_columns(y=pl.lit("high"))]))


def test_a_private_run_gives_a_folder_that_claims_no_privacy(tmp_path):
    ranges = "".join(f"[columns.{name}]\nmin = -8\nmax = 8\n" for name in "aby")
    (tmp_path / "schema.toml").write_text(ranges)
    trained(members(), epsilon=50, schema=tmp_path / "schema.toml", out=tmp_path / "run")
    rows = pl.concat([drawn(10, client="up", shift=5), drawn(11, client="down", shift=-5)])
    evenfed.adapt(tmp_path / "run", rows, out=tmp_path / "new")
    saved = evenfed.load(tmp_path / "new")
    assert saved.summary["privacy"] is None and "not private" in saved.summary["verdict"][1]
    assert abs(saved.predict(rows) - rows["y"].to_numpy()).mean() < 1
    assert "ε" not in (tmp_path / "new" / "report.html").read_text()


def test_a_folder_of_format_1_is_adapted(tmp_path, logistic):
    rows = pl.read_csv(FORMAT_1 / "rows.csv", infer_schema=False).drop("site")
    rows = rows.with_columns(pl.col("sick").replace({"yes": "no", "no": "yes"}))
    evenfed.adapt(FORMAT_1 / "auto", rows, name="reversed", out=tmp_path)
    summary = evenfed.load(tmp_path).summary
    assert summary["uncertainty"]["better_off"] == ["reversed"]
    assert summary.keys() >= logistic.summary.keys()

"""A repeated column name is refused with the ways out, and each of those works in every form."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import evenfed
from tests.data.tables.helpers import as_csv, read, refusal, roles, save

HEADER = ["site", "dose", "sick", "dose"]
ROWS = [["ab"[row % 2], row % 7 + 0.5, "yes" if row % 3 else "no", -(row % 5) - 0.25] for row in range(60)]
FIRST, SECOND = ([row[place] for row in ROWS] for place in (1, 3))


def saved_as(form, folder):
    path = folder / f"t.{form}"
    if form == "frame":
        return pd.DataFrame(ROWS, columns=HEADER)
    if form == "folder":
        save(folder, as_csv([HEADER, *ROWS[:30]]), "one.csv")
        save(folder, as_csv([HEADER, *ROWS[30:]]), "two.csv")
        return folder
    if form == "xlsx":
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate([HEADER, *ROWS]):
                sheet.write_row(number, 0, row)
    elif form == "parquet":
        pq.write_table(pa.table(list(map(list, zip(*ROWS, strict=True))), HEADER), path)
    elif form == "dta":
        write = pytest.importorskip("pyreadstat").write_dta
        write(pd.DataFrame(ROWS, columns=[*HEADER[:3], "dozz"]), path)
        path.write_bytes(path.read_bytes().replace(b"dozz", b"dose"))
    else:
        save(folder, as_csv([HEADER, *ROWS]))
    return path


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "frame", "folder", "dta"])
def test_each_way_out_that_the_refusal_names_works(tmp_path, form):
    source = saved_as(form, tmp_path)
    message = refusal(source)
    assert 'columns 2 and 4 are both named "dose"' in message
    for drop, kept in (("dose#2", FIRST), ("dose#1", SECOND)):
        assert f'--drop "{drop}"' in message
        assert read(source, drop=drop).features.values.ravel().tolist() == kept
    assert '--drop "dose" to keep none' in message
    assert "no column left to learn from" in refusal(source, drop="dose")


def test_a_repeated_target_must_be_chosen(tmp_path):
    path = saved_as("csv", tmp_path)
    assert 'Say which you mean, as "dose#1" or "dose#2"' in refusal(path, target="Dose")
    assert read(path, target="dose#1", drop="dose#2").target.tolist() == FIRST
    found = read(path, target="dose#2")
    assert (found.target.tolist(), found.features.values.ravel().tolist()) == (SECOND, FIRST)


def test_a_numbered_name_that_is_taken_is_passed_over(tmp_path):
    path = save(tmp_path, as_csv([[*HEADER, "dose#2", "dose"], *([*row, *row[1::2]] for row in ROWS)]))
    assert 'columns 2, 4 and 6 are all named "dose". Pass --drop "dose#3,dose#4"' in refusal(path)
    assert roles(read(path, drop="dose")) == {
        "site": "client",
        "dose": "dropped",
        "sick": "target",
        "dose#2": "number",
    }


def test_predicting_takes_the_column_that_training_took(tmp_path):
    path = saved_as("csv", tmp_path)
    clean = save(tmp_path, as_csv([row[:3] for row in (HEADER, *ROWS)]), "clean.csv")
    options = {"client": "site", "target": "sick", "algorithm": "fedavg", "rounds": 3}
    chosen, plain = evenfed.train(path, drop="dose#2", **options), evenfed.train(clean, **options)
    for source in (path, clean):
        np.testing.assert_array_equal(chosen.predict_proba(source), plain.predict_proba(clean))
    with pytest.raises(evenfed.InputError, match="the model takes one"):
        plain.predict(path)


def test_an_audit_minds_only_the_columns_that_it_uses(tmp_path):
    path = saved_as("csv", tmp_path)
    with pytest.raises(evenfed.InputError, match="Say which you mean"):
        evenfed.audit(path, client="site", target="dose#1", prediction="dose")
    found = evenfed.audit(path, client="site", target="dose#1", prediction="dose#2").summary
    assert found["test"]["pooled"] == pytest.approx(np.sqrt(np.mean(np.subtract(FIRST, SECOND) ** 2)))

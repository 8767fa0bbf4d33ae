"""SPSS, Stata and SAS files give what their own programs show."""

import shutil
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evenfed
from evenfed.data.tables import load_table, readstat, statistical
from evenfed.options.data import DataOptions, FileOptions
from evenfed.sites.site_file import read_site_file
from tests.data.tables.helpers import HEADER, ROWS, assert_is_the_table, read, refusal, roles

pyreadstat = pytest.importorskip("pyreadstat")

WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **more: pyreadstat.write_sav(*given, compress=True, **more),
    "por": pyreadstat.write_por,
    "dta": pyreadstat.write_dta,
    "old.dta": lambda *given, **more: pyreadstat.write_dta(*given, version=10, **more),
    "xpt": pyreadstat.write_xport,
    "old.xpt": lambda *given, **more: pyreadstat.write_xport(*given, file_format_version=5, **more),
}
LABELS = {
    "site": {1: "Leeds", 2: "York"},
    "sex": {1: "male", 2: "female"},
    "age": {99: "refused"},
    "mood": {1: "poor", 5: "good"},
    "sick": {0: "no", 1: "yes"},
}
ROW = np.arange(60)
CODES = pd.DataFrame(
    {
        "site": ROW % 2 + 1,
        "sex": ROW // 2 % 2 + 1,
        "age": np.where(ROW % 20 == 7, 99, 30 + ROW * 7 % 31),
        "mood": ROW % 5 + 1,
        "weight": 99 - ROW % 11,
        "sick": (ROW % 3 == 0).astype(int),
    }
)
QUICK = {"client": "site", "target": "sick", "algorithm": "fedavg", "rounds": 3}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Starting one for each file would take most of the time."""
    monkeypatch.setattr(statistical, "read_apart", lambda job: readstat.read(**job))


def written(folder, form, frame=CODES, name="t", **more):
    WRITERS[form](frame, path := folder / f"{name}.{form}", **more)
    return path


def labelled(folder, form="sav", frame=CODES, name="t", **labels):
    given = {column: own for column, own in (LABELS | labels).items() if column in frame}
    return written(folder, form, frame, name, variable_value_labels=given)


def column(federation, name):
    return federation.features.values[:, federation.schema.names("number", "date").index(name)]


@pytest.mark.parametrize("form", [form for form in WRITERS if form not in ("por", "old.dta")])
def test_each_form_gives_the_table_whatever_its_suffix(tmp_path, form):
    path = written(tmp_path, form, pd.DataFrame(ROWS, columns=HEADER))
    assert_is_the_table(read(path.rename(tmp_path / "data.csv")))


@pytest.mark.parametrize("form", ["por", "old.dta"])
def test_old_forms_give_their_numbers(tmp_path, form):
    found = read(written(tmp_path, form))
    np.testing.assert_array_equal(found.features.values, CODES[["sex", "age", "mood", "weight"]])


@pytest.mark.parametrize("form", ["sav", "dta"])
def test_labels_make_categories_but_leave_numbers_with_a_few_labels_alone(tmp_path, form):
    found = read(labelled(tmp_path, form))
    assert (found.clients, found.classes) == (("Leeds", "York"), ("no", "yes"))
    assert found.features.levels == (("female", "male"),)
    assert found.features.codes.ravel().tolist() == (2 - CODES["sex"]).tolist()
    np.testing.assert_array_equal(found.features.values, CODES[["age", "mood", "weight"]])
    (warning,) = (warning for warning in found.warnings if "was read as numbers" in warning)
    assert '"age"' in warning and '99 = "refused" in 3 rows' in warning and "row 8" in warning
    assert '--missing="refused"' in warning


def test_missing_takes_a_label_or_a_code(tmp_path):
    path = labelled(tmp_path)
    found = read(path, missing="Refused")
    assert np.flatnonzero(np.isnan(column(found, "age"))).tolist() == [7, 27, 47]
    assert column(found, "weight").max() == 99
    assert not any("refused" in warning for warning in found.warnings)
    found = read(path, missing="2")
    assert found.clients == ("Leeds", "York") and found.features.levels == (("male",),)


def test_declared_missing_values_are_missing(tmp_path):
    ranges = {"age": [99], "weight": [{"lo": 97, "hi": 99}]}
    spss = read(written(tmp_path, "sav", variable_value_labels=LABELS, missing_ranges=ranges))
    np.testing.assert_array_equal(column(spss, "weight"), CODES["weight"].where(CODES["weight"] < 97))
    tagged = CODES.assign(age=CODES["age"].astype(object).where(CODES["age"] < 99, "a"))
    more = {"missing_user_values": {"age": ["a"]}, "variable_value_labels": {"age": {"a": "refused"}}}
    for found in (spss, read(written(tmp_path, "dta", tagged, **more))):
        np.testing.assert_array_equal(column(found, "age"), CODES["age"].where(CODES["age"] < 99))
        assert not any("age" in warning for warning in found.warnings)


def test_a_stray_code_or_a_shared_label_merges_nothing(tmp_path):
    frame = CODES.assign(sex=np.where(ROW == 5, 9, CODES["sex"]), site=ROW % 3 + 1)
    found = read(labelled(tmp_path, frame=frame, site={1: "General", 2: "general"}))
    assert found.features.levels == (("9", "female", "male"),)
    assert found.clients == ("3", "General (1)", "general (2)")


def test_a_labelled_target_can_be_a_number(tmp_path):
    path = labelled(tmp_path, mood=dict(zip(range(1, 6), "edcba", strict=True)))
    assert read(path, target="mood").classes == tuple("abcde")
    assert read(path, target="mood", task="regression").target.tolist() == CODES["mood"].tolist()


def test_test_rows_do_not_decide_whether_a_column_is_a_category(tmp_path):
    frame = CODES.assign(part=(ROW >= 20) + 1, sex=np.where(ROW >= 20, ROW, CODES["sex"]))
    path = labelled(tmp_path, frame=frame, part={1: "train", 2: "test"})
    assert (roles(read(path, split_column="part"))["sex"], roles(read(path))["sex"]) == ("category", "number")


@pytest.mark.parametrize("more", [{}, {"categorical": "mood"}, {"missing": "refused"}])
def test_one_row_is_predicted_as_it_is_among_all(tmp_path, more):
    path = labelled(tmp_path)
    run = evenfed.train(path, **QUICK, **more)
    for row in (0, 7, 8):  # all of row 0's mood and row 7's age have labels
        alone = run.predict_proba(labelled(tmp_path, "dta", CODES[row : row + 1], "new"))
        np.testing.assert_allclose(alone[0], run.predict_proba(path)[row], rtol=1e-5)


def test_a_model_of_codes_takes_a_file_with_labels(tmp_path):
    run = evenfed.train(CODES, **QUICK)
    np.testing.assert_array_equal(run.predict_proba(labelled(tmp_path)), run.predict_proba(CODES))


def test_an_audit_matches_predicted_codes_with_the_targets_labels(tmp_path):
    frame = CODES.assign(prediction=np.where(ROW < 15, 1 - CODES["sick"], CODES["sick"]))
    found = evenfed.audit(labelled(tmp_path, frame=frame), client="site", target="sick").summary
    assert (found["test"]["pooled"], found["data"]["classes"]) == (75, ["no", "yes"])


def test_a_site_and_a_folder_read_them_too(tmp_path):
    path = labelled(tmp_path, name="a")
    own = read_site_file(path, "York", DataOptions(client="site", target="sick"), ())
    assert (len(own.target), own.classes) == (30, ("no", "yes"))
    labelled(tmp_path, "dta", name="b")
    assert read(tmp_path, client=None).features.levels == (("Leeds", "York"), ("female", "male"))


DAY = (date(2020, 7, 1) - date(1960, 1, 1)).days
SECONDS = (date(2020, 7, 1) - date(1582, 10, 14)).days * 86_400
DATES = {
    "sav": {"EDATE10": SECONDS, "MOYR8": SECONDS, "QYR8": SECONDS, "DATETIME20": SECONDS},
    "dta": {"%tdDD/NN/CCYY": DAY, "%tc": DAY * 86_400_000, "%tm": 726, "%tq": 242, "%th": 121, "%tw": 3146},
    "xpt": {"DATE9.": DAY, "MONYY7.": DAY, "E8601DA10.": DAY, "DATETIME20.": DAY * 86_400},
}


@pytest.mark.parametrize("form", DATES)
def test_dates_are_dates_in_any_display_format(tmp_path, form):
    formats = {f"d{number}": name for number, name in enumerate(DATES[form])}
    frame = pd.DataFrame({name: [DATES[form][shown], np.nan] for name, shown in formats.items()}).assign(
        x=1.0
    )
    table = load_table(written(tmp_path, form, frame, variable_format=formats), FileOptions())
    assert {name: table.text(name).to_list() for name in formats} == {
        name: ["2020-07-01", None] for name in formats
    }


@pytest.mark.parametrize(
    ("form", "shown", "noon"),
    [("sav", "TIME8", 43200), ("dta", "%tcHH:MM", 43.2e6), ("xpt", "TIME8.", 43200)],
)
def test_a_time_alone_is_a_fraction_of_a_day(tmp_path, form, shown, noon):
    path = written(tmp_path, form, pd.DataFrame({"t": [float(noon)]}), variable_format={"t": shown})
    assert load_table(path, FileOptions()).numbers("t").tolist() == [0.5]


def test_statas_short_floats_keep_their_digits(tmp_path):
    pd.DataFrame({"x": np.float32([0.1, 2.3])}).to_stata(tmp_path / "t.dta", write_index=False)
    assert load_table(tmp_path / "t.dta", FileOptions()).numbers("x").tolist() == [0.1, 2.3]


def test_a_sas_file_takes_its_labels_from_the_catalog_beside_it(tmp_path, monkeypatch):
    monkeypatch.undo()
    shutil.unpack_archive(Path(__file__).with_name("sas.zip"), tmp_path)  # as ReadStat's library writes them
    path = tmp_path / "trial.sas7bdat"
    (tmp_path / "other.sas7bcat").touch()
    for found in (read(path), read(tmp_path)):
        assert found.features.levels == (("female", "male"),)
        assert found.features.codes.ravel().tolist() == [1, 0, -1, 1]
        assert column(found, "seen").tolist() == [0, 1, 31, -1]
    assert "holds only labels" in refusal(tmp_path / "formats.sas7bcat")
    (tmp_path / "formats.sas7bcat").unlink()
    assert "other.sas7bcat is a SAS catalog that is damaged" in refusal(path)
    (tmp_path / "other.sas7bcat").unlink()
    np.testing.assert_array_equal(column(read(path), "sex"), [1, 2, np.nan, 1])


def test_a_crash_of_the_reader_is_one_message(tmp_path, monkeypatch, capfd):
    monkeypatch.undo()
    path = written(tmp_path, "sav")
    (tmp_path / "pyreadstat.py").write_text("import os\nos.kill(os.getpid(), 9)")
    monkeypatch.syspath_prepend(tmp_path)
    assert "damaged or unfinished (it stopped the reader" in refusal(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", WRITERS)
def test_a_cut_file_gets_one_message(tmp_path, form):
    path = written(tmp_path, form)
    whole = path.read_bytes()
    for size in (270, len(whole) // 2 + 1, len(whole) - 203, *[len(whole) - 5] * (form == "dta")):
        path.write_bytes(whole[:size])
        assert "that is damaged or unfinished" in refusal(path)


def test_text_in_another_encoding_names_the_option(tmp_path):
    path = written(tmp_path, "xpt", CODES.assign(site="Z?rich"))
    path.write_bytes(path.read_bytes().replace(b"Z?rich", "Zürich".encode("cp1252")))
    assert "Pass --encoding" in refusal(path)
    assert read(path, encoding="cp1252").clients == ("Zürich",)


def test_without_pyreadstat_the_extra_is_named(tmp_path, monkeypatch):
    path = written(tmp_path, "sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert refusal(path).endswith('[stats] with: pip install "pyreadstat>=1.3.3"')

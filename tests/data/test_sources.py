import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from evenfed.data.federation import Federation
from evenfed.data.new_rows import load_new_rows
from evenfed.data.prepare import prepare
from evenfed.data.schema import Schema
from evenfed.data.sources import load_source
from evenfed.errors import InputError
from evenfed.options.data import DataOptions, FileOptions
from tests.data.builders import random_arrays, write_leaf

EXAMPLES = Path(__file__).parents[2] / "examples"


def encoded(encoder, source):
    return encoder.encode(load_new_rows(source, encoder.schema, FileOptions()).features)


def test_synthetic_is_the_default_and_loads_no_table_library():
    code = (
        "import sys; from evenfed.data.sources import DataOptions, load_source;"
        "print(load_source(None, DataOptions()).source, 'polars' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["synthetic", "False"]


def test_an_existing_path_wins_over_a_built_in_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_leaf(tmp_path / "synthetic" / "a.json", {"mine": ([[1], [2]], [0, 1])})
    assert load_source("synthetic", DataOptions()).clients == ("mine",)


def test_a_federation_takes_a_new_split_and_says_what_it_replaces():
    data = load_source(random_arrays([10], split=["train"] * 10), DataOptions(split="50/0/50"))
    assert np.diff(prepare(data, 0).bounds).tolist() == [[5, 0, 5]]
    assert "replaces the split" in data.warnings[0]


def test_a_federation_takes_another_task():
    ratings = Federation.from_arrays(np.eye(4), [5, 1, 3, 5], list("aabb"))
    numbers = load_source(ratings, DataOptions(task="regression"))
    assert (numbers.classes, numbers.target.tolist()) == (None, [5, 1, 3, 5])
    again = load_source(numbers, DataOptions(task="classification"))
    assert (repr(again.classes), again.target.tolist()) == ("(1, 3, 5)", [2, 0, 1, 2])
    with pytest.raises(InputError, match="regression needs numbers"):
        load_source(Federation.from_arrays(np.eye(2), ["no", "yes"], [0, 1]), DataOptions(task="regression"))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (random_arrays([5]), {"drop": "x"}, "--drop does not apply to arrays"),
        ("synthetic", {"target": "y"}, "--target does not apply to synthetic"),
        (None, {"client": "c"}, "no data was given"),
        ("synthetik", {}, 'Did you mean "synthetic"'),
        ("absent.json", {}, "absent.json does not exist"),
        (np.eye(2), {}, "from_arrays"),
    ],
)
def test_a_source_or_option_that_cannot_be_used_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        load_source(source, DataOptions(**options))


def test_an_array_holds_a_tables_feature_columns_in_order():
    path = EXAMPLES / "clinics.csv"
    data = load_source(path, DataOptions(client="clinic", target="readmitted", drop="patient"))
    encoder = prepare(data, 0).encoder
    expected = encoder.encode(data.features)
    frame = pl.read_csv(path).drop("clinic", "patient", "readmitted")
    for source in (
        path,
        data,
        frame.to_numpy(),
        frame.rows(),
        frame.to_dicts(),
        frame.to_dict(as_series=False),
    ):
        inputs = encoded(encoder, source)
        assert np.array_equal(inputs.values, expected.values) and np.array_equal(inputs.codes, expected.codes)
    with pytest.raises(InputError, match=r"shape \(6,\).*shape \(2,\)"):
        encoded(encoder, np.eye(2))


def test_a_model_of_arrays_reads_a_table_or_leaf_file_with_its_clients(tmp_path):
    (tmp_path / "new.csv").write_text("a,client,b\n1,z,2\n3,y,4\n")
    write_leaf(tmp_path / "new.json", {"z": ([[1, 2]], None), "y": ([[3, 4]], None)})
    for file in ("new.csv", "new.json"):
        rows = load_new_rows(tmp_path / file, Schema("array"), FileOptions())
        assert (rows.features.values.tolist(), rows.clients.to_list()) == ([[1, 2], [3, 4]], ["z", "y"])


def test_new_text_is_cut_or_padded_to_the_models_window(tmp_path):
    data = load_source(
        write_leaf(tmp_path / "c.json", {"u": (["aab", "bbb"], ["a", "b"])}), DataOptions(split="100/0")
    )
    encoder = prepare(data, 0, form="shaped").encoder
    assert encoded(encoder, ["bbbaz"]).values.tolist() == [[3, 2, 1]]
    assert encoded(encoder, ["b"]).values.tolist() == [[0, 0, 3]]
    with pytest.raises(InputError, match="list of text"):
        encoded(encoder, np.eye(3))


def test_the_example_table_is_what_its_script_generates(tmp_path):
    script = tmp_path / "make_clinics.py"
    script.write_bytes((EXAMPLES / script.name).read_bytes())
    subprocess.run([sys.executable, script], check=True)
    assert (tmp_path / "clinics.csv").read_text() == (EXAMPLES / "clinics.csv").read_text()

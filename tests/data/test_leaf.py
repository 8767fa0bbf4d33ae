import contextlib
import json
import random

import numpy as np
import pytest

from evenfed.data.leaf import MOST_BYTES, leaf_path, read_leaf
from evenfed.data.prepare import prepare
from evenfed.errors import InputError
from tests.data.builders import write_leaf

GOOD = ([[1, 2], [3, 4]], [0, 1])


def test_shards_are_joined_by_user_and_folders_fix_the_split(tmp_path):
    write_leaf(tmp_path / "train" / "0.json", {"b": ([[1, 2], [3, None]], [[-1.0], [1.0]]), "idle": ([], [])})
    write_leaf(tmp_path / "train" / "1.json", {"a": ([[5, 6]], [[1.0]])})
    write_leaf(tmp_path / "test" / "0.json", {"b": ([[7, 8]], [[-1.0]])})
    data = read_leaf(tmp_path)
    assert (data.clients, data.owners.tolist(), data.parts.tolist()) == (
        ("a", "b"),
        [1, 1, 0, 1],
        [0, 0, 0, 2],
    )
    assert (json.dumps(data.classes), data.target.tolist()) == ("[-1, 1]", [0, 1, 1, 0])
    assert np.array_equal(data.features.values, [[1, 2], [3, np.nan], [5, 6], [7, 8]], equal_nan=True)
    assert data.warnings == ('Left out for having no rows: "idle".',)


def test_a_training_folder_alone_is_split_by_the_seed(tmp_path):
    write_leaf(tmp_path / "train" / "0.json", {"a": GOOD})
    assert read_leaf(tmp_path).parts is None


def test_a_folder_of_tables_is_not_leaf_for_holding_some_json(tmp_path):
    (tmp_path / "notes.json").write_text("{}")
    (tmp_path / "north.csv").write_text("x\n1\n")
    assert leaf_path(tmp_path) is None


def test_sent140_samples_give_their_words_and_a_binary_label(tmp_path):
    tweets = [["1", "Mon", "NO_QUERY", "u", text, "training"] for text in ("So GOOD!", "no " * 30)]
    data = read_leaf(write_leaf(tmp_path / "s.json", {"u": (tweets, ["4", "0"])}))
    assert (data.schema.kind, data.classes, data.target.tolist()) == ("words", (0, 1), [1, 0])
    assert data.features.vocabulary == ("so", "good", "!", "no")
    assert data.features.values.tolist() == [[-1] * 27 + [0, 1, 2], [3] * 30]


def test_characters_keep_their_case_and_spaces(tmp_path):
    data = read_leaf(write_leaf(tmp_path / "c.json", {"u": (["Ab ", "ba{"], [" ", "A"])}))
    assert (data.schema.kind, data.classes) == ("characters", (" ", "A"))
    assert ["".join(data.features.vocabulary[at] for at in row) for row in data.features.values] == [
        "Ab ",
        "ba{",
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (([[1, 2], [3]], [0, 1]), "one shape"),
        (([[1, 2, 3]], [0]), r"shape \(3,\)"),
        ((["text"], [0]), "its rows are text"),
        (([[1, 2]], [0, 1]), "1 rows in .* 2 labels"),
        (([[1, 2]], [[0, 1]]), "label 0"),
        (([[1, 2]], [float("nan")]), "label 0"),
        (([[1, float("inf")]], [0]), "infinite"),
        ((None, [0]), "needs an entry"),
    ],
)
def test_broken_rows_name_the_file_and_the_user(tmp_path, rows, cause):
    with pytest.raises(InputError, match=rf'bad\.json, user "eve": .*{cause}'):
        read_leaf(write_leaf(tmp_path / "bad.json", {"ann": GOOD, "eve": rows}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "not valid JSON"), ("[1]", "not LEAF JSON"), ("[" * 100_000, "nested more than 16")],
)
def test_a_file_that_is_not_leaf_is_named(tmp_path, content, cause):
    (tmp_path / "bad.json").write_text(content)
    with pytest.raises(InputError, match=rf"bad\.json is {cause}"):
        read_leaf(tmp_path / "bad.json")


def test_brackets_and_quotes_inside_text_are_not_nesting(tmp_path):
    texts = ['\\"' + "[" * 40 + "\\", '"[' * 400_000]
    assert len(read_leaf(write_leaf(tmp_path / "t.json", {"u": (texts, [0, 1])})).owners) == 2


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_leaf(tmp_path / "big.json")


def test_fuzzed_files_give_a_result_or_an_input_error(tmp_path):
    draw = random.Random(0)
    samples = [GOOD, (["abca", "bcab"], ["b", "c"]), ([[1, 2, 3, "u", "hi there"]] * 2, ["0", "4"])]
    seeds = [write_leaf(tmp_path / "f.json", {"a": rows, "b": rows}).read_text() for rows in samples]
    tokens = [
        "null",
        "[]",
        "{}",
        '""',
        "1e999",
        "9" * 30,
        "true",
        '"\\ud800"',
        "[[2]]",
        "0.5",
        '"x"',
        "NaN",
        "]",
    ]
    read = 0
    for _ in range(900):
        pieces = draw.choice(seeds).replace("[", "[ ").replace("]", " ]").replace(",", " ,").split(" ")
        for _ in range(draw.randint(1, 2)):
            pieces[draw.randrange(len(pieces))] = draw.choice(tokens)
        (tmp_path / "f.json").write_text(" ".join(pieces))
        with contextlib.suppress(InputError):
            prepare(read_leaf(tmp_path / "f.json"), 0, form=draw.choice(["flat", "shaped", "raw"]))
            read += 1
    assert read > 50


def test_femnist_is_read_whole(shared):
    data = read_leaf(shared / "femnist")
    assert (len(data.clients), data.features.values.shape, len(data.classes)) == (16, (2594, 784), 62)

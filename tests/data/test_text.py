import numpy as np
import polars as pl
import pytest

import evenfed
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.prepare import prepare
from evenfed.data.split import assign_parts
from evenfed.data.sums import measure, merge
from evenfed.data.text import word_features
from evenfed.runs.storage import format_for


def text(words):
    return " ".join(f"w{number}" for number in range(words))


def texts_of(train, test, clients=None):
    rows = [text(words) for words in (*train, *test)]
    split = ["train"] * len(train) + ["test"] * len(test)
    return Federation.from_arrays(rows, np.arange(len(rows)) % 2, clients or ["a"] * len(rows), split=split)


def words_in(encoder, tokens):
    return " ".join(encoder.vocabulary[token] for token in tokens if token)


@pytest.mark.parametrize(("longest", "width"), [(3, 25), (25, 25), (26, 50), (140, 150), (500, 500)])
def test_a_row_has_room_for_the_longest_training_text(longest, width):
    data = prepare(texts_of([2, longest], [0]), 0, form="shaped")
    assert data.inputs.values.shape == (3, width)
    assert [words_in(data.encoder, row) for row in data.inputs.values] == [text(2), text(longest), ""]
    assert data.inputs.values[:2, -1].all() and not any("cut" in warning for warning in data.warnings)


@pytest.mark.parametrize(("longest", "needed"), [(25, 1), (26, 4)])
def test_rows_wider_than_older_releases_read_need_a_newer_format(longest, needed):
    assert format_for({}, prepare(texts_of([2, longest], [0]), 0, form="shaped").encoder) == needed


def test_a_long_test_row_has_no_say_in_the_width_and_is_cut_with_a_warning():
    data = prepare(texts_of([2, 50], [3, 70]), 0, form="shaped")
    assert words_in(data.encoder, data.inputs.values[3]) == text(50)
    assert any(one.startswith("1 text is cut after 50 words") and "row 3" in one for one in data.warnings)


def test_the_width_is_capped_and_what_is_cut_off_is_not_in_the_vocabulary():
    data = prepare(texts_of([501, 900, 4], [4]), 0, form="shaped")
    assert words_in(data.encoder, data.inputs.values[1]) == text(500) and data.encoder.tokens == 502
    assert any(one.startswith("2 texts are cut after 500 words") for one in data.warnings)


def test_sites_agree_on_the_width_that_all_rows_together_would_have():
    rows = texts_of([2, 30, 80, 5], [1], clients=list("aabbb"))
    sites = [measure(one, assign_parts(one, 0)) for one in (rows.subset("a"), rows.subset("b"))]
    together = Encoder.fit(merge(sites), type(rows.learning_task), form="shaped")
    assert [one.shape for one in sites] == [(50,), (100,)]
    assert together == prepare(rows, 0, form="shaped").encoder


def test_a_word_far_into_a_text_is_learned_and_a_stored_run_keeps_its_width(tmp_path, caplog):
    y = np.arange(40) % 2
    rows = [f"{text(40)} {('bad', 'good')[label]}" for label in y]
    run = evenfed.train(Federation.from_arrays(rows, y, np.arange(40) // 20), model="logistic", out=tmp_path)
    assert run.summary["test"]["mean"] == 100
    again = evenfed.load(tmp_path)
    assert again.predict(["good", "bad"]).shape == (2,)
    cut = again.predict_proba([f"{text(40)} good {'bad ' * 30}"])
    assert "1 text is cut after 50 words" in caplog.text
    assert cut == pytest.approx(again.predict_proba([f"{text(40)} good {'bad ' * 9}"]))
    assert again._stored.encoder.encode(word_features(["good"])).codes.shape == (1, 50)


@pytest.mark.parametrize(("different", "fate"), [(200, "was left out"), (100, "is read as categories")])
def test_a_column_of_free_text_is_named_with_a_way_to_use_it(different, fate):
    rows = np.arange(200)
    table = pl.DataFrame(
        {
            "site": rows % 2,
            "dose": rows % 7,
            "who": [f"Ann Lee{row}" for row in rows],
            "note": [f"the patient felt well on day {row % different}" for row in rows],
            "sick": rows % 3 == 0,
        }
    )
    warnings = evenfed.read(table, client="site", target="sick").warnings
    (hint,) = [one for one in warnings if "from_arrays" in one]
    assert hint.startswith('Column "note" looks like free text') and fate in hint

import numpy as np
import pytest

from evenfed.data.arrays import array_features
from evenfed.data.encoder import Encoder
from evenfed.data.federation import Federation
from evenfed.data.prepare import prepare
from evenfed.data.text import word_features
from evenfed.errors import InputError
from tests.data.builders import table

COLUMNS = {
    "dose": [1, 3, None, 5],
    "same": [0.1] * 4,
    "ward": ["ICU", "a", " icu", None],
    "sex": list("fmfm"),
}


def trained(X, form, y=None, **keywords):
    y = np.arange(len(X)) % 2 if y is None else y
    return prepare(
        Federation.from_arrays(X, y, [0] * len(X), split=["train"] * len(X)), 0, form=form, **keywords
    )


def test_a_table_is_encoded_as_worked_by_hand():
    prepared = prepare(table(COLUMNS, [0, 1, 0, 1]), 0)
    z = 2 / np.sqrt(8 / 3)
    assert np.allclose(prepared.inputs.values, [[-z, 0, 0], [0, 0, 0], [0, 0, 1], [z, 0, 0]])
    assert prepared.inputs.codes.tolist() == [[1, 2], [0, 3], [1, 2], [-1, 3]]
    encoder = prepared.encoder
    assert (encoder.flagged, encoder.categories) == ((0,), (("a", "icu"), ("f", "m")))
    assert (encoder.shape, encoder.levels, encoder.category_columns) == ((3,), 4, 2)


def test_without_standardizing_only_missing_cells_and_the_target_change():
    prepared = prepare(table(COLUMNS, [0.5, 0.5, 4.5, 4.5]), 0, standardize=False)
    assert prepared.inputs.values[:, 0].tolist() == [1, 3, 3, 5]
    assert prepared.target.tolist() == [-1, -1, 1, 1]
    assert (
        prepared.encoder.task.decode(prepared.target[:, None]).tolist()
        == prepared.truth.tolist()
        == [0.5, 0.5, 4.5, 4.5]
    )


def test_images_are_scaled_by_channel_and_keep_their_shape():
    X = np.random.default_rng(0).integers(0, [[[10]], [[200]]], (20, 2, 3, 3), np.uint8)
    expected = (X - X.mean((0, 2, 3), keepdims=True)) / X.std((0, 2, 3), keepdims=True)
    assert np.allclose(trained(X, "shaped").inputs.values, expected, atol=1e-6)
    assert trained(X, "flat").inputs.values.shape == (20, 18)


def test_integer_tokens_are_kept_and_unseen_ones_share_a_number():
    prepared = trained(np.array([[0, 4], [2, 1]]), "shaped")
    assert prepared.inputs.values.tolist() == [[0, 4], [2, 1]]
    assert prepared.encoder.tokens == 6
    assert prepared.encoder.encode(array_features([[3, 99]])).values.tolist() == [[3, 5]]


def test_raw_arrays_are_untouched():
    X = np.array([[1e300, np.nan], [2, 3]])
    assert trained(X, "raw").inputs.values.tobytes() == X.tobytes()


def test_words_are_numbered_after_padding_and_unknown_or_form_a_bag():
    texts, new = ["Good day", "bad day!"], word_features(["good grief"])
    shaped, flat = trained(texts, "shaped").encoder, trained(texts, "flat").encoder
    assert shaped.vocabulary[2:] == ("!", "bad", "day", "good") == flat.vocabulary[2:]
    assert shaped.encode(new).values.tolist() == [[0] * 23 + [5, 1]]
    assert flat.encode(new).codes.tolist() == [[-1] * 23 + [3, -1]]
    assert (flat.shape, flat.levels, flat.category_columns) == ((0,), 4, 25)


@pytest.mark.parametrize("form", ["flat", "shaped", "raw"])
def test_json_gives_back_an_equal_encoder(form):
    for encoder in (
        prepare(table(COLUMNS, [True, False, True, True]), 0, form=form).encoder,
        trained(np.random.default_rng(0).random((4, 2, 2)), form, y=[0.1, 0.2, 0.7, 1 / 3]).encoder,
        trained(["é b", "c"], form).encoder,
    ):
        assert Encoder.from_json(encoder.to_json()) == encoder


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"schema": {"kind": "array", "columns": []}}'])
def test_other_json_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"encoder|Expecting"):
        Encoder.from_json(text)


def test_rows_of_another_shape_are_refused_with_both_shapes():
    with pytest.raises(InputError, match=r"shape \(2,\), but these have shape \(3,\)"):
        trained(np.eye(2), "flat").encoder.encode(array_features(np.eye(3)))
    with pytest.raises(InputError, match=r"Pass a single row as \[row\]"):
        trained(np.eye(2), "flat").encoder.encode(array_features(np.ones(2)))


def test_values_past_float32_are_scaled_or_refused():
    X = np.array([[1, 1e60], [2, 3e60]])
    assert np.allclose(trained(X, "flat").inputs.values, [[-1, -1], [1, 1]])
    for huge, standardize in ((X, False), (X * [1, 1e200], True)):
        with pytest.raises(InputError, match=r'"x\[1\]" is too large'):
            trained(huge, "flat", standardize=standardize)

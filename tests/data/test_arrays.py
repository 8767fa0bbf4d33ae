from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from evenfed.data.federation import Federation
from evenfed.data.prepare import prepare
from evenfed.errors import InputError
from tests.data.builders import random_arrays

X4 = np.arange(8.0).reshape(4, 2)


def test_clients_become_sorted_text_and_classes_are_sorted():
    data = Federation.from_arrays(X4, ["b", "a", "b", "A"], [10, 9.0, "9", 10])
    assert (data.clients, data.owners.tolist()) == (("10", "9"), [0, 1, 1, 0])
    assert (data.classes, data.target.tolist()) == (("A", "a", "b"), [2, 1, 2, 0])
    assert repr(data) == "<Federation from arrays: 2 clients, 4 rows, inputs of shape (2,), 3 classes>"


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(200) % 2 == 0, "classification"),
        (np.arange(200) % 62, "classification"),
        (np.arange(200.0) % 62, "classification"),
        (np.arange(200) % 3 * 100.0, "classification"),
        (np.arange(200) % 3 / 2, "regression"),
        (np.arange(200) % 50 * 1000, "regression"),
        (np.arange(200), "regression"),
        (np.arange(200.0) % 60 + 18, "regression"),
    ],
)
def test_the_task_is_read_from_the_target(y, task):
    assert Federation.from_arrays(np.ones((200, 1)), y, np.zeros(200)).task == task


def test_stated_classes_survive_though_no_training_row_has_them():
    data = Federation.from_arrays(X4, [0, 1, 0, 2], [0] * 4, classes=range(4), split=["train"] * 4)
    assert prepare(data, 0).encoder.task.classes == (0, 1, 2, 3)


def test_tensors_that_need_gradients_are_read():
    torch = pytest.importorskip("torch")
    X = torch.ones(4, 2, 3, requires_grad=True)
    data = Federation.from_arrays(X, torch.tensor([[1], [0], [1], [1]]), torch.tensor([3, 3, 4, 4]))
    assert (data.features.values.shape, data.clients, data.classes) == ((4, 2, 3), ("3", "4"), (0, 1))


@pytest.mark.parametrize("form", ["flat", "shaped", "raw"])
def test_the_callers_arrays_are_never_written(form):
    X, y = np.array([[1.0, np.nan], [2, 3], [4, 5], [6, 7]]), np.array([0.5, 1, 2, 3])
    X.flags.writeable = y.flags.writeable = False
    prepared = prepare(Federation.from_arrays(X, y, [0, 0, 1, 1]), 0, form=form)
    assert not np.shares_memory(prepared.inputs.values, X)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [[1, 2], [3, np.inf], [0, 0], [0, 0]]}, r"X\[1, 1\] is infinite"),
        ({"X": [[1], [2, 3], [4], [5]]}, "one shape"),
        ({"X": [["a", "b"]] * 4}, "not numbers"),
        ({"X": None}, "must be an array"),
        ({"X": np.empty((0, 2))}, "nothing to learn"),
        ({"y": [0, 1, 0]}, r"y has shape \(3,\).*4 rows"),
        ({"y": [0, np.nan, 0, 1]}, "y is nan in row 1"),
        ({"y": ["a", "b", np.nan, "a"]}, "y is missing in row 2"),
        ({"y": list("abab"), "task": "regression"}, "needs numbers"),
        ({"clients": ["a", None, "b", "b"]}, "clients is missing in row 1"),
        ({"split": ["train", "tset", "test", "test"]}, 'Did you mean "test"'),
        ({"classes": [0, 2]}, 'has "1", which classes does not list'),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        Federation.from_arrays(**{"X": X4, "y": [0, 1, 0, 1], "clients": [0, 0, 1, 1]} | changes)


def test_a_subset_holds_those_clients_rows_and_all_classes():
    data = random_arrays([5, 1, 7], classes=6)
    subset = data.subset(["c2", "c1"])
    assert (subset.clients, subset.classes) == (("c1", "c2"), data.classes)
    assert np.array_equal(subset.features.values, data.features.values[data.owners > 0])
    assert np.array_equal(subset.owners + 1, data.owners[data.owners > 0])
    with pytest.raises(InputError, match='no client "c9"'):
        data.subset(["c9"])


def test_test_rows_have_no_say_in_the_task():
    split = ["train", "train", "train", "test"]
    assert Federation.from_arrays(X4, [0, 1, 0, 0.5], [0] * 4, split=split).task == "classification"


def test_values_as_pandas_and_databases_hold_them_are_read():
    X = pd.DataFrame({"a": [1, None], "b": [0.5, 2]}).convert_dtypes()
    data = Federation.from_arrays(X, [Decimal("0.5"), Decimal(2)], [("uk", 1), ("uk", 2)], split=(80, 10, 10))
    assert np.array_equal(data.features.values, [[1, 0.5], [np.nan, 2]], equal_nan=True)
    assert (data.target.tolist(), data.clients, data.split) == ([0.5, 2], ("uk/1", "uk/2"), "80/10/10")

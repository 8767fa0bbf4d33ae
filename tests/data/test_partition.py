import numpy as np
import pytest

import evenfed
from evenfed import InputError, partition

LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 600))
WAYS = [{}, {"shards": 2}, {"dirichlet": 0.3}]


def table(labels, owners):
    """Rows by client and class."""
    counts = np.zeros((owners.max() + 1, labels.max() + 1), int)
    np.add.at(counts, (owners, labels), 1)
    return counts


def test_by_default_clients_get_even_shares_of_sorted_rows_at_random():
    labels = np.sort(LABELS)
    counts = table(labels, partition(labels, 7))
    assert sorted(counts.sum(axis=1)) == [857] * 6 + [858]
    assert np.abs(counts - 600 / 7).max() < 4 * np.sqrt(600 / 7)
    assert np.bincount(partition(np.zeros((9, 3, 2)), 3)).tolist() == [3, 3, 3]


def test_each_client_gets_its_number_of_label_sorted_shards():
    counts = table(LABELS, partition(LABELS, 100, shards=2))
    assert {tuple(sorted(row[row > 0])) for row in counts} == {(30, 30), (60,)}
    quantity = np.array([0.5, 9.5, 10.5, 0.25, 3.5, 3.75])
    owners = partition(quantity, 3, shards=1)
    assert sorted(sorted(quantity[owners == one]) for one in range(3)) == [
        [0.25, 0.5],
        [3.5, 3.75],
        [9.5, 10.5],
    ]


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_shares_of_a_class_have_the_variance_of_the_dirichlet_distribution(alpha):
    labels = np.repeat(np.arange(400), 500)
    shares = table(labels, partition(labels, 5, dirichlet=alpha)) / 500
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.1)


@pytest.mark.parametrize(("clients", "fewest"), [(100, 10), (1000, 3), (6000, 1)])
@pytest.mark.parametrize("alpha", [1e-300, 0.001])
def test_short_clients_are_topped_up_and_still_hold_few_classes(alpha, clients, fewest):
    counts = table(LABELS, partition(LABELS, clients, dirichlet=alpha))
    assert len(counts) == clients and counts.sum(axis=1).min() == fewest
    assert (counts > 0).sum(axis=1).mean() < 1.3


@pytest.mark.parametrize("way", WAYS[1:])
def test_the_same_seed_cuts_a_test_set_alike(way):
    train, test = (table(y, partition(y, 10, seed=4, **way)) for y in (LABELS, np.tile(np.arange(10), 200)))
    assert np.abs(train / 3 - test).max() < 1.4


@pytest.mark.parametrize("way", WAYS)
def test_the_result_follows_the_seed_whatever_holds_the_labels_and_trains(way):
    torch = pytest.importorskip("torch")
    y = LABELS[:400] % 3
    owners = partition(y, 5, **way)
    mixed = [[0, "1", b"2"][label] for label in y]
    for same in (y.tolist(), torch.tensor(y), y[:, None], y.astype(float), [f"c{one}" for one in y], mixed):
        assert np.array_equal(partition(same, np.int64(5), **way), owners)
    assert not np.array_equal(partition(y, 5, seed=1, **way), owners)
    run = evenfed.train(
        evenfed.Federation.from_arrays(np.eye(3)[y], y, owners), algorithm="fedavg", rounds=30
    )
    assert [one["client"] for one in run.summary["clients"]] == list("01234")
    assert run.summary["test"]["mean"] == 100


@pytest.mark.parametrize(
    ("y", "clients", "way", "message"),
    [
        ([0, 1], 3, {}, "y has 2 rows, too few for 3 clients\\."),
        ([], 1, {}, "y has 0 rows"),
        ([0, 1, 0], 2, {"shards": 2}, "too few for 2 clients of 2 shards"),
        ([0, 1], 0, {}, "clients must be at least 1"),
        ([0, 1], 1.5, {}, "clients must be a whole number"),
        ([0, 1], ["a", "b"], {}, "clients must be the number of clients"),
        ([0, 1], 2, {"dirichlet": 0}, "dirichlet must be above 0"),
        ([0, 1], 2, {"dirichlet": np.inf}, "dirichlet must be a finite number"),
        ([0, 1], 2, {"shards": 0}, "shards must be at least 1"),
        ([0, 1], 2, {"seed": -1}, "seed must be at least 0"),
        ([0, 1], 2, {"dirichlet": 1, "shards": 1}, "Give one of them"),
        ([0.5, 1], 2, {"dirichlet": 1}, "y holds fractions"),
        (["a", None], 2, {"shards": 1}, "y is missing in row 1"),
        (np.eye(2), 2, {"shards": 1}, r"y has shape \(2, 2\)"),
        (None, 2, {}, "y must hold a label for each row"),
    ],
)
def test_bad_input_is_named(y, clients, way, message):
    with pytest.raises(InputError, match=message):
        partition(y, clients, **way)

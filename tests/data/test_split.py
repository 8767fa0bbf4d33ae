import numpy as np
import pytest
from hypothesis import given, strategies as st

from evenfed.data.federation import Federation
from evenfed.data.parts import TEST, TRAIN, VALIDATION, read_shares
from evenfed.data.split import assign_parts
from evenfed.errors import InputError
from tests.data.builders import random_arrays

SIZES = st.lists(st.integers(1, 40), min_size=1, max_size=6)


@given(SIZES, st.integers(0, 2**63 - 1), st.booleans())
def test_a_site_alone_draws_the_split_of_the_simulation(sizes, seed, grouped):
    groups = np.random.default_rng(seed).integers(9, size=sum(sizes)) if grouped else None
    data = random_arrays(sizes, seed, classes=12, groups=groups)
    parts = assign_parts(data, seed)
    for index, name in enumerate(data.clients):
        own = data.owners == index
        labels = np.array(data.classes)[data.target[own]]
        own_groups = -groups[own] if grouped else None
        site = Federation.from_arrays(np.ones(own.sum()), labels, [name] * own.sum(), groups=own_groups)
        assert np.array_equal(assign_parts(site, seed), parts[own])
        assert (parts[own] == TRAIN).any()


def test_batches_of_rows_do_not_show_in_the_split():
    data = random_arrays([30_000, 50_000, 10])
    assert np.array_equal(assign_parts(data, 3)[data.owners == 1], assign_parts(data.subset(["c1"]), 3))


def test_every_class_of_a_client_is_within_one_row_of_its_test_share():
    data = random_arrays([57, 103, 211], split="70/10/20")
    cells = data.owners * 3 + data.target
    tested = np.bincount(cells, assign_parts(data, 1) == TEST)
    assert (np.abs(tested - 0.2 * np.bincount(cells)) < 1).all()


def test_a_class_with_one_row_a_client_reaches_each_part_in_proportion():
    y = np.tile([1, 0, 0, 0, 0, 0, 0], 20_000)
    parts = assign_parts(Federation.from_arrays(y, y, np.arange(len(y)) // 7), 0)
    for label in (0, 1):
        assert np.bincount(parts[y == label]) / (y == label).sum() == pytest.approx(
            [0.6, 0.2, 0.2], abs=0.012
        )


def test_a_group_stays_on_one_side():
    groups = np.arange(300) % 40
    data = random_arrays([300], groups=groups)
    parts = assign_parts(data, 0)
    assert len(set(zip(groups, parts, strict=True))) == 40
    assert [len(set(groups[parts == part])) for part in range(3)] == [24, 8, 8]


def test_the_seed_decides_unless_the_federation_has_its_own():
    free = random_arrays([50])
    fixed = Federation.from_arrays(free.features.values, free.target, ["c0"] * 50, seed=1)
    assert not np.array_equal(assign_parts(free, 0), assign_parts(free, 1))
    assert np.array_equal(assign_parts(fixed, 0), assign_parts(free, 1))


def test_carving_takes_a_quarter_of_the_training_rows_and_no_test_row():
    data = random_arrays([100, 200], split="80/0/20")
    plain, carved = assign_parts(data, 0), assign_parts(data, 0, need_validation=True)
    assert np.array_equal(plain == TEST, carved == TEST)
    assert np.bincount(data.owners[carved == VALIDATION]).tolist() == [20, 40]


@pytest.mark.parametrize("text", ["80/10/10", "0.8/0.1/0.1", " 80%, 10%, 10%"])
def test_shares_may_be_percents_or_fractions(text):
    assert read_shares(text) == pytest.approx((0.8, 0.1, 0.1))


@pytest.mark.parametrize("text", ["60/20/30", "0/50/50", "120/-10/-10", "a/b/c", "100", "nan/1/1", "inf/0/0"])
def test_bad_shares_are_refused(text):
    with pytest.raises(InputError, match="--split cannot be"):
        read_shares(text)

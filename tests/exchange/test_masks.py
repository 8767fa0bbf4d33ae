"""Masks cancel in a whole sum, and in nothing less."""

import numpy as np
import pytest

from evenfed import TrainingError
from evenfed.exchange import fixed_point
from evenfed.exchange.masks import Keyring, lift, total


def masked(count, size=5):
    rings = {ring.public: ring for ring in (Keyring() for _ in range(count))}
    values = np.random.default_rng(0).integers(-1000, 1000, (count, size))
    terms = [
        ring.mask(fixed_point.from_floats(own.astype(float), 2, 64, count), rings, 1, 0)
        for ring, own in zip(rings.values(), values, strict=True)
    ]
    return rings, values, terms


def opened_by(rings, openers):
    return lambda calls: {key: list(map(rings[key].open, calls[key])) for key in openers}


@pytest.mark.parametrize(("count", "size"), [(3, 40_000), (17, 5), (40, 5)])
def test_the_lifted_terms_add_up_to_the_sum_and_no_fewer_do(count, size):
    rings, values, terms = masked(count, size)
    with pytest.raises(TrainingError, match="did not cancel"):
        total(terms)
    assert lift(terms, opened_by(rings, rings))
    assert np.array_equal(fixed_point.to_floats(total(terms), 64), values.sum(axis=0))
    for some in (terms[1:], terms[:1]):
        with pytest.raises(TrainingError, match="did not cancel"):
            total(some)


def test_one_partner_can_open_the_seed_of_a_site_that_has_gone():
    rings, values, terms = masked(4)
    assert not lift(terms, opened_by(rings, ()))
    assert lift(terms, opened_by(rings, list(rings)[:1]))
    assert np.array_equal(fixed_point.to_floats(total(terms), 64), values.sum(axis=0))


def test_a_site_masks_for_no_sum_of_two_however_their_keys_are_listed():
    one, other = Keyring(), Keyring()
    with pytest.raises(ValueError, match="three"):
        one.mask(np.zeros((1, 1), np.uint64), [one.public, other.public, other.public], 1, 0)

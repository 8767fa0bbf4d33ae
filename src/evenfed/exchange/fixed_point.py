"""Signed fixed-point numbers modulo 2^(64 w), as (w, count) arrays of words with the lowest first."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange.roster import Vector

Words = NDArray[np.uint64]


def from_floats(values: Vector, words: int, fraction_bits: int, addends: int) -> Words:
    """An `OverflowError` unless `addends` numbers as large as these could be added without wrapping round."""
    rest = np.rint(np.abs(values) * 2.0**fraction_bits)
    if not rest.max(initial=0) < 2.0 ** _room(words, addends):
        raise OverflowError
    sizes = np.empty((words, len(values)), np.uint64)
    for word in range(words - 1, 0, -1):
        sizes[word], rest = np.divmod(rest, 2.0 ** (64 * word))
    sizes[0] = rest
    return _negated(sizes, values < 0)


def to_floats(numbers: Words, fraction_bits: int) -> Vector:
    negative = numbers[-1].view(np.int64) < 0
    units = np.exp2(64.0 * np.arange(len(numbers)) - fraction_bits)
    sizes = (units[:, None] * _negated(numbers, negative)).sum(axis=0)
    return np.where(negative, -sizes, sizes)


def from_integers(values: Sequence[int], words: int, addends: int) -> Words:
    """As `from_floats`, for numbers that no float holds exactly."""
    if max(map(abs, values), default=0) >> _room(words, addends):
        raise OverflowError
    content = b"".join(value.to_bytes(8 * words, "little", signed=True) for value in values)
    return np.frombuffer(content, "<u8").reshape(-1, words).T.copy()


def to_integers(numbers: Words) -> list[int]:
    return [int.from_bytes(one.astype("<u8").tobytes(), "little", signed=True) for one in numbers.T]


def add(total: Words, other: Words) -> None:
    """In place."""
    carry: NDArray[np.bool_] | None = None
    for own, added in zip(total[:-1], other[:-1], strict=True):
        own += added
        wrapped = own < added
        if carry is not None:
            own += carry
            wrapped |= carry & (own == 0)
        carry = wrapped
    total[-1] += other[-1] if carry is None else other[-1] + carry


def subtract(total: Words, other: Words) -> None:
    """In place: a − b is the complement of (the complement of a) + b."""
    np.invert(total, out=total)
    add(total, other)
    np.invert(total, out=total)


def _negated(numbers: Words, where: NDArray[np.bool_]) -> Words:
    result = np.where(where, 0, numbers)
    subtract(result, np.where(where, numbers, 0))
    return result


def _room(words: int, addends: int) -> int:
    """The bits that are left for an addend's size."""
    return 64 * words - 1 - (addends - 1).bit_length()

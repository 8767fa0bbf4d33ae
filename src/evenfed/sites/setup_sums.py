"""The set-up sums of a secure run. A site lists only names, and then masks its counts and sums for those.

Sums of numbers and of squares are whole numbers of many words, so that no scale overflows or cancels.
"""

import math
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from evenfed.data.schema import NUMBER_ROLES
from evenfed.data.sums import Sums, merge
from evenfed.exchange import fixed_point
from evenfed.exchange.fixed_point import Words
from evenfed.moments import Moments

WORDS = 10
_POINT = 150  # bits after the point of a number; a square has twice as many
_LARGEST = 2.0**140


def outline(sums: Sums, mark: int = 1) -> Sums:
    """Only what there is: each count that is not 0 becomes `mark`, and each other figure 0."""

    def marked(moments: Moments) -> Moments:
        return replace(Moments.empty(len(moments.count)), count=np.sign(moments.count) * mark)

    def named(counts: dict[Any, int]) -> dict[Any, int]:
        return dict.fromkeys(counts, mark)

    columns = tuple(replace(column, typical=0.0) for column in sums.schema.columns)
    return replace(
        sums,
        schema=replace(sums.schema, columns=columns),
        numbers=marked(sums.numbers),
        target=marked(sums.target),
        levels={name: named(counts) for name, counts in sums.levels.items()},
        tokens=named(sums.tokens),
        classes=sums.classes and named(sums.classes),
        wild=0,
    )


def width(agreed: Sums) -> int:
    return 3 * (len(agreed.numbers.count) + len(agreed.target.count)) + sum(map(len, _tables(agreed)))


def term(own: Sums, agreed: Sums, sites: int) -> Words:
    """A site's sums in the order of all sites' outline. An `OverflowError` for a number that is too large."""
    sums, found = merge([outline(agreed, 0), own]), []
    for moments in (sums.numbers, sums.target):
        if not (np.abs(moments.mean) + moments.spread() < _LARGEST).all():
            raise OverflowError
        for count, mean, squares in zip(*(one.tolist() for one in vars(moments).values()), strict=True):
            centre = int(math.ldexp(mean, _POINT))
            found += [count, count * centre, count * centre**2 + int(math.ldexp(squares, 2 * _POINT))]
    found += [count for table in _tables(sums) for count in table.values()]
    return fixed_point.from_integers(found, WORDS, sites)


def filled(agreed: Sums, total: Words) -> Sums:
    """The outline with all sites' sums."""
    found = iter(fixed_point.to_integers(total))

    def moments(columns: int) -> Moments:
        made = Moments.empty(columns)
        for column in range(columns):
            count, summed, squares = islice(found, 3)
            if count:
                made.count[column], made.mean[column] = count, summed / (count << _POINT)
                made.squares[column] = (count * squares - summed**2) / (count << 2 * _POINT)
        return made

    numbers, target = moments(len(agreed.numbers.count)), moments(len(agreed.target.count))
    classes, tokens, *levels = ({name: next(found) for name in table} for table in _tables(agreed))
    sizes = dict(zip(agreed.schema.names(*NUMBER_ROLES), np.abs(numbers.mean), strict=False))
    columns = tuple(
        replace(one, typical=float(f"{sizes.get(one.name, 0):.1g}")) for one in agreed.schema.columns
    )
    return replace(
        agreed,
        schema=replace(agreed.schema, columns=columns),
        numbers=numbers,
        target=target,
        classes=classes or None,
        tokens=tokens,
        levels=dict(zip(agreed.levels, levels, strict=True)),
    )


def _tables(sums: Sums) -> list[dict[Any, int]]:
    return [sums.classes or {}, sums.tokens, *sums.levels.values()]

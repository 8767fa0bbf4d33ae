"""Clients that write a category or the classes otherwise than the rest, from each client's counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfed.errors import some_names
from evenfed.moments import Moments

MOST_VALUES = 12  # of one coding
MOST_IN_ALL = 48  # a client's set of values is the bits of one integer
_FEWEST_ROWS = 8
_LONGEST_CODE = 3


@dataclass(frozen=True, eq=False)
class Tally:
    """Each client's rows by value."""

    values: Sequence[str]
    rows: NDArray[np.int64]  # (clients, values)

    @classmethod
    def of(cls, each: Sequence[Mapping[str, int]]) -> "Tally":
        values = sorted({value for own in each for value in own})[: MOST_IN_ALL + 1]
        return cls(values, np.array([[own.get(value, 0) for value in values] for own in each], np.int64))

    @classmethod
    def of_two_codes(cls, moments: Moments) -> "Tally | None":
        """If every client's moments are those of -1 and 1, or of neighbouring whole numbers, as 0 and 1."""
        count, mean = moments.count, moments.mean

        def fits(low: np.ndarray | int, high: np.ndarray | int) -> NDArray[np.bool_]:
            return np.isclose(moments.squares, count * (mean - low) * (high - mean), rtol=1e-9, atol=1e-12)

        low = np.where(fits(-1, 1), -1, np.floor(mean))
        high = np.where(fits(-1, 1), 1, low + 1)
        if not fits(low, high).all() or len(codes := np.union1d(low, high)) > MOST_IN_ALL:
            return None
        rows = np.zeros((len(low), len(codes)), np.int64)
        for code, distance in ((low, high - mean), (high, mean - low)):
            rows[np.arange(len(low)), np.searchsorted(codes, code)] = (
                count * distance / (high - low)
            ).round()
        return cls([f"{code:.0f}" for code in codes], rows)


def coding_warning(subject: str, clients: Sequence[str], tally: Tally, is_target: bool) -> str | None:
    """Half of the clients must keep to one set of values.

    A client is named if it has none of those; or, for classes and short codes, if it has some in their place.
    """
    usable = np.flatnonzero(tally.rows.sum(axis=1) >= _FEWEST_ROWS)
    if len(usable) < 2 or len(tally.values) > MOST_IN_ALL:
        return None
    rows = tally.rows[usable]
    used, totals = rows > 0, rows.sum(axis=1)
    kinds, sizes = np.unique(used @ (1 << np.arange(used.shape[1])), return_inverse=True)[1], used.sum(axis=1)
    votes = np.bincount(kinds, (sizes > 1) * (1 + totals / (1 + totals.sum())))  # rows only break a tie
    usual = used[votes[kinds].argmax()]
    alike = ~used[:, ~usual].any(axis=1)
    if not 1 < usual.sum() <= MOST_VALUES or 2 * alike.sum() < len(usable):
        return None
    shares = rows[alike].sum(axis=0) / rows[alike].sum()
    apart = ~used[:, usual].any(axis=1) & (sizes > 1) & (sizes <= usual.sum() + 1)
    beyond_chance = (used @ shares) ** totals < 1e-3
    # To share some values is also what another case mix does. Then clients lack values, or have both kinds.
    complete = used[:, usual].all(axis=1)
    is_foreign = rows[:, ~usual].sum(axis=1) > 5 * used[:, ~usual] @ rows[complete][:, ~usual].sum(axis=0)
    swapped = (
        (sizes == usual.sum()) & is_foreign & (totals[alike & complete].sum() > 0.6 * totals[alike].sum())
    )
    swapped &= is_target or max(map(len, tally.values)) <= _LONGEST_CODE
    odd = ~alike & (swapped | apart) & beyond_chance
    # Where many clients have values of their own, that is a trait of the column.
    if not 0 < len(np.unique(kinds[odd])) <= 3 or np.count_nonzero(~alike & ~odd) > len(usable) / 4:
        return None
    theirs, ours = (sorted(np.array(tally.values)[which]) for which in (used[odd].any(axis=0), usual))
    return (
        f"At {some_names(clients[one] for one in usable[odd])}, {subject} has the values "
        f"{some_names(theirs)}, where the other clients have {some_names(ours)}. "
        "If they mean the same, write them alike."
    )

"""The request for the names of subgroups. Each site knows only its own, in its own spelling."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from evenfed.exchange.checks import MALFORMED, InvalidReply, expect
from evenfed.exchange.request import Request, Setup
from evenfed.exchange.roster import Roster
from evenfed.labels import folded, positions
from evenfed.packing import message


@message
@dataclass(frozen=True)
class Grouping:
    """A column and its groups. None is the group of rows that have no value."""

    column: str
    values: tuple[str | None, ...]

    def places(self, own: tuple[str, ...]) -> np.ndarray:
        """Where a site's own values stand, with -1 for one that is not listed. The last is for no value."""
        return positions(map(_key, (*own, None)), map(_key, self.values))


@message
@dataclass(slots=True, eq=False)
class ListSubgroups(Request):
    """The reply is a `Grouping` for each column that --subgroup names."""

    min_rows: int = 1  # a site raises it to its policy's

    sends = "names of subgroups"

    def answer(self, backend: Any) -> list[Grouping]:
        return groupings(backend.data.subgroups, self.min_rows)

    def rows_behind(self, roster: Roster) -> int:
        return int(roster.counts[0].sum())

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        expect(reply, list)
        for one in reply:
            expect(one, Grouping)
            expect(one.column, str)
            expect(one.values, tuple)
            if not all(isinstance(value, str | None) for value in one.values):
                raise InvalidReply(MALFORMED)
        return True

    def merge(self, replies: Mapping[int, list[Grouping]], setup: Setup) -> list[Grouping]:
        by_column = (list(filter(None, sites)) for sites in zip_longest(*replies.values()))
        return [
            _agreed(sites[0].column, [value for one in sites for value in one.values]) for sites in by_column
        ]


def groupings(subgroups: Any, fewest: int = 1) -> list[Grouping]:
    """The groups of some `Subgroups` that have `fewest` rows."""
    found = []
    for place, column in enumerate(subgroups.columns if subgroups else ()):
        values = (*subgroups.values[place], None)
        rows = np.bincount(subgroups.codes[:, place] % len(values), minlength=len(values))
        found.append(_agreed(column, [values[code] for code in np.flatnonzero(rows >= max(fewest, 1))]))
    return found


def _agreed(column: str, values: list[str | None]) -> Grouping:
    """Each group in its commonest spelling: numbers by size, then words, then no value."""
    counts = Counter(values)
    names = {_key(value): value for value in sorted(counts, key=lambda one: (counts[one], one or ""))}
    return Grouping(column, tuple(names[key] for key in sorted(names, key=_rank)))


def _key(value: str | None) -> str | None:
    return None if value is None else folded(value)


def _rank(key: str | None) -> tuple[int, float, str]:
    if key is None:
        return 2, 0, ""
    return (0, float(key), key) if key.removeprefix("-").replace(".", "", 1).isdecimal() else (1, 0, key)

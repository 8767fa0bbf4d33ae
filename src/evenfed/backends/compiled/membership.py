"""Which subgroup each row counts with. Clients know only their own values, so they match by folded name."""

import numpy as np

from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import Indexes, Part
from evenfed.exchange.groups import GroupNames, Groups
from evenfed.labels import folded, positions

_PIECE = 8192  # rows whose gradients are added in single precision


class Membership:
    """Each row's combination of --subgroup's values. Number 0 has the rows with a missing cell.

    Where training or validation rows have under `min_rows` of one, those count with the largest. To leave
    them out would not hide them: they would be the client's figures less those of its other subgroups.
    """

    def __init__(self, data: Prepared, min_rows: int) -> None:
        self._data, self._withheld = data, False
        self._columns = data.subgroups.columns if data.subgroups else ()
        self._names, self._of_row = _combinations(data)
        for part in ("train", "validation"):
            rows = data.index(part)
            counts = np.bincount(self._of_row[rows], minlength=1)
            few = rows[counts[self._of_row[rows]] < min_rows]
            self._of_row[few] = counts.argmax() if counts.max() >= min_rows else 0
            self._withheld |= bool(len(few))
        self._codes: dict[Groups, np.ndarray] = {}
        self._pieces: dict[tuple[Groups, Part, bytes], list[tuple[int, Indexes]]] = {}

    def listed(self) -> GroupNames:
        held = np.unique(self._of_row[self._data.index("train")])
        return GroupNames(
            self._columns, tuple(sorted({self._names[one] for one in held if one})), self._withheld
        )

    def codes(self, groups: Groups) -> np.ndarray:
        """Each row's place among `groups`."""
        if groups not in self._codes:
            self._codes[groups] = positions(self._names, groups.names, groups.rest)[self._of_row]
        return self._codes[groups]

    def pieces(self, groups: Groups, part: Part, clients: Indexes) -> list[tuple[int, Indexes]]:
        """These clients' rows, in runs of one group each."""
        if (key := (groups, part, clients.tobytes())) not in self._pieces:
            rows = rows_in(self._data.spans(part)[clients])
            codes = self.codes(groups)[rows]
            each = (rows[codes == group] for group in range(len(groups)))
            self._pieces[key] = [
                (group, own[first : first + _PIECE])
                for group, own in enumerate(each)
                for first in range(0, len(own), _PIECE)
            ]
        return self._pieces[key]


def _combinations(data: Prepared) -> tuple[list[tuple[str, ...]], Indexes]:
    of_row = np.zeros(len(data.target), np.int64)
    if (subgroups := data.subgroups) is None:
        return [()], of_row
    filled = np.flatnonzero((subgroups.codes >= 0).all(axis=1))
    keys = of_row[filled]
    for values, codes in zip(subgroups.values, subgroups.codes[filled].T, strict=True):
        _, firsts, keys = np.unique(keys * len(values) + codes, return_index=True, return_inverse=True)
    of_row[filled] = keys + 1
    names = [
        tuple(folded(values[code]) for values, code in zip(subgroups.values, codes, strict=True))
        for codes in subgroups.codes[filled[firsts]].tolist()
    ]
    return [(), *names], of_row

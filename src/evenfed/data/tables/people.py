"""Columns that say whose row it is, in a table with several rows for each person."""

import re
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evenfed.data.checks.repeats import seen_in_training
from evenfed.data.parts import TEST
from evenfed.data.tables.cells import Distinct
from evenfed.data.tables.grid import Grid
from evenfed.errors import counted, shown
from evenfed.labels import plain_name

ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|mrn)$|[a-z]I[Dd]$")
_PERSON = re.compile(
    r"(patient|pat|pt|u?subj|subject|participant|person|respondent|member|customer|user|student|child|record"
    r"|patienten|nhs)\W?(id|no|nr|num|number|code|key|name)\W?"
    r"|(patient|subject|participant|person|respondent|pseudonym)\W?|mrn|pid|eid|seqn|id"
)
_FEWEST_PEOPLE = 20
_SAMPLE = 50_000


def names_people(column: str) -> bool:
    """Whether a column's name says that it holds a person's number or name."""
    return bool(_PERSON.fullmatch(plain_name(column)))


@dataclass(frozen=True, eq=False)
class PeopleCheck:
    """Finds where one person's rows would be on both sides of the split."""

    table: Grid
    owners: np.ndarray
    target: np.ndarray
    is_classes: bool
    parts: NDArray[np.int8] | None
    is_grouped: bool
    ungrouped: list[str] = field(default_factory=list)  # the ids that the split should be made by

    def identifies(self, column: str, may_be_id: bool, codes: NDArray[np.int32] | None = None) -> bool:
        """Whether the column names people whom the split divides. Unless `may_be_id`, its name tells."""
        by_name, as_id = names_people(column), bool(ID_NAME.search(column))
        if self.is_grouped or not (by_name or as_id or may_be_id):
            return False
        codes = Distinct.of(self.table.read(column)).codes if codes is None else codes
        if (sample := self._sample(codes, _FEWEST_PEOPLE // 2 if by_name else _FEWEST_PEOPLE)) is None:
            return False
        if not by_name:
            rows, unit = sample
            clients, people = len(np.unique(self.owners[rows])), unit.max() + 1
            nested = clients > 1 and 3 * clients <= people <= 1.05 * len(np.unique(codes[rows]))
            if as_id + int(nested) + self._targets_agree(rows, unit, 0.7 if nested else 0.5) < 2:
                return False
        return self._is_divided(column, codes)

    def check_dropped(self, column: str) -> None:
        """Other cells still tell a person, which matters where a person's rows have much the same target."""
        if not self.is_grouped and names_people(column):
            codes = Distinct.of(self.table.read(column)).codes
            if (sample := self._sample(codes, _FEWEST_PEOPLE)) and self._targets_agree(*sample, 0.25):
                self._is_divided(column, codes)

    def _sample(self, codes: NDArray[np.int32], fewest: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Some rows and each one's person, if there are enough people and they have several rows."""
        if (values := int(codes.max()) + 1) < fewest:
            return None
        # Whole people are sampled, since a sample of rows would hold no repeats.
        step = max(1, min(len(codes) // _SAMPLE, values // 500))
        rows = np.flatnonzero((codes >= 0) & (codes % step == 0))
        rows = rows[:: len(rows) // (4 * _SAMPLE) + 1]
        units, unit = np.unique(self.owners[rows].astype(np.int64) << 32 | codes[rows], return_inverse=True)
        return (rows, unit) if len(units) < 0.95 * len(rows) else None

    def _targets_agree(self, rows: np.ndarray, unit: np.ndarray, share: float) -> bool:
        """Whether one person's targets differ by less than this share of what one client's do."""
        return self._spread_within(rows, unit) < share * self._spread_within(rows, self.owners[rows])

    def _spread_within(self, rows: np.ndarray, groups: np.ndarray) -> float:
        """How much the targets of two rows of one group differ, on average."""
        order = np.random.default_rng(0).permutation(len(rows))
        order = order[np.argsort(groups[order], kind="stable")]
        steps = np.diff(self.target[rows[order]])[np.diff(groups[order]) == 0]
        return float(np.mean(steps != 0 if self.is_classes else np.abs(steps)))

    def _is_divided(self, column: str, codes: NDArray[np.int32]) -> bool:
        if self.parts is None:
            self.ungrouped.append(column)
            return True
        name = shown(column)
        parts = np.where(codes < 0, TEST, self.parts)  # rows without an id are no one person's
        leaked = seen_in_training(self.owners.astype(np.int64) << 32 | codes.astype(np.uint32), parts)
        if leaked.any():
            self.table.warn(
                f"Column {name} looks like an id that several rows share, and the given split has "
                f"{counted(leaked.sum(), 'test row')} whose id is in "
                f"training too (first at {self.table.place(int(leaked.argmax()))}), which flatters the "
                f"scores. Correct the split, or pass --group {name} in place of --split-column."
            )
        return bool(leaked.any())

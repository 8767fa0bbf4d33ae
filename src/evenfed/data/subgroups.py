"""The groups, such as women and men, that cut across clients."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Subgroups:
    """Each row's value in the columns that --subgroup names."""

    columns: tuple[str, ...]
    values: tuple[tuple[str, ...], ...]  # of each column, sorted
    codes: NDArray[np.int32]  # (rows, columns) into `values`; -1 for a missing cell

    def only(self, rows: NDArray[np.int64]) -> "Subgroups":
        return replace(self, codes=self.codes[rows])

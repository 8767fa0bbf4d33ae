"""Whether the target of a regression is a time that a column beside it marks as censored."""

import re
import shlex

import numpy as np

from evenfed.data.tables.cells import Mask
from evenfed.data.tables.table import Table
from evenfed.errors import shown
from evenfed.metrics.scoring import Predictions, Rows, auc_score

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME = re.compile(r"t|tte|os|pfs|dfs|fu|\w*time|(day|week|month|year)s?|surv\w*|follow\w*|duration|tenure")
_EVENT = re.compile(
    r"e|event|\w*status|\w*cens\w*|died|dead|death|deceased|alive|relapse\w*|recur\w*|fail\w*|churn\w*"
)
_APART = 0.35  # of an AUC from one half: one value of the column comes with far longer times
_SAMPLE = 5000


def warn_of_censoring(table: Table, target: str, values: np.ndarray, fit_rows: Mask) -> None:
    """A column must be named as events are, and the target either named as a time or parted by it."""
    rows = np.flatnonzero(fit_rows)
    rows = rows[:: len(rows) // _SAMPLE + 1]
    if not len(rows) or values[rows].min() < 0:
        return
    for column in (one for one in table.columns if one != target and _is_named(one, _EVENT)):
        cells = table.text(column).gather(rows).str.to_lowercase()
        if (held := cells.drop_nulls().unique()).len() != 2:
            continue
        marks, times = (cells == held[0]).fill_null(False).to_numpy(), values[rows]
        said, whole = Predictions(marks, np.column_stack([times, times])), Rows(np.array([0, len(rows)]))
        if _is_named(target, _TIME) or abs(auc_score(marks, said, whole, 2, False).scores[0] - 0.5) > _APART:
            table.warn(
                f"The target {shown(target)} looks like a time that column {shown(column)} marks as censored "
                "or not. A regression takes every time as complete, and so finds them too short. If some are "
                f"censored, pass --task survival --event {shlex.quote(column)}."
            )
            return


def _is_named(column: str, pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(word.lower()) for word in _WORD.findall(column))

"""Options of `audit`."""

import math
import operator
import re
from dataclasses import dataclass

from evenfed.errors import InputError
from evenfed.options.data import FileOptions
from evenfed.options.evaluation import EvaluationOptions
from evenfed.options.fields import option
from evenfed.options.outcome import OutcomeOptions
from evenfed.registry import METRICS, TASKS

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT = r"\s*([\w-]+)\s*([<>]=?)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*%?\s*"


@dataclass(frozen=True, kw_only=True)
class AuditOptions(EvaluationOptions, OutcomeOptions, FileOptions):
    """The columns to audit, and what they must achieve."""

    client: str | None = option(None, "The column that names each row's client.", metavar="COLUMN")
    target: str | None = option(None, "The column of true values.", metavar="COLUMN")
    prediction: str | None = option(
        None, 'The column of predicted labels, numbers or scores; "prediction" by default.', metavar="COLUMN"
    )
    against: str | None = option(None, "Another model's predictions, to compare with.", metavar="COLUMN")
    subgroup: tuple[str, ...] = option(
        (), "Columns, such as sex, whose groups are also reported, across clients.", metavar="COLUMNS"
    )
    task: str | None = option(None, "By default read from the columns.", choices=TASKS)
    metric: str | None = option(
        None, "By default accuracy, auc for a column of scores, or rmse for regression.", choices=METRICS
    )
    require: tuple[str, ...] = option(
        (),
        "Exit with 1 unless this holds, such as 'worst10>=70' or 'skill>0'; may be repeated. "
        "skill by itself asks that the model clearly beats guessing.",
        metavar="CONDITION",
    )
    seed: int = option(0, "Decides the random draws behind intervals.", minimum=0, maximum=2**63 - 1)


@dataclass(frozen=True)
class Requirement:
    """A bound on one metric."""

    metric: str
    comparison: str
    bound: float
    surely: bool = False  # it is for the lower limit of the 95% interval

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        if text.strip().lower() == "skill":
            return cls("skill", ">", 0.0, surely=True)
        match = re.fullmatch(_REQUIREMENT, text)
        if not match:
            raise InputError(
                f'--require takes a figure, one of >=, <=, > and <, and a number, not "{text}". '
                "In a shell, put it in quotes: --require 'worst10>=70'."
            )
        return cls(match[1].lower().replace("-", "_"), match[2], float(match[3]))

    def is_met(self, value: float | None) -> bool:
        """An undefined metric meets nothing. Rounding does not count: 57 of 100 is 57%, not 56.999…"""
        if value is None:
            return False
        exact = self.bound if math.isclose(value, self.bound, rel_tol=1e-12) else value
        return _COMPARISONS[self.comparison](exact, self.bound)

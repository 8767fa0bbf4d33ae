"""Options that say which rows a run is tested on."""

from dataclasses import dataclass
from typing import Any

from evenfed.errors import InputError
from evenfed.options.fields import Options, option

BY_CLIENT = "clients"
MOST_FOLDS = 100


@dataclass(frozen=True, kw_only=True)
class ValidationOptions(Options):
    """Cross-validation, clients that never train, and the predictions behind the figures."""

    folds: Any = option(
        None,
        "Test every row once, in K folds; or with clients, each client by a model that never saw it. "
        "The saved model is then fitted on all rows.",
        metavar="K|clients",
    )
    holdout_clients: tuple[str, ...] = option(
        (),
        "Clients that never train and are reported apart: their names, or a share such as 0.2 or 20%.",
        metavar="NAMES|SHARE",
    )
    save_predictions: bool = option(False, "Write predictions.csv, with a line for each row that was tested.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds is None:
            return
        text = str(self.folds).strip().lower()
        if text != BY_CLIENT and not (text.isdecimal() and len(text) < 9 and 2 <= int(text) <= MOST_FOLDS):
            raise InputError(
                f"--folds must be a whole number from 2 to {MOST_FOLDS}, or {BY_CLIENT}, not {self.folds!r}."
            )
        object.__setattr__(self, "folds", text if text == BY_CLIENT else int(text))

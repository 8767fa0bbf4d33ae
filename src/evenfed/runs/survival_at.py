"""`predict --at`: new rows' chance to be free of the event at some times."""

from collections.abc import Callable

import numpy as np

from evenfed.errors import InputError, counted, some_names
from evenfed.exchange import Vector
from evenfed.options.fields import checked_number
from evenfed.options.predict import PredictOptions
from evenfed.runs.storage import StoredModel


class SurvivalAt:
    """It refuses what it can before any row is read."""

    def __init__(self, stored: StoredModel, options: PredictOptions, warn: Callable[[str], None]) -> None:
        if not (task := stored.encoder.task).has_events:
            raise InputError(f"--at is for survival, and this run's task is {task.name}. Leave it out.")
        if stored.baselines is None:
            raise InputError(
                "--at needs a client's baseline hazard, and this run folder has none: each stays at its "
                "site. Predict from the run folder of a site that trained."
            )
        self._times = np.array([checked_number(text, float, "--at") for text in options.at])
        if not len(self._times) or self._times.min() < 0:
            raise InputError("--at takes one or more times from 0 up, in the unit of the target.")
        self._baselines, self._shared, self._warn = stored.baselines, options.shared, warn
        self._column = some_names(stored.encoder.schema.names("client") or ["client"])

    def of(self, outputs: np.ndarray, owners: np.ndarray | None) -> Vector:
        """A column for each time. `owners` has each row's place among the run's clients, or -1."""
        if owners is None and len(self._baselines.bounds) > 2:
            raise InputError(
                f"--at needs each row's client, for its baseline hazard. Add the column {self._column}; "
                "in Python, pass clients."
            )
        owners = np.zeros(len(outputs), np.int64) if owners is None else owners
        followed, last = self._baselines.followed(owners), self._times.max()
        if unknown := int(np.isnan(followed).sum()):
            self._warn(
                f"Survival is left empty for {counted(unknown, 'row')}, whose client has no baseline hazard "
                "in this run."
            )
        if late := int((followed < last).sum()):
            self._warn(
                f"For {counted(late, 'row')}, time {last:g} is past the client's longest follow-up. They get "
                "the survival at its end, which may be too high."
            )
        return self._baselines.survival(outputs, owners, self._times, self._shared)

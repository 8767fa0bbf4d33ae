"""A user's function that hears of each validation pass."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from evenfed.errors import InputError
from evenfed.metrics.fairness import plain_row
from evenfed.metrics.tallies import Tally
from evenfed.options import TrainOptions
from evenfed.progress import Progress
from evenfed.runs.run import Run


class _Raised(BaseException):
    """Carries the callback's exception past our handlers, which would reword it or drop the checkpoint."""


class _Calling(Progress):
    def __init__(self, callback: Callable[[dict[str, Any]], object]) -> None:
        self._callback, self.was_called = callback, False

    def validated(self, row: dict[str, Any], tally: Tally, names: Sequence[str]) -> None:
        def by_name(values: np.ndarray) -> dict[str, float]:
            known = np.flatnonzero((tally.counts > 0) & np.isfinite(values))
            return {names[client]: float(values[client]) for client in known.tolist()}

        record = {"fold": None} | plain_row(row)
        self.was_called = True
        try:
            self._callback(record | {"scores": by_name(tally.scores), "losses": by_name(tally.losses)})
        except BaseException as error:
            raise _Raised(error) from None


def with_callback(callback: Any, options: TrainOptions, train: Callable[[Progress], Run]) -> Run:
    """The run that `train` returns. What the callback raises comes out as it is."""
    if not callable(callback):
        raise InputError(f"callback must be a function that takes one record, not {type(callback).__name__}.")
    if options.epsilon is not None:
        raise InputError("Under --epsilon no validation rows are scored, so leave out callback.")
    progress = _Calling(callback)
    try:
        run = train(progress)
    except _Raised as raised:
        (error,) = raised.args
    else:
        if not progress.was_called and all(row["validation_mean"] is None for row in run.history):
            progress.warn(
                "The callback was never called, as the run made no validation pass: either it has no "
                "validation rows, as a named method under folds has none, or the options left auto nothing "
                "to choose on them."
            )
        return run
    raise error  # out here, so that its context stays its own

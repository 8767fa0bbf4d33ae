"""Clients whose rows are each scored by the outputs of the one fold that tested them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evenfed.backends.client_state import nothing_kept
from evenfed.backends.local import LocalBackend, Outputs
from evenfed.exchange import Part, Vector
from evenfed.exchange.keeping import ALONE, BASELINE, GUESS, PERSONAL, SHARED, Kept
from evenfed.exchange.model import Model, Personal
from evenfed.metrics.tallies import Tally
from evenfed.registry import METRICS
from evenfed.tasks.task import stored_task

_MODELS = (SHARED, BASELINE, ALONE)
# Each fold's test rows train the other folds, so the folds' errors move together. On generated clients
# that adds 10 to 25% to the variance of their mean.
OVERLAP = 1.25


class MissingFoldError(Exception):
    """Some rows were tested in no fold."""


def vector_of(model: str) -> Vector:
    """What stands for one of the kept models in a request."""
    return np.array([_MODELS.index(model)], np.float64)


class KeptModels(Model):
    """A layout whose vector only says which of the kept outputs are meant."""

    size = trainable = 1

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec

    def initial(self) -> Vector:
        return vector_of(SHARED)

    def to_tensors(self, vector: Vector) -> dict[str, np.ndarray]:
        raise NotImplementedError("the folds' models are not stored")

    def from_tensors(self, tensors: Mapping[str, np.ndarray]) -> Vector:
        raise NotImplementedError("the folds' models are not stored")

    def outputs(self, *_: Any, **__: Any) -> Outputs:
        raise NotImplementedError("the folds' models predict no new rows")


class OutOfFold(LocalBackend):
    """It answers the usual requests for scores. `tested` has the same rows, all of them as test rows."""

    def __init__(self, tested: LocalBackend, folds: Sequence[Kept], unseen: bool) -> None:
        data, nobody = tested.data, np.zeros(0, np.int64)
        super().__init__(data, KeptModels(tested.model.spec), tested.metric, tested.seed, None)
        self.personal = nothing_kept()  # only so that it can be asked for
        self._tested, self._folds, self._unseen = tested, folds, unseen
        kept = np.concatenate([nobody, *(fold.rows for fold in folds)])
        order, wanted = np.argsort(kept), data.source_rows()
        if not np.array_equal(kept[order], np.sort(wanted)):
            raise MissingFoldError
        self._places = order[np.searchsorted(kept[order], wanted)]

    def part_outputs(self, model: Vector, part: Part, personal: Personal | None) -> Outputs:
        name = _MODELS[int(model[0])]
        outputs = self._outputs(PERSONAL if name == SHARED and personal else name)
        return outputs if part == "test" else outputs[:0]

    def guesses(self, overall: Vector, model: Vector) -> tuple[Outputs, Outputs]:
        """An unseen client has no other rows to guess from, and folds' unequal guesses would rank rows.

        Otherwise the guess is out of fold like the model, and can fall below chance at a balanced client.
        `judge` also asks the model to beat the guess for all, which has seen every row.
        """
        if self.task.needs_own_loss:
            return self._outputs(GUESS), self._outputs(GUESS)
        _, for_all = super().guesses(overall, model)
        if not (self._unseen or METRICS[self.metric].ranks):
            return self._outputs(GUESS), for_all
        rows = self._rows_of("test")
        return self.task.guesses(self.data.target, rows).astype(np.float32)[rows.owners], for_all

    def score(
        self, outputs: Outputs, part: Part, *, against: Outputs | None = None, detail: bool = False
    ) -> Tally:
        tally = super().score(outputs, part, against=against, detail=detail)
        if tally.detail and not self._unseen:
            tally.detail.widen(OVERLAP)
        return tally

    def row_losses(self, outputs: Outputs, target: np.ndarray) -> Vector:
        return self._tested.row_losses(outputs, target)

    def row_scores(self, outputs: Outputs, truth: np.ndarray, losses: Vector) -> Vector:
        return self._tested.row_scores(outputs, truth, losses)

    def running(self) -> Any:
        return self._tested.running()

    def _outputs(self, name: str) -> Outputs:
        """Where a fold has no such model, its shared one serves."""
        pieces, kind = [], self.data.encoder.schema.kind
        for fold in self._folds:
            own, outputs = stored_task(fold.task), fold.outputs.get(name, fold.outputs[SHARED])
            pieces.append(outputs if own == self.task else self.task.converted(own, outputs, kind))
        return np.concatenate(pieces)[self._places]

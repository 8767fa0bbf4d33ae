"""The user's own metric: a function of outputs and targets that gives a value for each row."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenfed.backends.torch.losses import Loss
from evenfed.backends.torch.rows import pieces
from evenfed.backends.torch.traits import first_line
from evenfed.errors import InputError
from evenfed.exchange import Vector
from evenfed.labels import as_array
from evenfed.tasks.task import Task

_ROWS_AT_ONCE = 1024  # a column against a flat target makes their square
_WANTED = "It must give one number for each row, higher for a better one"


class RowMetric:
    """The function gets tensors on the CPU, so that it may leave torch."""

    def __init__(self, function: Callable[[Tensor, Tensor], Any]) -> None:
        self.function = function

    def of_outputs(self, outputs: Tensor, target: Tensor, losses: np.ndarray) -> Vector:
        """NaN in a row whose loss shows that the model has diverged, which is not the metric's fault."""
        values, sound = np.full(len(outputs), np.nan), np.isfinite(losses)
        if sound.any():
            rows = torch.from_numpy(sound)
            values[sound] = self._checked(outputs.cpu()[rows], target.cpu()[rows])
        if len(odd := values[sound & ~np.isfinite(values)]):
            raise InputError(
                f"metric= gives {odd[0]} for a row whose loss is finite. {_WANTED}. "
                "Guard it against dividing by zero, as in a row with nothing to score."
            )
        return values

    def of_scores(
        self, scores: np.ndarray, truth: np.ndarray, losses: Vector, task: Task, loss: Loss
    ) -> Vector:
        """Classes come as the loss has them, and a regression in the target's own units."""
        if not task.classes:
            outputs = torch.tensor(task.decode(scores)).view(-1, *loss.row_shape)
            return self._in_pieces(outputs, torch.tensor(truth), losses)
        outputs = loss.raw_of(torch.tensor(scores, dtype=torch.float32))
        target = torch.tensor(truth).long()
        if outputs.shape[1] == 1:
            outputs, target = outputs.view(-1, *loss.row_shape), target.float()
        values = self._in_pieces(outputs, target.clamp_min(0), losses)
        if (unknown := truth < 0).any():  # a class that the model lacks counts as the worst of those it has
            lacking = torch.from_numpy(unknown)
            each = (torch.full_like(target[lacking], label) for label in range(len(task.classes)))
            values[unknown] = np.min(
                [self._in_pieces(outputs[lacking], one, losses[unknown]) for one in each], 0
            )
        return values

    def _in_pieces(self, outputs: Tensor, target: Tensor, losses: Vector) -> Vector:
        values = np.zeros(len(losses))
        for rows in pieces(np.arange(len(losses)), _ROWS_AT_ONCE):
            values[rows] = self.of_outputs(outputs[rows], target[rows], losses[rows])
        return values

    def _checked(self, outputs: Tensor, target: Tensor) -> Vector:
        """Beside a single output, targets have its shape, or are flat if the function needs that."""
        if len(outputs) == 1:  # squeeze() would leave one row without an axis
            return self._checked(torch.cat([outputs, outputs]), torch.cat([target, target]))[:1]
        if outputs[0].numel() == 1 == target[0].numel() and outputs.shape != target.shape:
            with suppress(InputError):
                return self._values(outputs.clone(), target.view(outputs.shape).clone())
        return self._values(outputs, target)

    def _values(self, outputs: Tensor, target: Tensor) -> Vector:
        given = f"outputs of shape {tuple(outputs.shape)} and targets of shape {tuple(target.shape)}"
        try:
            values = as_array(self.function(outputs, target), "its result").astype(np.float64)
        except Exception as error:  # the user's code
            raise InputError(
                f"metric= fails on tensors of {given}: {first_line(error)}. {_WANTED}."
            ) from error
        if values.shape[:1] != (len(outputs),) or values.size != len(outputs):
            got = f"shape {values.shape}" if values.ndim else "a single value"
            raise InputError(
                f"metric= gives {got} for {given}. {_WANTED}: average within a row, not over rows."
            )
        return values.reshape(-1)

"""Targets of any shape. Outputs may be far larger than inputs, so only two numbers of a row's are kept."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenfed.backends.torch.losses import CustomLoss
from evenfed.backends.torch.metric import RowMetric
from evenfed.backends.torch.rows import Reduce, pieces
from evenfed.backends.torch.state import to_numpy
from evenfed.exchange import ALL_ROWS, Indexes, Vector

KEPT = 2  # columns: a row's loss, and its value by the user's metric
_GUESSED_FROM = 256  # rows of a client


class StructuredLoss(CustomLoss):
    """The user's function, on the outputs in their own shape. Scores are what `scorer` has kept of them."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(function)
        self._type: torch.dtype | None = None

    def as_targets(self, target: np.ndarray, float_type: torch.dtype, device: torch.device) -> Tensor:
        lacks_type = device.type == "mps" and target.dtype == np.float64
        return torch.from_numpy(target.astype(np.float32) if lacks_type else target).to(device)

    def mean(self, raw: Tensor, target: Tensor) -> Tensor:
        target = self._typed(raw, target)
        if len(raw) == 1 and self._squeezes:
            raw, target = torch.cat([raw, raw]), torch.cat([target, target])
        return self.function(raw, target).mean()

    def each(self, raw: Tensor, target: Tensor) -> Tensor:
        return super().each(raw, self._typed(raw, target))

    def of_scores(self, scores: Tensor, target: Tensor) -> Tensor:
        return scores[:, 0]

    def by_client(self, raw: Tensor, target: Tensor, counts: Indexes) -> Vector:
        return np.array([float(own.double().mean()) for own in raw[:, 0].cpu().split(counts.tolist())])

    def batch_losses(self, targets: Callable[[Indexes], Tensor]) -> Reduce:
        """For training: each row stands for the loss of the rows that were run with it."""

        def reduce(raw: Tensor, index: Indexes) -> Tensor:
            loss = self.mean(raw, targets(index))
            return (loss.nan_to_num(0, torch.inf) if raw.isfinite().all() else loss).expand(len(raw), 1)

        return reduce

    def scorer(self, targets: Callable[[Indexes], Tensor], metric: RowMetric | None) -> Reduce:
        def reduce(raw: Tensor, index: Indexes) -> Tensor:
            target, found = targets(index), raw.new_zeros(len(raw), KEPT)
            found[:, 0] = self.each(raw, target)
            if metric:
                found[:, 1] = raw.new_tensor(metric.of_outputs(raw, target, to_numpy(found[:, 0])))
            return found

        return reduce

    def _typed(self, raw: Tensor, target: Tensor) -> Tensor:
        """In their own type if the loss takes it. Else as it needs: NumPy's defaults are not torch's."""
        if self._type is None:
            two, given = (torch.cat([rows[:1], rows[-1:]]) for rows in (raw, target))
            others = [raw.dtype] if target.is_floating_point() else [torch.int64, raw.dtype]
            fitting = (one for one in (target.dtype, *others) if self._takes(two, given.to(one)))
            self._type = next(fitting, target.dtype)
            self._squeezes = not self._takes(two[:1], given[:1].to(self._type))  # a single row's axis
        return target.to(self._type)

    def _takes(self, raw: Tensor, target: Tensor) -> bool:
        with suppress(Exception), torch.enable_grad():  # the user's code
            leaf = raw.detach().requires_grad_()
            torch.autograd.grad(self.function(leaf.clone(), target.clone()).mean(), leaf)
            return True
        return False


def mean_outputs(backend: Any, vector: Vector) -> np.ndarray:
    """The scores of a `TorchBackend`'s test rows, if each got the model's mean output at its client."""
    model, found = backend.model, [backend.model.no_scores()]
    personal = backend.personal if len(model.local) else None
    owners, learned = backend.owners(personal), backend.roster.rows(ALL_ROWS)
    for client in np.flatnonzero(backend.roster.rows("test"))[:, None]:
        seen = backend.rows_of(client, ALL_ROWS if learned[client] else "test").sample(_GUESSED_FROM).index
        total = _Total()
        model.scores(
            vector, backend.source.inputs, seen, personal, owners[client].repeat(len(seen)), total.add
        )
        for rows in pieces(backend.rows_of(client, "test").index, model.traits.rows_at_once):
            guess = (total.outputs / len(seen)).repeat(len(rows), *[1] * (total.outputs.ndim - 1))
            found.append(model.as_scores(backend.scoring.reduce(guess, rows)))
    return np.concatenate(found)


class _Total:
    outputs: Any = 0

    def add(self, raw: Tensor, index: Indexes) -> Tensor:
        self.outputs = self.outputs + raw.sum(dim=0, keepdim=True)
        return raw.new_zeros(len(raw), KEPT)

"""The path that suits every module: one client after another, through the module's own code."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from evenfed.backends.torch.devices import seed_draws
from evenfed.backends.torch.losses import CustomLoss
from evenfed.backends.torch.model import TorchModel
from evenfed.backends.torch.optimiser import LocalOptimiser
from evenfed.backends.torch.rows import Rows, Source, pieces
from evenfed.exchange import Indexes, Work


class PlainTrainer:
    """Trains `models`, a (1, size) tensor. With `only`, just those, in eval mode unless `training`."""

    def __init__(
        self, model: TorchModel, source: Source, only: Sequence[int] | None = None, training: bool = False
    ) -> None:
        self.model = model
        self.source = source
        self.training = training or only is None
        self.numbers = list(range(len(model.state.parameters)) if only is None else only)
        self.parameters = [model.state.parameters[number] for number in self.numbers]
        # Half precision would round a small step away, so those parameters are stepped in the flat vector.
        self.halves = [place for place, tensor in enumerate(self.parameters) if tensor.element_size() < 4]

    def outputs(self, models: Tensor, rows: Rows) -> Tensor:
        """The client's raw outputs under its model."""
        self.model.state.load(models[0])
        seed_draws(self.model.device, int(rows.keys[0]))
        return self.model.run(self.source.inputs, rows.index, self.source.reduce)

    def descend(
        self,
        models: Tensor,
        shared: Tensor,
        epochs: Iterable[Rows],
        work: Work,
        corrections: Tensor | None = None,
    ) -> None:
        """Train in place, for one pass over each of `epochs`."""
        state = self.model.state
        state.load(models[0])
        state.set_training(self.training)
        optimiser = self._optimiser(models[0], shared, work, corrections)
        for rows in epochs:
            seed_draws(self.model.device, int(rows.keys[0]))
            for batch in self._batches(rows.index, work.batch_size):
                self._step(batch, optimiser, work)
        state.read(models[0], with_halves=False)

    def _optimiser(
        self, flat: Tensor, shared: Tensor, work: Work, corrections: Tensor | None
    ) -> LocalOptimiser:
        state, numbers, values = self.model.state, self.numbers, list(self.parameters)
        masters = state.split(flat) if self.halves else []
        for place in self.halves:
            values[place] = masters[numbers[place]]
        anchors = state.anchors(state.split(shared) if work.pull else [])
        added = None if corrections is None else state.split(corrections[0])
        return LocalOptimiser(
            work,
            values,
            [state.penalized[number] for number in numbers],
            [anchors[number] for number in numbers],
            added and [added[number] for number in numbers],
        )

    def _batches(self, index: Indexes, batch_size: int) -> list[Indexes]:
        batches = list(pieces(index, batch_size or len(index)))
        if self.model.batch_norms and batch_size > 1 and len(batches) > 1 and len(batches[-1]) == 1:
            batches[-2:] = [np.concatenate(batches[-2:])]  # one row has no variance
        return batches

    def _step(self, batch: Indexes, optimiser: LocalOptimiser, work: Work) -> None:
        if not self.parameters:  # only statistics are to move
            self.model.forward(self.source.inputs(batch))
            return
        loss, gradients = self._gradients(batch)
        for place in self.halves:
            gradients[place] = gradients[place].to(self.model.state.dtype)
        room = 1.0 if work.loss_bound is None else max(work.loss_bound - float(loss), work.loss_margin)
        optimiser.step(gradients, 1 / room)
        for place in self.halves:
            self.parameters[place].copy_(optimiser.values[place])

    def _gradients(self, batch: Indexes) -> tuple[Tensor, list[Tensor]]:
        """The batch's loss and gradients; in several passes if it is large and its rows are independent."""
        model = self.model
        joined = model.batch_norms or model.state.hooks or isinstance(model.loss, CustomLoss)
        if joined or len(batch) <= 4 * model.traits.rows_at_once:
            return self._pass(batch, 1.0)
        total = torch.zeros((), device=model.device)
        sums = [
            torch.zeros_like(p, dtype=torch.promote_types(p.dtype, torch.float32)) for p in self.parameters
        ]
        for piece in pieces(batch, 4 * model.traits.rows_at_once):
            loss, gradients = self._pass(piece, len(piece) / len(batch))
            total = total + loss
            torch._foreach_add_(sums, gradients)
        return total, sums

    def _pass(self, batch: Indexes, share: float) -> tuple[Tensor, list[Tensor]]:
        inputs, targets = self.source.inputs(batch), self.source.targets(batch)
        with torch.enable_grad(), self.model.backward_setting():
            loss = self.model.loss.mean(self.model.forward(inputs), targets)
            gradients = self._backward(loss if share == 1 else loss * share)
        return loss.detach() * share, [one.to_dense() if one.is_sparse else one for one in gradients]

    def _backward(self, loss: Tensor) -> Sequence[Tensor]:
        if not self.model.state.hooks:
            return torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        torch.autograd.backward(loss, inputs=self.parameters)  # some hooks run only once `.grad` is set
        gradients = [torch.zeros_like(one) if one.grad is None else one.grad for one in self.parameters]
        self.model.module.zero_grad()
        return gradients

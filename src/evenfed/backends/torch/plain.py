"""The path that suits every module: one client after another, through the module's own code."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from evenfed.backends.torch.devices import seed_draws
from evenfed.backends.torch.losses import CustomLoss
from evenfed.backends.torch.model import TorchModel
from evenfed.backends.torch.rows import Rows, Source, pieces
from evenfed.exchange import Indexes, Work


class PlainTrainer:
    """Trains `models`, a (1, size) tensor. With `only`, just those parameters, and the rest in eval mode."""

    def __init__(self, model: TorchModel, source: Source, only: Sequence[int] | None = None) -> None:
        self.model = model
        self.source = source
        self.whole = only is None
        self.numbers = list(range(len(model.state.parameters)) if only is None else only)
        self.parameters = [model.state.parameters[number] for number in self.numbers]
        self.penalized = [model.state.penalized[number] for number in self.numbers]

    def outputs(self, models: Tensor, rows: Rows) -> Tensor:
        """The client's raw outputs under its model."""
        self.model.state.load(models[0])
        seed_draws(self.model.device, int(rows.keys[0]))
        return self.model.run(self.source.inputs, rows.index)

    def descend(self, models: Tensor, shared: Tensor, epochs: Iterable[Rows], work: Work) -> None:
        """Run SGD in place, for one pass over each of `epochs`."""
        state = self.model.state
        state.load(models[0])
        state.set_training(self.whole)
        layers = state.split(shared) if work.pull else []
        anchors = [layers[number] for number in self.numbers if layers]
        for rows in epochs:
            seed_draws(self.model.device, int(rows.keys[0]))
            for batch in self._batches(rows.index, work.batch_size):
                self._step(batch, anchors, work)
        state.read(models[0])

    def _batches(self, index: Indexes, batch_size: int) -> list[Indexes]:
        batches = list(pieces(index, batch_size or len(index)))
        if self.model.batch_norms and batch_size > 1 and len(batches) > 1 and len(batches[-1]) == 1:
            batches[-2:] = [np.concatenate(batches[-2:])]  # one row has no variance
        return batches

    def _step(self, batch: Indexes, anchors: list[Tensor], work: Work) -> None:
        loss, gradients = self._gradients(batch)
        lr = work.lr
        if work.loss_bound is not None:
            lr /= max(work.loss_bound - float(loss), work.loss_margin)
        if work.l2 or work.pull:
            proximal = work.lr * work.pull
            shrunk = [1 - proximal - work.lr * work.l2 * is_weight for is_weight in self.penalized]
            torch._foreach_mul_(self.parameters, shrunk)
            if proximal:
                torch._foreach_add_(self.parameters, anchors, alpha=proximal)
        torch._foreach_add_(self.parameters, gradients, alpha=-lr)

    def _gradients(self, batch: Indexes) -> tuple[Tensor, list[Tensor]]:
        """The batch's loss and gradients; in several passes if it is large and its rows are independent."""
        model = self.model
        joined = bool(model.batch_norms) or isinstance(model.loss, CustomLoss)
        if joined or len(batch) <= 4 * model.traits.rows_at_once:
            return self._pass(batch, 1.0)
        total, sums = torch.zeros((), device=model.device), [torch.zeros_like(p) for p in self.parameters]
        for piece in pieces(batch, 4 * model.traits.rows_at_once):
            loss, gradients = self._pass(piece, len(piece) / len(batch))
            total = total + loss
            torch._foreach_add_(sums, gradients)
        return total, sums

    def _pass(self, batch: Indexes, share: float) -> tuple[Tensor, list[Tensor]]:
        inputs, targets = self.source.inputs(batch), self.source.targets(batch)
        # cuDNN has no backward pass for a recurrent layer in eval mode.
        native = not self.whole and self.model.device.type == "cuda"
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False) if native else nullcontext():
            loss = self.model.loss.mean(self.model.forward(inputs), targets)
            loss = loss if share == 1 else loss * share
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return loss.detach(), [one.to_dense() if one.is_sparse else one for one in gradients]

"""The fast path: many clients' copies of a chain of linear layers, trained side by side."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenfed.backends.torch.chain import Chain, Dense
from evenfed.backends.torch.losses import Loss
from evenfed.backends.torch.rows import Rows, Source
from evenfed.backends.torch.state import ModuleState
from evenfed.exchange import Indexes, Work


class StackedTrainer:
    """Trains the rows of `models`, a (clients, size) tensor, with batched products.

    Clients come in falling order of rows, so that those with a batch left are always the first few.
    """

    def __init__(self, chain: Chain, state: ModuleState, loss: Loss, source: Source) -> None:
        self.chain = chain
        self.state = state
        self.loss = loss
        self.source = source
        self.numbers = sorted(
            number
            for step in chain
            if isinstance(step, Dense)
            for number in (step.weight, step.bias)
            if number is not None
        )

    def cells(self, rows: int) -> int:
        """The size of the largest tensor that a client with so many rows needs."""
        widest = max(max(parameter.shape) for parameter in self.state.parameters)
        return max(self.state.size, rows * widest)

    def outputs(self, models: Tensor, rows: Rows) -> Tensor:
        """Each client's raw outputs under its own model, one client after another."""
        table, present = rows.padded(int(rows.counts.max()))
        inputs = self._inputs(table)
        raw, _ = self._forward(self._views(models), inputs, remember=False)
        return raw[torch.from_numpy(present).to(raw.device)]

    def descend(self, models: Tensor, shared: Tensor, epochs: Iterable[Rows], work: Work) -> None:
        """Run SGD in place, for one pass over each of `epochs`."""
        views = self._views(models)
        stacks = {number: view.contiguous() for number, view in views.items()}
        anchors = self._views(shared.unsqueeze(0))
        for rows in epochs:
            batches, active = self._batches(rows, work.batch_size, models.dtype)
            layers = stacks
            for batch, clients in zip(batches, active, strict=True):
                if clients < len(models):
                    batch = tuple(tensor[:clients] for tensor in batch)
                    if clients != len(layers[self.numbers[0]]):
                        layers = {number: stack[:clients] for number, stack in stacks.items()}
                self._step(layers, anchors, batch, work)
        for number, view in views.items():
            view.copy_(stacks[number])

    def _inputs(self, table: Indexes) -> Tensor:
        return self.source.inputs(table.ravel()).reshape(*table.shape, -1).to(self.state.dtype)

    def _views(self, models: Tensor) -> dict[int, Tensor]:
        """Each weight as (clients, out, in), and each bias as (clients, 1, out)."""
        starts, parameters = self.state.starts, self.state.parameters
        return {
            number: models[:, starts[number] : starts[number + 1]].unflatten(
                1, (-1, parameters[number].shape[-1])
            )
            for number in self.numbers
        }

    def _batches(
        self, rows: Rows, batch_size: int, dtype: torch.dtype
    ) -> tuple[Iterable[tuple[Tensor, ...]], list[int]]:
        """For each step the inputs, targets and rows' weights of all clients; and how many still train."""
        longest = int(rows.counts[0])
        size = min(batch_size or longest, longest)
        steps = -(-longest // size)
        table, present = rows.padded(steps * size)
        table = table.reshape(-1, steps, size).swapaxes(0, 1)
        present = present.reshape(-1, steps, size).swapaxes(0, 1)
        filled = present.sum(axis=2, keepdims=True)
        weights = torch.tensor(present / np.maximum(filled, 1), dtype=dtype).to(self.state.device)
        inputs = self._inputs(table)
        targets = self.source.targets(table.ravel()).view(table.shape)
        batches = zip(inputs.unbind(), targets.unbind(), weights.unbind(), strict=True)
        return batches, np.count_nonzero(filled, axis=(1, 2)).tolist()

    def _forward(self, layers: dict[int, Tensor], values: Tensor, remember: bool) -> tuple[Tensor, list[Any]]:
        """The outputs, and for each step what its gradient needs."""
        tape: list[Any] = []
        for step in self.chain:
            if isinstance(step, Dense):
                tape.append(values)
                weight = layers[step.weight].mT
                values = (
                    values.bmm(weight) if step.bias is None else layers[step.bias].baddbmm(values, weight)
                )
            elif step is torch.relu:
                values = values.relu()
                tape.append(values)
            else:
                with torch.set_grad_enabled(remember):
                    before = values.flatten(0, 1).requires_grad_(remember)
                    after = step(before)
                tape.append((after, before))
                values = after.detach().view_as(values)
        return values, tape

    def _step(
        self, layers: dict[int, Tensor], anchors: dict[int, Tensor], batch: Sequence[Tensor], work: Work
    ) -> None:
        inputs, targets, weights = batch
        raw, tape = self._forward(layers, inputs, remember=True)
        gradient = self.loss.gradients(raw, targets, weights)
        if work.loss_bound is not None:
            room = (work.loss_bound - self.loss.means(raw, targets, weights)).clamp_min(work.loss_margin)
            gradient = gradient / room.view(-1, 1, 1)
        for place in reversed(range(len(self.chain))):
            step, kept = self.chain[place], tape[place]
            if isinstance(step, Dense):
                below = gradient.bmm(layers[step.weight]) if place else gradient
                self._update(step, layers, anchors, gradient, kept, work)
                gradient = below
            elif step is torch.relu:
                gradient = torch.ops.aten.threshold_backward.default(gradient, kept, 0)
            else:
                gradient = torch.autograd.grad(kept[0], kept[1], gradient.flatten(0, 1))[0].view_as(gradient)

    @staticmethod
    def _update(
        step: Dense,
        layers: dict[int, Tensor],
        anchors: dict[int, Tensor],
        gradient: Tensor,
        inputs: Tensor,
        work: Work,
    ) -> None:
        pull = work.lr * work.pull
        weight = layers[step.weight]
        weight.baddbmm_(gradient.mT, inputs, beta=1 - work.lr * work.l2 - pull, alpha=-work.lr)
        if pull:
            weight.add_(anchors[step.weight], alpha=pull)
        if step.bias is not None:
            bias = layers[step.bias]
            if pull:
                bias.lerp_(anchors[step.bias], pull)
            bias.sub_(gradient.sum(dim=1, keepdim=True), alpha=work.lr)

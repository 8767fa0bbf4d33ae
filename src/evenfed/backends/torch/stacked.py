"""The fast path: many clients' copies of a chain of linear layers, trained side by side."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenfed.backends.torch.chain import Chain, Dense
from evenfed.backends.torch.losses import Loss
from evenfed.backends.torch.optimiser import LocalOptimiser
from evenfed.backends.torch.rows import Rows, Source
from evenfed.backends.torch.state import ModuleState
from evenfed.exchange import Indexes, Work

# Each linear layer from the last, with its outputs' gradient and its inputs. Once given, it may move.
Backward = Iterator[tuple[Dense, Tensor, Tensor]]


@dataclass(eq=False)
class StackedTrainer:
    """Trains the rows of `models`, a (clients, size) tensor, with batched products.

    Clients come in falling order of rows, so that those with a batch left are always the first few.
    """

    chain: Chain  # it uses every parameter of `state`
    state: ModuleState
    loss: Loss
    source: Source

    def cells(self, rows: int) -> int:
        """The size of the largest tensor that a client with so many rows needs."""
        widest = max(max(parameter.shape) for parameter in self.state.parameters)
        return max(self.state.size, rows * widest)

    def outputs(self, models: Tensor, rows: Rows) -> Tensor:
        """Each client's raw outputs under its own model, one client after another."""
        table, present = rows.padded(int(rows.counts.max()))
        raw, _ = self._forward(self._views(models), self._inputs(table), remember=False)
        return raw[torch.from_numpy(present).to(raw.device)]

    def descend(
        self,
        models: Tensor,
        shared: Tensor,
        epochs: Iterable[Rows],
        work: Work,
        corrections: Tensor | None = None,
    ) -> None:
        """Train in place, for one pass over each of `epochs`."""
        deque(self._steps(models, shared, epochs, work, corrections), maxlen=0)

    def step_once(
        self, models: Tensor, shared: Tensor, rows: Rows, work: Work, corrections: Tensor | None
    ) -> Tensor:
        """One step on all of `rows`, which also finds their `outputs` before it."""
        (raw,) = self._steps(models, shared, [rows], work, corrections)
        return raw[torch.from_numpy(rows.padded(raw.shape[1])[1]).to(raw.device)]

    def _steps(
        self, models: Tensor, shared: Tensor, epochs: Iterable[Rows], work: Work, corrections: Tensor | None
    ) -> Iterator[Tensor]:
        """Each step's raw outputs."""
        views, anchors = self._views(models), self.state.anchors(self._views(shared.unsqueeze(0)))
        stacks, optimiser = [view.contiguous() for view in views], None
        if work.gain != 1 or work.clip is not None or corrections is not None:
            added = None if corrections is None else self._views(corrections)
            pulled = anchors if work.pull else self.state.anchors([])
            optimiser = LocalOptimiser(work, stacks, self.state.penalized, pulled, added, stacked=True)
        for rows in epochs:
            layers, active = stacks, len(models)
            for clients, *batch in self._batches(rows, work.batch_size):
                if clients < active:
                    layers, active = [stack[:clients] for stack in stacks], clients
                if clients < len(models):
                    batch = [tensor[:clients] for tensor in batch]
                raw, tape = self._forward(layers, batch[0], remember=True)
                backward = self._backward(layers, tape, self._output_gradient(raw, batch[1], batch[2], work))
                if optimiser:
                    optimiser.first(clients).step(_gradients(backward))
                else:
                    for step, gradient, inputs in backward:
                        _update(step, layers, anchors, gradient, inputs, work)
                yield raw
        for view, stack in zip(views, stacks, strict=True):
            view.copy_(stack)

    def _inputs(self, table: Indexes) -> Tensor:
        return self.source.inputs(table.ravel()).reshape(*table.shape, -1).to(self.state.dtype)

    def _views(self, models: Tensor) -> list[Tensor]:
        """Each weight as (clients, out, in), and each bias as (clients, 1, out)."""
        parameters = self.state.parameters
        pieces = zip(models.split([one.numel() for one in parameters], dim=1), parameters, strict=True)
        return [piece.unflatten(1, (-1, parameter.shape[-1])) for piece, parameter in pieces]

    def _batches(self, rows: Rows, batch_size: int) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
        """For each step, how many clients still train; and the inputs, targets and rows' weights of all."""
        longest = int(rows.counts[0])
        size = min(batch_size or longest, longest)
        steps = -(-longest // size)
        table, present = rows.padded(steps * size)
        table = table.reshape(-1, steps, size).swapaxes(0, 1)
        present = present.reshape(-1, steps, size).swapaxes(0, 1)
        filled = present.sum(axis=2, keepdims=True)
        weights = self.state.to_device(present / np.maximum(filled, 1))
        inputs, targets = self._inputs(table), self.source.targets(table.ravel()).unflatten(0, table.shape)
        active = np.count_nonzero(filled, axis=(1, 2)).tolist()
        return zip(active, inputs.unbind(), targets.unbind(), weights.unbind(), strict=True)

    def _forward(self, layers: list[Tensor], values: Tensor, remember: bool) -> tuple[Tensor, list[Any]]:
        """The outputs, and for each step what its gradient needs."""
        tape: list[Any] = []
        for step in self.chain:
            if isinstance(step, Dense):
                tape.append(values)
                weight, bias = layers[step.weight].mT, step.bias
                values = values.bmm(weight) if bias is None else layers[bias].baddbmm(values, weight)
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

    def _output_gradient(self, raw: Tensor, targets: Tensor, weights: Tensor, work: Work) -> Tensor:
        gradient = self.loss.gradients(raw, targets, weights)
        if work.loss_bound is None:
            return gradient
        room = (work.loss_bound - self.loss.means(raw, targets, weights)).clamp_min(work.loss_margin)
        return gradient / room.view(-1, 1, 1)

    def _backward(self, layers: list[Tensor], tape: list[Any], gradient: Tensor) -> Backward:
        for place in reversed(range(len(self.chain))):
            step, kept = self.chain[place], tape[place]
            if isinstance(step, Dense):
                below = gradient.bmm(layers[step.weight]) if place else gradient
                yield step, gradient, kept
                gradient = below
            elif step is torch.relu:
                gradient = torch.ops.aten.threshold_backward.default(gradient, kept, 0)
            else:
                gradient = torch.autograd.grad(kept[0], kept[1], gradient.flatten(0, 1))[0].view_as(gradient)


def _gradients(backward: Backward) -> list[Tensor]:
    found = {}
    for step, gradient, inputs in backward:
        found[step.weight] = gradient.mT.bmm(inputs)
        if step.bias is not None:
            found[step.bias] = gradient.sum(dim=1, keepdim=True)
    return [found[number] for number in range(len(found))]


def _update(
    step: Dense,
    layers: list[Tensor],
    anchors: list[Tensor | None],
    gradient: Tensor,
    inputs: Tensor,
    work: Work,
) -> None:
    """One layer's SGD step, from the gradient of its outputs, with weight decay and the proximal term."""
    weight, proximal = layers[step.weight], work.lr * work.pull
    anchor = anchors[step.weight]
    kept = 1 - work.lr * work.l2 - proximal * (anchor is not None)
    weight.baddbmm_(gradient.mT, inputs, beta=kept, alpha=-work.lr)
    if proximal and anchor is not None:
        weight.add_(anchor, alpha=proximal)
    if step.bias is not None:
        if proximal and (anchor := anchors[step.bias]) is not None:
            layers[step.bias].lerp_(anchor, proximal)
        layers[step.bias].sub_(gradient.sum(dim=1, keepdim=True), alpha=work.lr)

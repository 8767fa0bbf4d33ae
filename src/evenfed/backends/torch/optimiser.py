"""A client's optimiser, for one model or for a stack of them."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from evenfed.exchange import Work

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_CLIP_EPSILON = 1e-6  # as in `clip_grad_norm_`


class LocalOptimiser:
    """SGD with any momentum, or AdamW, as `torch.optim` has them. It steps `values` in place.

    The loss's gradient is clipped first. It then gains the proximal term, for the tensors that have an
    anchor, and the `corrections`. In a stack, every tensor but an anchor has a client in each row.
    """

    def __init__(
        self,
        work: Work,
        values: list[Tensor],
        penalized: Sequence[bool],
        anchors: Sequence[Tensor | None],
        corrections: list[Tensor] | None = None,
        stacked: bool = False,
    ) -> None:
        self.work, self.values, self.stacked = work, values, stacked
        self.anchors, self.corrections = anchors, corrections or []
        self.decays = [work.l2 * is_weight for is_weight in penalized]
        self.means = [torch.zeros_like(one) for one in values] if work.gain != 1 else []
        self.squares = [torch.zeros_like(one) for one in values] if work.optimizer == "adamw" else []
        self.counts = np.zeros(len(values[0]) if stacked else 1)  # of each client's steps

    def first(self, clients: int) -> Self:
        """The same optimiser, for the first clients of the stack."""
        some = copy(self)
        some.values, some.corrections, some.means, some.squares = (
            [tensor[:clients] for tensor in tensors]
            for tensors in (self.values, self.corrections, self.means, self.squares)
        )
        some.counts = self.counts[:clients]
        return some

    def step(self, gradients: Sequence[Tensor], scale: float = 1.0) -> None:
        """Along `scale` times the gradients, which are left as they are."""
        work = self.work
        if work.clip is not None:
            gradients, scale = self._clipped(gradients, scale, work.clip), 1.0
        if self.means:
            directions = self._with_terms(torch._foreach_mul(list(gradients), scale))
            return self._adamw(directions) if self.squares else self._momentum(directions)
        if work.l2 or work.pull:
            self._shrink()
        torch._foreach_add_(self.values, list(gradients), alpha=-work.lr * scale)
        if self.corrections:
            torch._foreach_add_(self.values, self.corrections, alpha=-work.lr)
        return None

    def _clipped(self, gradients: Sequence[Tensor], scale: float, clip: float) -> list[Tensor]:
        clients = len(gradients[0]) if self.stacked else 1
        norms = torch.stack([one.reshape(clients, -1).norm(dim=1) for one in gradients]).norm(dim=0)
        factors = scale * (clip / (scale * norms + _CLIP_EPSILON)).clamp_max(1)
        return [one * factors.view((-1, 1, 1) if self.stacked else ()) for one in gradients]

    def _shrink(self) -> None:
        """Plain SGD's share of the penalty and the proximal term."""
        lr, proximal = self.work.lr, self.work.lr * self.work.pull
        for value, anchor, decay in zip(self.values, self.anchors, self.decays, strict=True):
            value.mul_(1 - proximal * (anchor is not None) - lr * decay)
            if anchor is not None:
                value.add_(anchor, alpha=proximal)

    def _with_terms(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        for gradient, value, anchor, decay in zip(
            gradients, self.values, self.anchors, self.decays, strict=True
        ):
            if anchor is not None:
                gradient.add_(value - anchor, alpha=self.work.pull)
            if decay and not self.squares:
                gradient.add_(value, alpha=decay)
        return list(gradients)

    def _momentum(self, gradients: list[Tensor]) -> None:
        torch._foreach_mul_(self.means, self.work.momentum or 0.0)
        torch._foreach_add_(self.means, gradients)
        torch._foreach_add_(self.values, self.means, alpha=-self.work.lr)

    def _adamw(self, gradients: list[Tensor]) -> None:
        lr, beta = self.work.lr, _BETA1 if self.work.momentum is None else self.work.momentum
        self.counts += 1
        if self.work.l2:
            torch._foreach_mul_(self.values, [1 - lr * decay for decay in self.decays])
        torch._foreach_lerp_(self.means, gradients, 1 - beta)
        torch._foreach_mul_(self.squares, _BETA2)
        torch._foreach_addcmul_(self.squares, gradients, gradients, 1 - _BETA2)
        roots = torch._foreach_sqrt(self.squares)
        torch._foreach_div_(roots, self._by_client(np.sqrt(1 - _BETA2**self.counts)))
        torch._foreach_add_(roots, _EPSILON)
        torch._foreach_mul_(roots, self._by_client(1 - beta**self.counts))
        torch._foreach_addcdiv_(self.values, self.means, roots, -lr)

    def _by_client(self, numbers: np.ndarray) -> Any:
        """As a factor for each tensor."""
        if not self.stacked:
            return float(numbers[0])
        return [self.values[0].new_tensor(numbers).view(-1, 1, 1)] * len(self.values)

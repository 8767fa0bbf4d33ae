"""Losses in torch, and the scores that they read: a column for each of the task's outputs."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenfed.backends.torch.state import to_numpy
from evenfed.errors import InputError
from evenfed.exchange import Indexes, Vector
from evenfed.tasks import losses as of_tasks
from evenfed.tasks.losses import UNKNOWN_CLASS_LOSS
from evenfed.tasks.task import Task

_LEAST_PROBABILITY = 1e-30


class Loss(ABC):
    """`raw` is what the module gives, as (rows, width). The attributes are set once it has run."""

    normalised = False  # the module ends in a sigmoid or a softmax
    row_shape: tuple[int, ...] = ()  # of one row's output, as the module gives it

    @abstractmethod
    def each(self, raw: Tensor, target: Tensor) -> Tensor:
        """Each row's loss."""

    def scores(self, raw: Tensor) -> Tensor:
        return raw

    def raw_of(self, scores: Tensor) -> Tensor:
        """Outputs that would give these scores."""
        return scores

    def as_targets(self, target: np.ndarray, float_type: torch.dtype, device: torch.device) -> Tensor:
        return torch.from_numpy(target).to(float_type if target.dtype.kind == "f" else torch.int64).to(device)

    def mean(self, raw: Tensor, target: Tensor) -> Tensor:
        return self.each(raw, target).mean()

    def of_scores(self, scores: Tensor, target: Tensor) -> Tensor:
        """Each row's loss from its scores."""
        return self.each(scores, target)

    def by_client(self, raw: Tensor, target: Tensor, counts: Indexes) -> Vector:
        """The loss of each client, whose rows follow one another."""
        losses = to_numpy(self.each(raw, target)).astype(np.float64)
        return np.add.reduceat(losses, np.cumsum(counts) - counts) / counts

    def means(self, raw: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        """The loss of each of several padded batches. `weights` is 1 / its rows, or 0 for padding."""
        return (self.each(raw.flatten(0, 1), target.flatten(0, 1)).view_as(weights) * weights).sum(dim=1)

    def gradients(self, raw: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        """Of `means`, with respect to `raw`."""
        with torch.enable_grad():
            raw = raw.detach().requires_grad_()
            return torch.autograd.grad(self.means(raw, target, weights).sum(), raw)[0]


class ClassLoss(Loss):
    """Its scores are logits, whether the module gives those or probabilities, for one class or for all."""

    def scores(self, raw: Tensor) -> Tensor:
        if raw.shape[1] == 1:
            raw = torch.cat([1 - raw if self.normalised else torch.zeros_like(raw), raw], dim=1)
        return raw.clamp_min(_LEAST_PROBABILITY).log() if self.normalised else raw

    def raw_of(self, scores: Tensor) -> Tensor:
        if math.prod(self.row_shape) > 1:
            return scores.exp() if self.normalised else scores
        return scores[:, 1:].exp() if self.normalised else scores[:, 1:] - scores[:, :1]


class CrossEntropy(ClassLoss):
    def mean(self, raw: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(self.scores(raw), target)

    def each(self, raw: Tensor, target: Tensor) -> Tensor:
        return functional.cross_entropy(self.scores(raw), target, reduction="none")

    def of_scores(self, scores: Tensor, target: Tensor) -> Tensor:
        losses = functional.cross_entropy(scores, target.clamp_min(0), reduction="none")
        return losses.masked_fill(target < 0, UNKNOWN_CLASS_LOSS)

    def gradients(self, raw: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        if self.normalised or raw.shape[2] == 1:
            return super().gradients(raw, target, weights)
        weights = weights.unsqueeze(2)
        return raw.softmax(dim=2).mul_(weights).scatter_add_(2, target.unsqueeze(2), -weights)


class SquaredError(Loss):
    def each(self, raw: Tensor, target: Tensor) -> Tensor:
        return (raw[:, 0] - target).square() / 2

    def gradients(self, raw: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        return ((raw[:, :, 0] - target) * weights).unsqueeze(2)


class Hinge(Loss):
    def scores(self, raw: Tensor) -> Tensor:
        return torch.cat([-raw, raw], dim=1) if raw.shape[1] == 1 else raw

    def raw_of(self, scores: Tensor) -> Tensor:
        return scores.diff(dim=1) / 2 if scores.shape[1] == 2 else scores

    def each(self, raw: Tensor, target: Tensor) -> Tensor:
        width = raw.shape[1]
        own = target.unsqueeze(1) == torch.arange(width, device=raw.device) + (width == 1)
        return torch.relu(1 - torch.where(own, raw, -raw)).sum(dim=1)

    def of_scores(self, scores: Tensor, target: Tensor) -> Tensor:
        return self.each(scores[:, 1:] if scores.shape[1] == 2 else scores, target)


class NumpyLoss(Loss):
    """A task's loss that has no torch version here."""

    def __init__(self, loss: of_tasks.Loss) -> None:
        self.loss = loss

    def each(self, raw: Tensor, target: Tensor) -> Tensor:
        given = to_numpy(raw).astype(np.float64), to_numpy(target)
        value, gradient = (raw.new_tensor(part(*given)) for part in (self.loss.value, self.loss.gradient))
        return value + ((raw - raw.detach()) * gradient).sum(dim=1)  # adds 0, and gives autograd the gradient


class CustomLoss(Loss):
    """The user's function. It gets class indexes, or with a single output floats in the shape it needs."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.function = function
        self._squeezes: bool | None = None  # it flattens a column of outputs, and so needs flat targets

    def mean(self, raw: Tensor, target: Tensor) -> Tensor:
        if raw.shape[1] == 1:
            if self._squeezes is None:
                self._squeezes = not self.pairs(raw, self.row_shape) and self.pairs(raw, ())
            if self._squeezes and len(raw) == 1:  # squeeze() would leave one row without an axis
                raw, target = raw.expand(2, 1), target.expand(2)
            raw = raw.view(-1, *self.row_shape)
            target = target.to(raw.dtype).view(-1, *(() if self._squeezes else self.row_shape))
        return self.function(raw, target).mean()

    def pairs(self, like: Tensor, shape: tuple[int, ...]) -> bool:
        """Whether targets of this shape meet their own rows. Broadcast over all rows, their order is lost."""
        made = torch.tensor([[0.1, 0.4, 0.8], [0, 0, 1]], dtype=like.dtype, device=like.device)
        made = made.repeat_interleave(math.prod(shape), dim=1)
        outputs, target = made[0].view(-1, *self.row_shape), made[1].view(-1, *shape)
        try:
            with warnings.catch_warnings(action="ignore"):
                losses = [self.function(outputs.clone(), order).mean() for order in (target.flip(0), target)]
            return not torch.allclose(losses[0], losses[1])
        except Exception:  # the user's code
            return False

    def each(self, raw: Tensor, target: Tensor) -> Tensor:
        raw, target = raw.unsqueeze(1), target.unsqueeze(1)
        try:
            losses = torch.vmap(self.mean)(raw, target)
        except (RuntimeError, ValueError):  # it branches on values, or leaves torch
            losses = torch.stack([self.mean(*row) for row in zip(raw, target, strict=True)])
        # The mean of one ignored row is 0 / 0.
        return losses.masked_fill(losses.isnan() & raw.isfinite().flatten(1).all(dim=1), 0)

    def by_client(self, raw: Tensor, target: Tensor, counts: Indexes) -> Vector:
        clients = zip(raw.split(counts.tolist()), target.split(counts.tolist()), strict=True)
        return np.array([float(self.mean(*rows)) for rows in clients])

    def means(self, raw: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        counts = (weights > 0).sum(dim=1).tolist()
        batches = zip(raw.unbind(), target, counts, strict=True)
        return torch.stack([self.mean(outputs[:rows], labels[:rows]) for outputs, labels, rows in batches])


class CustomClassLoss(CustomLoss, ClassLoss):
    """In place of cross-entropy, whose scores it keeps."""

    def of_scores(self, scores: Tensor, target: Tensor) -> Tensor:
        losses = self.each(self.raw_of(scores), target.clamp_min(0))
        return losses.masked_fill(target < 0, UNKNOWN_CLASS_LOSS)


_IN_TORCH: dict[type, Callable[[], Loss]] = {
    of_tasks.CrossEntropy: CrossEntropy,
    of_tasks.Hinge: Hinge,
    of_tasks.SquaredError: SquaredError,
}


def choose_loss(task: Task, model: str, function: Any = None) -> Loss:
    """The user's `function` where it is given and is not plain cross-entropy, or else the model's own."""
    own, replaces_cross_entropy = task.loss(model), isinstance(task.loss(), of_tasks.CrossEntropy)
    if function is None or (replaces_cross_entropy and _is_plain_cross_entropy(function)):
        return _IN_TORCH[type(own)]() if type(own) in _IN_TORCH else NumpyLoss(own)
    is_poisson = type(function) is nn.PoissonNLLLoss or function is functional.poisson_nll_loss
    function = partial(_above_perfect_fit, checked_loss(function)) if is_poisson else checked_loss(function)
    return (CustomClassLoss if replaces_cross_entropy else CustomLoss)(function)


def _above_perfect_fit(poisson: Any, outputs: Tensor, target: Tensor) -> Tensor:
    """Half the deviance. It has the same gradient, and is never negative, so that q can weigh it."""
    perfect = target.clamp_min(_LEAST_PROBABILITY).log() if getattr(poisson, "log_input", True) else target
    return (poisson(outputs, target) - poisson(perfect, target)).clamp_min(0)


def checked_loss(function: Any) -> Callable[[Tensor, Tensor], Tensor]:
    if isinstance(function, type) or not callable(function):
        raise InputError(
            "loss= takes a function of (outputs, targets), or a loss module such as "
            f"torch.nn.CrossEntropyLoss(), not {function!r}."
        )
    if getattr(function, "reduction", None) == "sum":
        raise InputError(
            'loss= must be a mean over rows, or large clients would seem badly served. Use reduction="mean".'
        )
    return function


def is_scale_free(function: Any) -> bool:
    return type(function) in (nn.MSELoss, nn.L1Loss) or function in (functional.mse_loss, functional.l1_loss)


def _is_plain_cross_entropy(function: Any) -> bool:
    if type(function) is nn.CrossEntropyLoss:
        settings = (function.reduction, function.ignore_index, function.label_smoothing)
        return function.weight is None and settings == ("mean", -100, 0.0)
    return function is functional.cross_entropy

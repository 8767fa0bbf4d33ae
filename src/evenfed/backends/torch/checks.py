"""Checks before the first round that a module and its loss fit the data."""

import math
from typing import Any

import numpy as np
import torch

from evenfed.backends.torch.batches import shape_of
from evenfed.backends.torch.losses import CustomLoss
from evenfed.backends.torch.model import SAMPLE_ROWS, TorchModel
from evenfed.backends.torch.rows import Source
from evenfed.backends.torch.structured import StructuredLoss
from evenfed.backends.torch.traits import first_line
from evenfed.errors import InputError
from evenfed.exchange import Indexes
from evenfed.registry import TASKS


def check_fit(model: TorchModel, source: Source, index: Indexes, has_unknown_class: bool) -> None:
    """Refuse outputs of the wrong shape, and try one training step on some of the rows `index`."""
    _check_outputs(model, has_unknown_class)
    if not len(index):
        return
    batch = _some(index)
    inputs, targets = source.inputs(batch), source.targets(batch)
    _check_pairing(model, tuple(targets.shape[1:]))
    try:
        model.run(source.inputs, batch)
    except Exception as error:  # the user's code; the step below reports any other fault
        if "require grad" in str(error):
            raise InputError(
                f"The module fails under torch.no_grad(), where rows are scored: {first_line(error)}. "
                "Put the part of forward that takes gradients under torch.enable_grad()."
            ) from error
    model.state.set_training(True)
    try:
        with torch.enable_grad(), model.backward_setting():
            loss = model.loss.mean(model.forward(inputs), targets)
            torch.autograd.grad(loss, model.state.parameters, allow_unused=True)
    except Exception as error:  # the user's code
        raise InputError(
            f"A training step fails on inputs of shape {shape_of(inputs)}, outputs of shape "
            f"{(len(batch), *model.traits.shape[1:])} and {targets.dtype} targets"
            f"{f' of shape {tuple(targets.shape)}' * (targets.ndim > 1)}: {first_line(error)}. "
            "Check the module's forward, and that loss= maps (outputs, targets) to one number."
        ) from error


def check_missing_inputs(model: TorchModel, source: Source, values: Any, spans: Indexes) -> None:
    """NaN in most clients' training rows would look like divergence, unless the module deals with it."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f" or not values.size:
        return
    lacking = np.flatnonzero(np.isnan(values.reshape(len(values), -1).max(axis=1)))
    first, stop = np.searchsorted(lacking, spans.T)
    if 2 * np.count_nonzero(stop > first) > np.count_nonzero(np.diff(spans)) and (
        not model.run(source.inputs, lacking[:SAMPLE_ROWS]).isfinite().all()
    ):
        raise InputError(
            "X has NaN, and with it the module's outputs are not finite. Arrays reach your module as they "
            "are, so fill in the missing values first, or in forward."
        )


def check_scores(backend: Any, index: Indexes) -> None:
    """Try a `TorchBackend`'s own loss and metric on some of the rows `index`, before any training is lost."""
    if not len(index):
        return
    model, source, batch = backend.model, backend.scoring, _some(index)
    scores = model.scores(model.initial(), source.inputs, batch, None, None, source.reduce)
    losses = backend.predictions(scores, batch).losses
    if not model.task.needs_own_loss:
        return
    _check_missing_targets(model, source, backend.data.target)
    if not losses.any() and model.loss.mean(model.run(source.inputs, batch), source.targets(batch)) > 0:
        raise InputError(
            "loss= is 0 or NaN for a single row, and clients are scored row by row. Pass a loss that is a "
            "mean over rows, and does not compare them with one another."
        )


def _some(index: Indexes) -> Indexes:
    """Another number of rows than the sample had."""
    return index[np.arange(SAMPLE_ROWS + 1) % len(index)]


def _check_pairing(model: TorchModel, given: tuple[int, ...]) -> None:
    """Over an axis of length 1 that only outputs or only targets have, a loss broadcasts in silence."""
    loss, made = model.loss, model.traits.shape[1:]
    if not isinstance(loss, StructuredLoss) or given == made or math.prod(given) != math.prod(made):
        return
    like = torch.zeros((), dtype=model.state.dtype, device=model.device)
    if not loss.pairs(like, given) and loss.pairs(like, made):
        outputs, targets = (", ".join(["rows", *map(str, shape)]) for shape in (made, given))
        raise InputError(
            f"The outputs have shape ({outputs}) and y has shape ({targets}), so loss= does not set each "
            "output against its own row's target. Give y the shape of the outputs."
        )


def _check_missing_targets(model: TorchModel, source: Source, target: np.ndarray) -> None:
    if not len(batch := np.flatnonzero(np.isnan(target).reshape(len(target), -1).any(axis=1))[:SAMPLE_ROWS]):
        return
    raw = model.run(source.inputs, batch).requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(model.loss.mean(raw.clone(), source.targets(batch)), raw)
    if raw.isfinite().all() and not gradient.isfinite().all():
        raise InputError(
            "y has NaN, and with it loss= has no finite gradient. Leave such rows out, or have the loss "
            "drop those cells before any arithmetic, as in outputs[known] - targets[known]."
        )


def _check_outputs(model: TorchModel, has_unknown_class: bool) -> None:
    shape, wanted = model.traits.shape, model.task.outputs
    if model.task.needs_own_loss:
        if shape[:1] == (SAMPLE_ROWS,):
            return
        raise InputError(
            f"For {SAMPLE_ROWS} rows the module gives outputs of shape {shape}, but their first axis must be "
            "the rows. Return one output for each row, and reshape it or reduce it in loss=."
        )
    width = math.prod(shape[1:])
    # Spare outputs are a mistake, unless the labels show that some classes merely have no training rows.
    spare = model.columns is not None and (has_unknown_class or max(model.columns) >= wanted)
    one_axis = shape[:1] == (SAMPLE_ROWS,) and width == max(shape[1:], default=1)
    if one_axis and (width == wanted or (width, wanted) == (1, 2) or spare):
        return
    others = " or ".join(
        f"--task {name}"
        for name, task in TASKS.items()
        if name != model.task.name and not (task.needs_own_loss or task.loss().stratified)
    )
    own = ' Under task="structured" your own loss takes any shape.' * isinstance(model.loss, CustomLoss)
    raise InputError(
        f"The module does not fit the data. For {SAMPLE_ROWS} rows it gives outputs of shape {shape}, "
        f"but {model.task} needs {(SAMPLE_ROWS, wanted)}. Change its last layer, "
        f"or pass {others} if the target was misread.{own}"
    )

"""Checks before the first round that a module and its loss fit the data."""

import math

import numpy as np
import torch

from evenfed.backends.torch.model import SAMPLE_ROWS, TorchModel
from evenfed.backends.torch.rows import Source
from evenfed.backends.torch.traits import first_line
from evenfed.errors import InputError
from evenfed.exchange import Indexes
from evenfed.registry import TASKS


def check_fit(model: TorchModel, source: Source, index: Indexes, has_unknown_class: bool) -> None:
    """Refuse outputs of the wrong shape, and try one training step on some of the rows `index`."""
    _check_outputs(model, has_unknown_class)
    if not len(index):
        return
    batch = index[np.arange(SAMPLE_ROWS + 1) % len(index)]  # another size than the sample's
    inputs, targets = source.inputs(batch), source.targets(batch)
    model.state.set_training(True)
    try:
        with torch.enable_grad():
            loss = model.loss.mean(model.forward(inputs), targets)
            torch.autograd.grad(loss, model.state.parameters, allow_unused=True)
    except Exception as error:  # the user's code
        raise InputError(
            f"A training step fails on inputs of shape {tuple(inputs.shape)}, outputs of shape "
            f"{(len(batch), *model.traits.shape[1:])} and {targets.dtype} targets: {first_line(error)}. "
            "Check the module's forward, and that loss= maps (outputs, targets) to one number."
        ) from error


def _check_outputs(model: TorchModel, has_unknown_class: bool) -> None:
    shape, wanted = model.traits.shape, model.task.outputs
    width = math.prod(shape[1:])
    # Spare outputs are a mistake, unless the labels show that some classes merely have no training rows.
    spare = model.columns is not None and (has_unknown_class or max(model.columns) >= wanted)
    one_axis = shape[:1] == (SAMPLE_ROWS,) and width == max(shape[1:], default=1)
    if one_axis and (width == wanted or (width, wanted) == (1, 2) or spare):
        return
    others = " or ".join(f"--task {name}" for name in TASKS if name != model.task.name)
    raise InputError(
        f"The module does not fit the data. For {SAMPLE_ROWS} rows it gives outputs of shape {shape}, "
        f"but {model.task} needs {(SAMPLE_ROWS, wanted)}. Change its last layer, "
        f"or pass {others} if the target was misread."
    )

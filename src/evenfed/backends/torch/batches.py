"""What a module is called with: one tensor, or several by keyword."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenfed.errors import InputError

Batch = Tensor | dict[str, Tensor]


def as_batch(values: np.ndarray) -> Batch:
    if values.dtype.names:  # a field is a strided view, which torch cannot take
        return {key: _as_tensor(values[key].copy()) for key in values.dtype.names}
    return _as_tensor(values)


def each(batch: Batch, change: Callable[[Tensor], Tensor]) -> Batch:
    return change(batch) if isinstance(batch, Tensor) else {key: change(one) for key, one in batch.items()}


def cast(batch: Batch, float_type: torch.dtype, whole_type: torch.dtype | None) -> Batch:
    """Without `whole_type`, whole numbers stay as they are. Beside other inputs, so does a mask of bools."""

    def typed(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            return tensor.to(float_type)
        is_mask = tensor.dtype == torch.bool and tensor is not batch and whole_type != float_type
        return tensor if whole_type is None or is_mask else tensor.to(whole_type)

    return each(batch, typed)


def call(module: nn.Module, batch: Batch) -> Any:
    return module(batch) if isinstance(batch, Tensor) else module(**batch)


def tensors_in(batch: Batch) -> list[Tensor]:
    return [batch] if isinstance(batch, Tensor) else list(batch.values())


def rows_in(batch: Batch) -> int:
    return len(tensors_in(batch)[0])


def shape_of(batch: Batch) -> Any:
    """For a message."""
    return tuple(batch.shape) if isinstance(batch, Tensor) else {key: shape_of(batch[key]) for key in batch}


def _as_tensor(values: np.ndarray) -> Tensor:
    try:
        return torch.from_numpy(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"PyTorch cannot take rows of type {values.dtype}. Pass numbers.") from error

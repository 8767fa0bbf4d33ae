"""Convolutions in the channels-last layout, in which they and pooling are much faster on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from evenfed.backends.torch.batches import Batch, call, each
from evenfed.backends.torch.traits import main_output

Setting = Callable[[], AbstractContextManager[Any]]


class _ViewsAsReshapes(TorchFunctionMode):
    """The usual `x.view(len(x), -1)` refuses that layout; `reshape` gives the same values."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is Tensor.view and not keywords and not isinstance(arguments[1], torch.dtype):
            function = Tensor.reshape
        return function(*arguments, **(keywords or {}))


def prefer_channels_last(module: nn.Module, sample: Batch) -> Setting:
    """Change the kernels' layout if the outputs stay the same. The module must then run under the result."""
    kernels = [layer.weight for layer in module.modules() if type(layer) is nn.Conv2d]
    if not kernels or kernels[0].device.type != "cpu":
        return nullcontext

    def output(setting: Setting) -> Tensor:
        with torch.random.fork_rng(devices=[]), setting():
            return main_output(call(module, each(sample, Tensor.clone)))

    expected, usual = output(nullcontext), [kernel.data for kernel in kernels]
    for kernel in kernels:
        kernel.data = torch.empty_like(kernel, memory_format=torch.channels_last).copy_(kernel)
    settings: list[Setting] = [nullcontext, _ViewsAsReshapes]
    for setting in settings:
        with suppress(RuntimeError):
            if torch.allclose(output(setting), expected, rtol=1e-3, atol=1e-4):
                return setting
    for kernel, values in zip(kernels, usual, strict=True):
        kernel.data = values
    return nullcontext

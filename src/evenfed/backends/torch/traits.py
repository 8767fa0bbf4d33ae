"""What one forward pass shows about a module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from evenfed.errors import InputError

_CELLS_AT_ONCE = 2**19  # in the widest layer of one pass; more would only leave the cache
_NORMALISERS = ("SigmoidBackward", "SoftmaxBackward")
_RESHAPES = (
    "SqueezeBackward",
    "ViewBackward",
    "SelectBackward",
    "ReshapeAliasBackward",
    "UnsafeViewBackward",
)


@dataclass(frozen=True)
class Traits:
    input_type: torch.dtype
    shape: tuple[int, ...]  # of the output for the sample
    normalised: bool  # it ends in a sigmoid or a softmax
    widest: int  # the most values that any layer holds for one row
    last_layers: tuple[nn.Module, ...]  # the last layer with a trainable matrix, and those that follow it
    head: nn.Linear | None  # that layer, if the output is just its result, and nothing else uses it

    @property
    def rows_at_once(self) -> int:
        return min(max(_CELLS_AT_ONCE // self.widest, 32), 8192)


def main_output(result: Any) -> Tensor:
    """The scores in what a module returns: a tensor, its `logits`, or the first of several things."""
    if isinstance(result, Tensor):
        return result
    if isinstance(result, Mapping) and result:
        return main_output(result["logits"] if "logits" in result else next(iter(result.values())))
    if hasattr(result, "logits"):
        return main_output(result.logits)
    if isinstance(result, tuple | list) and result:
        return main_output(result[0])
    raise InputError(f"The module must return a tensor of scores, but it returns {type(result).__name__}.")


def examine(module: nn.Module, sample: Tensor, float_type: torch.dtype) -> Traits:
    """Run the module, which is in eval mode. Whole numbers reach it as they are, if it can take them so."""
    types = [float_type] if sample.is_floating_point() else [sample.dtype, torch.int64, float_type]
    for input_type in dict.fromkeys(types):
        try:
            return _watch(module, sample.to(input_type, copy=True))
        except InputError:
            raise
        except Exception as error:  # the user's code
            if input_type == types[0] or not any(isinstance(part, nn.Embedding) for part in module.modules()):
                cause = error
    raise InputError(
        f"The module does not fit the data. A batch of {len(sample)} rows has shape {tuple(sample.shape)}"
        f"{_first_layer(module)}: {first_line(cause)}. Change the module's input layer, or reshape the rows."
    ) from cause


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def _first_layer(module: nn.Module) -> str:
    for layer in module.modules():
        if not list(layer.children()) and (own := list(layer.parameters())):
            return f", and the module's first layer is {layer}, with weights of shape {tuple(own[0].shape)}"
    return ""


def _watch(module: nn.Module, sample: Tensor) -> Traits:
    calls: list[tuple[nn.Module, Any, Any]] = []
    hooks = [
        layer.register_forward_hook(lambda *call: calls.append(call))
        for layer in module.modules()
        if not isinstance(layer, torch.jit.ScriptModule)
    ]
    try:
        with torch.enable_grad():
            output = main_output(module(sample))
    finally:
        for hook in hooks:
            hook.remove()
    results = [result[0] if isinstance(result, tuple) and result else result for *_, result in calls]
    cells = max(value.numel() for value in (sample, output, *results) if isinstance(value, Tensor))
    owners = [call for call in calls if _trained(call[0])]
    last = max((n for n, call in enumerate(owners) if any(p.ndim > 1 for p in _trained(call[0]))), default=0)
    layers = tuple(dict.fromkeys(layer for layer, *_ in owners[last:]))
    head = layers[0] if len(layers) == 1 and _is_head(module, owners, output) else None
    return Traits(
        sample.dtype,
        tuple(output.shape),
        _last_step(output).startswith(_NORMALISERS),
        max(cells // len(sample), 1),
        layers,
        head if isinstance(head, nn.Linear) else None,
    )


def _trained(layer: nn.Module) -> list[nn.Parameter]:
    return [tensor for tensor in layer.parameters(recurse=False) if tensor.requires_grad]


def _is_head(module: nn.Module, owners: list[tuple[nn.Module, Any, Any]], output: Tensor) -> bool:
    layer, arguments, _ = owners[-1]
    if type(layer) is not nn.Linear or len(arguments) != 1 or arguments[0].ndim != 2:
        return False
    uses = [tensor for _, tensor in module.named_parameters(remove_duplicate=False) if tensor is layer.weight]
    alone = len(uses) == 1 and sum(call[0] is layer for call in owners) == 1
    last_step = _last_step(output)
    return (
        alone
        and all(tensor.requires_grad for tensor in layer.parameters())
        and last_step.startswith(("AddmmBackward", "MmBackward"))
        and torch.equal(layer.forward(arguments[0]).flatten(), output.flatten())
    )


def _last_step(output: Tensor) -> str:
    """The name of the operation that made `output`, changes of shape aside."""
    step = output.grad_fn
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    return "" if step is None else step.name()

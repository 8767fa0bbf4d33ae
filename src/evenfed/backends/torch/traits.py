"""What one forward pass shows about a module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from evenfed.errors import InputError

_CELLS_AT_ONCE = 2**19  # in the widest layer of one pass; more would only leave the cache
_RESHAPES = ("Squeeze", "View", "Select", "ReshapeAlias", "UnsafeView")


@dataclass(frozen=True)
class Traits:
    input_type: torch.dtype
    shape: tuple[int, ...]  # of the output for the sample
    normalised: bool  # it ends in a sigmoid or a softmax
    rows_at_once: int  # in one pass without gradients
    last_layers: tuple[nn.Module, ...]  # the last layer with a trainable matrix, and those that follow it
    head: nn.Linear | None  # that layer, if the output is just its result, and nothing else uses it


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
            return _trace(module, sample.to(input_type, copy=True))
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


def _trace(module: nn.Module, sample: Tensor) -> Traits:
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
    rows_at_once = min(max(_CELLS_AT_ONCE // max(cells // len(sample), 1), 32), 8192)
    owners = [call for call in calls if _trained(call[0])]
    last = max((n for n, call in enumerate(owners) if any(p.ndim > 1 for p in _trained(call[0]))), default=0)
    layers = tuple(dict.fromkeys(layer for layer, *_ in owners[last:]))
    head = _head(module, owners, output) if len(layers) == 1 else None
    normalised = _last_operation(output) in ("Sigmoid", "Softmax")
    return Traits(sample.dtype, tuple(output.shape), normalised, rows_at_once, layers, head)


def _trained(layer: nn.Module) -> list[nn.Parameter]:
    return [tensor for tensor in layer.parameters(recurse=False) if tensor.requires_grad]


def _head(module: nn.Module, owners: list[tuple[nn.Module, Any, Any]], output: Tensor) -> nn.Linear | None:
    layer, arguments, _ = owners[-1]
    if type(layer) is not nn.Linear or len(arguments) != 1 or arguments[0].ndim != 2:
        return None
    uses = [tensor for _, tensor in module.named_parameters(remove_duplicate=False) if tensor is layer.weight]
    alone = len(uses) == 1 and sum(call[0] is layer for call in owners) == 1
    trained = all(tensor.requires_grad for tensor in layer.parameters())
    if not (alone and trained and _last_operation(output) in ("Addmm", "Mm")):
        return None
    return layer if torch.equal(layer.forward(arguments[0]).flatten(), output.flatten()) else None


def _last_operation(output: Tensor) -> str | None:
    """Autograd's name for the operation that made `output`, changes of shape aside."""
    step = output.grad_fn
    while step is not None:
        if (name := step.name().partition("Backward")[0]) not in _RESHAPES:
            return name
        step = step.next_functions[0][0]
    return None

"""What one forward pass shows about a module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from evenfed.backends.torch.batches import Batch, call, cast, each, rows_in, shape_of, tensors_in
from evenfed.errors import InputError

_CELLS_AT_ONCE = 2**19  # in the widest layer of one pass; more would only leave the cache
_MOST_CELLS = 2**24  # which the fewest rows of a pass may not exceed
_RESHAPES = ("Squeeze", "View", "Select", "ReshapeAlias", "UnsafeView")


@dataclass(frozen=True)
class Traits:
    whole_type: torch.dtype | None  # that whole numbers must be cast to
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


def examine(module: nn.Module, sample: Batch, float_type: torch.dtype) -> Traits:
    """Run the module, which is in eval mode. Whole numbers reach it as they are, if it can take them so."""
    has_whole = not all(tensor.is_floating_point() for tensor in tensors_in(sample))
    has_table = any(isinstance(part, nn.Embedding) for part in module.modules())
    for whole_type in (None, torch.int64, float_type) if has_whole else (None,):
        try:
            return _trace(module, each(cast(sample, float_type, whole_type), Tensor.clone), whole_type)
        except InputError:
            raise
        except Exception as error:  # the user's code
            if whole_type is None or not has_table:
                cause = error
    raise misfit(module, sample, cause) from cause


def misfit(module: nn.Module, batch: Batch, cause: Exception) -> InputError:
    remedy = "Change the module's input layer, or reshape the rows."
    if not isinstance(batch, Tensor):
        remedy = "The module is called as module(**inputs), so check the names and shapes that forward takes."
    elif isinstance(cause, TypeError) and "required" in str(cause):
        remedy = "For several inputs, pass X as a dict of arrays, named as forward's arguments."
    return InputError(
        f"The module does not fit the data. A batch of {rows_in(batch)} rows has shape {shape_of(batch)}"
        f"{_first_layer(module)}: {first_line(cause)}. {remedy}"
    )


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def _first_layer(module: nn.Module) -> str:
    for layer in module.modules():
        if not list(layer.children()) and (own := list(layer.parameters())):
            return f", and the module's first layer is {layer}, with weights of shape {tuple(own[0].shape)}"
    return ""


def _trace(module: nn.Module, sample: Batch, whole_type: torch.dtype | None) -> Traits:
    calls: list[tuple[nn.Module, Any, Any]] = []
    hooks = [
        layer.register_forward_hook(lambda *made: calls.append(made))
        for layer in module.modules()
        if not isinstance(layer, torch.jit.ScriptModule)
    ]
    try:
        with torch.enable_grad():
            output = main_output(call(module, sample))
    finally:
        for hook in hooks:
            hook.remove()
    results = [result[0] if isinstance(result, tuple) and result else result for *_, result in calls]
    sizes = (value.numel() for value in (*tensors_in(sample), output, *results) if isinstance(value, Tensor))
    cells = max(max(sizes) // rows_in(sample), 1)
    rows_at_once = min(max(_CELLS_AT_ONCE // cells, 32), 8192, max(_MOST_CELLS // cells, 1))
    owners = [made for made in calls if _trained(made[0])]
    last = max((n for n, made in enumerate(owners) if any(p.ndim > 1 for p in _trained(made[0]))), default=0)
    layers = tuple(dict.fromkeys(layer for layer, *_ in owners[last:]))
    head = _head(module, owners, output) if len(layers) == 1 else None
    normalised = _last_operation(output) in ("Sigmoid", "Softmax")
    return Traits(whole_type, tuple(output.shape), normalised, rows_at_once, layers, head)


def _trained(layer: nn.Module) -> list[nn.Parameter]:
    return [tensor for tensor in layer.parameters(recurse=False) if tensor.requires_grad]


def _head(module: nn.Module, owners: list[tuple[nn.Module, Any, Any]], output: Tensor) -> nn.Linear | None:
    layer, arguments, _ = owners[-1]
    if type(layer) is not nn.Linear or len(arguments) != 1 or arguments[0].ndim != 2:
        return None
    uses = [tensor for _, tensor in module.named_parameters(remove_duplicate=False) if tensor is layer.weight]
    alone = len(uses) == 1 and sum(made[0] is layer for made in owners) == 1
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

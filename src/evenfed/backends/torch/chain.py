"""Finds out whether a module is only a chain of linear layers and activations, however it is written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from evenfed.backends.torch.batches import Batch
from evenfed.backends.torch.state import copy_with_module
from evenfed.options.hooks import hooks_of

Activation = Callable[[Tensor], Tensor]

_RELUS = {nn.ReLU, torch.relu, functional.relu, "relu"}
_ACTIVATIONS = {
    *(nn.Tanh, nn.Sigmoid, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.SELU, nn.Softplus, nn.Mish, nn.ReLU6),
    *(torch.tanh, torch.sigmoid, functional.leaky_relu, functional.elu, functional.gelu, functional.silu),
    *(functional.selu, functional.softplus, "tanh", "sigmoid"),
}
_SOFTMAXES = {
    *(nn.Softmax, torch.softmax, functional.softmax, "softmax"),
    *(nn.LogSoftmax, torch.log_softmax, functional.log_softmax, "log_softmax"),
}
_RESHAPES = {nn.Flatten, nn.Identity, torch.flatten, "flatten", "view", "reshape", "squeeze", "contiguous"}


@dataclass(frozen=True)
class Dense:
    """A linear layer, by the positions of its weight and bias among the trainable parameters."""

    weight: int
    bias: int | None


Chain = list[Dense | Activation]


def find_chain(module: nn.Module, names: list[str], sample: Batch) -> Chain | None:
    """The module's steps, if it does nothing else, in training and in eval mode alike."""
    if not (isinstance(sample, Tensor) and sample.is_floating_point()) or not _has_only_linear_layers(module):
        return None
    try:
        copies = (nn.Sequential(copy_with_module(module, module)).train(mode) for mode in (True, False))
        training, evaluating = map(fx.symbolic_trace, copies)
        if training.code != evaluating.code:
            return None
        reader = _ChainReader(evaluating, [f"0.{name}" for name in names])
        reader.run(sample.clone())
    except Exception:  # tracing runs the user's code on stand-ins, so it fails in any way it likes
        return None
    return reader.chain if not reader.unused else None


def _has_only_linear_layers(module: nn.Module) -> bool:
    for layer in module.modules():
        hooks = [*layer._forward_hooks, *layer._forward_pre_hooks]
        hooks += [*layer._backward_hooks, *layer._backward_pre_hooks]
        own = list(layer.parameters(recurse=False))
        if hooks or (own and type(layer) is not nn.Linear):
            return False
        if any(not tensor.requires_grad for tensor in own):
            return False
    return not list(module.buffers()) and not hooks_of(module)


class _NotAChain(Exception):
    pass


class _ChainReader(fx.Interpreter):
    """Runs a traced module, and notes each step that makes a tensor."""

    def __init__(self, traced: fx.GraphModule, names: list[str]) -> None:
        super().__init__(traced)
        self.chain: Chain = []
        self.unused = {name: number for number, name in enumerate(names)}
        self._last: Any = None

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        if node.op == "placeholder":
            self._last = result
        elif isinstance(result, Tensor):
            arguments, keywords = self.fetch_args_kwargs_from_env(node)
            tensors = [value for value in (*arguments, *keywords.values()) if isinstance(value, Tensor)]
            if len(tensors) != 1 or arguments[0] is not self._last or len(result) != len(self._last):
                raise _NotAChain
            if node.op != "output":
                self._record(node, arguments[1:], keywords, result)
            self._last = result
        elif node.target not in ("size", "dim", getattr) and not isinstance(result, int):
            raise _NotAChain
        return result

    def _record(self, node: fx.Node, arguments: tuple, keywords: dict[str, Any], result: Tensor) -> None:
        layer: Any = self.fetch_attr(str(node.target)) if node.op == "call_module" else None
        kind = node.target if layer is None else type(layer)
        function: Any = layer or (getattr(Tensor, kind) if isinstance(kind, str) else kind)
        if kind is nn.Linear and self._last.ndim == 2:
            # A tied or reused layer finds its name gone.
            weight = self.unused.pop(f"{node.target}.weight")
            bias = None if layer.bias is None else self.unused.pop(f"{node.target}.bias")
            self.chain.append(Dense(weight, bias))
        elif kind in _RELUS:
            self.chain.append(torch.relu)
        elif kind in _ACTIVATIONS or kind in _SOFTMAXES:
            axis = keywords.get("dim", arguments[0] if arguments else getattr(function, "dim", None))
            if kind in _SOFTMAXES and (result.ndim != 2 or axis not in (1, -1)):  # not within each row
                raise _NotAChain
            # The copy is for activations that work in place.
            self.chain.append(lambda values: function(values.clone(), *arguments, **keywords))
        elif kind not in _RESHAPES and not (kind is nn.Dropout and layer.p == 0):
            raise _NotAChain

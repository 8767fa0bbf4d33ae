"""Gradient hooks on a module's parameters, which PyTorch drops when it copies or pickles them."""

from collections.abc import Callable
from typing import Any

Hooks = dict[str, tuple[list[Callable[..., Any]], list[Callable[..., Any]]]]


def hooks_of(module: Any) -> Hooks:
    """By parameter: the hooks on its gradient, and those that run once that is in `.grad`."""
    found = {}
    for name, tensor in module.named_parameters():
        before, after = tensor._backward_hooks or {}, tensor._post_accumulate_grad_hooks or {}
        if tensor.requires_grad and (before or after):
            found[name] = list(before.values()), list(after.values())
    return found


def with_hooks(module: Any, hooks: Hooks) -> Any:
    """Give a copy the hooks of its original."""
    own, parameters = hooks_of(module), dict(module.named_parameters())
    for name in hooks.keys() - own.keys():  # a module may register them anew as it is copied
        for hook in hooks[name][0]:
            parameters[name].register_hook(hook)
        for hook in hooks[name][1]:
            parameters[name].register_post_accumulate_grad_hook(hook)
    return module


def picklable(model: Any) -> Any:
    """What unpickles as `model`, with any hooks."""
    is_module = hasattr(model, "named_parameters") and not isinstance(model, type)
    return _Hooked(model) if is_module and hooks_of(model) else model


class _Hooked:
    def __init__(self, module: Any) -> None:
        self.module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return with_hooks, (self.module, hooks_of(self.module))

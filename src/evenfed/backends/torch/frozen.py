"""The frozen base of a user's module. A run holds its checksums, and not its values."""

from collections.abc import Mapping
from zlib import crc32

import numpy as np
from torch import Tensor, nn

from evenfed.backends.torch.state import as_array, is_frozen
from evenfed.errors import InputError, some_names


def is_unused(name: str) -> bool:
    """Beside a head that it trains, peft keeps the random one that the model came with, and never runs it."""
    return ".original_module." in name


def checksums(module: nn.Module) -> dict[str, int]:
    """Of the frozen parameters, and of the buffers that frozen layers save."""
    saved, layers = module.state_dict().keys(), dict(module.named_modules())
    base: dict[str, Tensor] = {name: one for name, one in module.named_parameters() if not one.requires_grad}
    for name, tensor in module.named_buffers():
        if name in saved and is_frozen(layers[name.rpartition(".")[0]]):
            base[name] = tensor
    return {name: _checksum(name, tensor) for name, tensor in base.items()}


def check_same_base(module: nn.Module, saved: Mapping[str, int]) -> None:
    named = dict([*module.named_parameters(), *module.named_buffers()])
    others = [name for name in saved if name not in named or _checksum(name, named[name]) != saved[name]]
    if others:
        raise InputError(
            f"The module's frozen base is not the run's: it differs in {some_names(others)}. A run holds "
            "only what trains. Pass a module with the same frozen weights, in the same precision; if some "
            "were drawn at random, build it under the same torch.manual_seed."
        )


def _checksum(name: str, tensor: Tensor) -> int:
    if is_unused(name):
        return 0
    values = np.ascontiguousarray(as_array(tensor))
    return crc32(values.reshape(-1).view(np.uint8).data, crc32(str(values.shape).encode()))

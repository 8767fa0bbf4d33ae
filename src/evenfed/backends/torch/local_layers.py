"""Which of a module's tensors --local-layers names."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from evenfed.errors import InputError, did_you_mean, some_names

BATCHNORM = "batchnorm"
_MOST_SHOWN = 12


def find_local(
    module: nn.Module, tensors: list[Tensor], parameters: int, patterns: Sequence[str]
) -> list[bool]:
    """Whether each of `tensors` stays at a client. The first few of them are the `parameters` that train."""
    places = {id(tensor): place for place, tensor in enumerate(tensors)}
    owned = [
        (path, layer, f"{path}.{key}".lstrip("."), places[id(tensor)])
        for path, layer in module.named_modules(remove_duplicate=False)
        for key, tensor in (*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False))
        if patterns and id(tensor) in places
    ]
    local = [False] * len(tensors)
    for pattern in patterns:
        found = [place for _, layer, name, place in owned if _matches(pattern, layer, name)]
        if not found:
            layers = list(dict.fromkeys(path or name for path, _, name, _ in owned))
            raise InputError(
                f'--local-layers "{pattern}" matches nothing that trains.{did_you_mean(pattern, layers)} '
                f"The module's layers are {some_names(layers, _MOST_SHOWN)}."
            )
        for place in found:
            local[place] = True
    if patterns and all(local[:parameters]):
        raise InputError(
            "--local-layers matches every parameter, so clients would share nothing. Name fewer."
        )
    return local


def _matches(pattern: str, layer: nn.Module, name: str) -> bool:
    if pattern.lower() == BATCHNORM and isinstance(layer, _BatchNorm):
        return True
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")

"""A module's tensors as one flat vector: its trainable parameters, then its float statistics."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from evenfed.backends.torch.local_layers import find_local
from evenfed.errors import InputError, some_names
from evenfed.options.hooks import hooks_of, with_hooks

Copied = TypeVar("Copied")


class Buffer(NamedTuple):
    """A buffer and its place, since a module may put another tensor there as it runs."""

    owner: nn.Module
    key: str
    tensor: Tensor


class ModuleState:
    """Moves values between one module and flat vectors.

    Frozen parameters are in no vector. Nor are counters, masks and the buffers of frozen layers: those are
    constants, put back whenever a vector is loaded. The patterns in `local` mark what stays at a client.
    A stored run names what was `moving`, since the module may be frozen in another way when it is loaded.
    """

    def __init__(
        self,
        module: nn.Module,
        device: torch.device,
        local: Sequence[str] = (),
        moving: Collection[str] | None = None,
    ) -> None:
        self.module = module
        self.device = device
        if moving is not None:
            for name, parameter in module.named_parameters():
                parameter.requires_grad_(name in moving)
        self.names = [name for name, tensor in module.named_parameters() if tensor.requires_grad]
        self.parameters: list[Tensor] = [tensor for tensor in module.parameters() if tensor.requires_grad]
        self.always_eval = _always_eval(module)
        self.moving_names = list(self.names)
        self.statistics: list[Buffer] = []
        self.constants: list[tuple[Buffer, Tensor]] = []
        saved, layers = module.state_dict().keys(), dict(module.named_modules())
        for name, tensor in module.named_buffers():
            place, _, key = name.rpartition(".")
            buffer = Buffer(layers[place], key, tensor)
            can_move = tensor.is_floating_point() and name in saved and buffer.owner not in self.always_eval
            if (can_move and tensor.isfinite().all()) if moving is None else name in moving:
                self.moving_names.append(name)
                self.statistics.append(buffer)
            else:
                self.constants.append((buffer, tensor.clone()))
        self._moving = [*self.parameters, *(buffer.tensor for buffer in self.statistics)]
        self.sizes = [tensor.numel() for tensor in self._moving]
        self.starts = np.concatenate([[0], np.cumsum(self.sizes)]).astype(np.int64)
        self.size = int(self.starts[-1])
        self.trainable = int(self.starts[len(self.parameters)])
        doubles = any(tensor.dtype == torch.float64 for tensor in self._moving)
        self.dtype = torch.float64 if doubles else torch.float32
        self.penalized = [_is_weight(*pair) for pair in zip(self.names, self.parameters, strict=True)]
        self.hooks = hooks_of(module)
        self.local = find_local(module, self._moving, len(self.parameters), local)  # for each moving tensor
        self._training = False
        module.eval()

    def anchors(self, tensors: list[Tensor]) -> list[Tensor | None]:
        """For each parameter its entry of `tensors`, if there are any. Nothing pulls at a local one."""
        numbers = range(len(self.parameters))
        return [tensors[number] if tensors and not self.local[number] else None for number in numbers]

    def set_training(self, training: bool) -> None:
        if training != self._training:
            self.module.train(training)
            for layer in self.always_eval:
                layer.training = False
            self._training = training

    def to_device(self, vector: np.ndarray) -> Tensor:
        """A copy of `vector` in the module's precision. The cast comes first, as mps has no float64."""
        return torch.tensor(vector, dtype=self.dtype).to(self.device)

    def split(self, flat: Tensor) -> list[Tensor]:
        """Views of `flat`, shaped as the parameters and then the statistics."""
        pieces = zip(flat.split(self.sizes), self._moving, strict=True)
        return [piece.view(like.shape) for piece, like in pieces]

    def entries(self, parameters: Iterable[int]) -> np.ndarray:
        """Where those parameters lie in the flat vector."""
        return np.concatenate([np.arange(*self.starts[number : number + 2]) for number in parameters])

    def load(self, flat: Tensor) -> None:
        self._put_buffers_back()
        for tensor, values in zip(self._moving, self.split(flat), strict=True):
            tensor.copy_(values)

    def read(self, flat: Tensor | None = None, with_halves: bool = True) -> Tensor:
        """The module's values, in `flat` or in a new vector. `flat` may hold the halves more exactly."""
        if flat is None:
            flat = torch.empty(self.size, dtype=self.dtype, device=self.device)
        current = [*self.parameters, *(getattr(buffer.owner, buffer.key) for buffer in self.statistics)]
        for values, tensor in zip(self.split(flat), current, strict=True):
            if with_halves or tensor.element_size() >= 4 or not tensor.requires_grad:
                values.copy_(tensor.detach())
        return flat

    def to_tensors(self, without: Collection[str] = ()) -> dict[str, np.ndarray]:
        """Everything else by name."""
        return {name: as_array(tensor).copy() for name, tensor in self._named(without).items()}

    def take_tensors(self, tensors: Mapping[str, np.ndarray], without: Collection[str] = ()) -> None:
        """Load everything else by name, frozen parameters and constants too."""
        self._put_buffers_back()
        named = self._named(without)
        _check_same_layers(named, tensors)
        for name, tensor in named.items():
            tensor.copy_(torch.tensor(tensors[name], dtype=tensor.dtype))
        self.constants = [(buffer, buffer.tensor.clone()) for buffer, _ in self.constants]

    def _named(self, without: Collection[str]) -> dict[str, Tensor]:
        named = (*self.module.named_parameters(), *self.module.named_buffers())
        return {name: tensor for name, tensor in named if name not in without}

    def _put_buffers_back(self) -> None:
        for buffer, value in self.constants:
            buffer.tensor.copy_(value)
        for buffer in (*self.statistics, *(buffer for buffer, _ in self.constants)):
            if getattr(buffer.owner, buffer.key) is not buffer.tensor:
                setattr(buffer.owner, buffer.key, buffer.tensor)


def copy_with_module(value: Copied, module: nn.Module) -> Copied:
    """A deep copy of what holds `module`."""
    # `deepcopy` refuses computed tensors, such as weight_norm's, and the buffers of lazy layers.
    copies: dict[int, Any] = {
        id(kept): kept.detach().clone()
        for layer in module.modules()
        for kept in vars(layer).values()
        if isinstance(kept, Tensor) and not kept.is_leaf
    }
    for buffer in filter(nn.parameter.is_lazy, module.buffers()):
        lazy: Any = type(buffer)  # torch's stubs lack its arguments
        copies[id(buffer)] = lazy(device=buffer.device, dtype=buffer.dtype)
    copied = deepcopy(value, copies)
    with_hooks(copies.get(id(module), copied), hooks_of(module))
    return copied


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def as_array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, and float32 holds it exactly."""
    return to_numpy(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)


def is_frozen(layer: nn.Module) -> bool:
    own = list(layer.parameters())
    return bool(own) and not any(tensor.requires_grad for tensor in own)


def _is_weight(name: str, parameter: Tensor) -> bool:
    key = name.rpartition(".")[2].lower()
    return "bias" not in key and (parameter.ndim > 1 or key.startswith("w"))


def _always_eval(module: nn.Module) -> set[nn.Module]:
    """Layers that never train: those that the caller set to eval mode apart, and frozen ones with buffers."""
    found, as_loaded = set(), set() if module.training else set(module.modules())
    for layer in module.modules():  # a parent comes before its children
        if hasattr(type(layer), "from_pretrained") and not layer.training and not is_frozen(layer):
            as_loaded.update(layer.modules())  # `from_pretrained` chose that mode, and not the caller
        is_set_apart = not layer.training and layer not in as_loaded
        if is_set_apart or (list(layer.buffers(recurse=False)) and is_frozen(layer)):
            found.add(layer)
    return found


def _check_same_layers(named: Mapping[str, Tensor], saved: Mapping[str, np.ndarray]) -> None:
    remedy = "Pass the module that was trained."
    if missing := [name for name in named if name not in saved]:
        raise InputError(f"The saved model has no {some_names(missing)}, which the module has. {remedy}")
    if extra := [name for name in saved if name not in named]:
        raise InputError(f"The module has no {some_names(extra)}, which the saved model has. {remedy}")
    for name, tensor in named.items():
        if tuple(tensor.shape) != saved[name].shape:
            raise InputError(
                f'"{name}" has shape {saved[name].shape} in the saved model, '
                f"but {tuple(tensor.shape)} in the module. {remedy}"
            )

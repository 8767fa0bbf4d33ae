"""Where torch runs, and how to use it without changing the caller's settings."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from evenfed import forks
from evenfed.errors import InputError

CPU = torch.device("cpu")


def find_device(name: str) -> torch.device:
    """The device called `name`, such as cuda or cuda:1, if this machine has it."""
    kind, _, number = name.strip().lower().partition(":")
    if kind not in ("cpu", "cuda", "mps") or (number and not number.isdecimal()):
        raise InputError(f'--device cannot be "{name}". Choose from cpu, cuda (or cuda:N) and mps.')
    if kind == "cpu":
        return CPU
    present = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(number or 0) >= present:
        raise InputError(
            f'The device "{name}" is not there: PyTorch {torch.__version__} sees {present or "no"} {kind} '
            f"device{'' if present == 1 else 's'}. Pass --device cpu."
        )
    if kind == "mps":
        return torch.device("mps")
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def seed_draws(device: torch.device, seed: int) -> None:
    """Seed what modules draw from. `torch.manual_seed` would also reseed devices that we don't restore."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def isolated(device: torch.device, seed: int = 0, threads: int | None = None) -> Iterator[None]:
    """Run seeded and without gradients; then put back the random state and the number of threads."""
    if forks.lost_torch_threads:
        torch.set_num_threads(threads := 1)
    callers_threads = torch.get_num_threads()
    host_state = torch.get_rng_state()
    accelerator = None if device.type == "cpu" else getattr(torch, device.type)
    device_state = accelerator.get_rng_state(device) if accelerator else None
    try:
        if threads and threads != callers_threads:
            torch.set_num_threads(threads)
        seed_draws(device, seed)
        with torch.no_grad(), _without_denormals(), _repeatable(device):
            yield
    finally:
        torch.set_rng_state(host_state)
        if accelerator:
            accelerator.set_rng_state(device_state, device)
        if torch.get_num_threads() != callers_threads:
            torch.set_num_threads(callers_threads)


def without_cudnn() -> AbstractContextManager[None]:
    return _cudnn(enabled=False)


def _repeatable(device: torch.device) -> AbstractContextManager[None]:
    """cuDNN's fastest convolutions add in any order, so a seed would not fix the result."""
    return _cudnn(deterministic=True, benchmark=False) if device.type == "cuda" else nullcontext()


@contextmanager
def _cudnn(**settings: bool) -> Iterator[None]:
    """`cudnn.flags` would also reset the caller's other settings."""
    before = {name: getattr(torch.backends.cudnn, name) for name in settings}
    try:
        for name, value in settings.items():
            setattr(torch.backends.cudnn, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(torch.backends.cudnn, name, value)


def numpy_on_one_thread() -> AbstractContextManager[object]:
    """After the server's step, NumPy's idle threads would spin on the cores that clients are training on."""
    return _numpys_threads().limit(limits=1)


@cache
def _numpys_threads() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")  # and no library that torch may share


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Vanishing gradients end below 1e-38, where processors are slow. Torch's pool would keep the setting."""
    is_ours = torch.get_num_threads() == 1 and sys.float_info.min / 2 > 0
    try:
        if is_ours:
            torch.set_flush_denormal(True)
        yield
    finally:
        if is_ours:
            torch.set_flush_denormal(False)

"""Clients' work for any PyTorch module."""

from importlib.util import find_spec

from evenfed.errors import missing_extra

if find_spec("torch") is None:
    raise missing_extra("This model needs PyTorch", "torch")

from evenfed.backends.torch.backend import TorchBackend
from evenfed.backends.torch.building import build_model, restore_model
from evenfed.backends.torch.model import TorchModel

__all__ = ["TorchBackend", "TorchModel", "build_model", "restore_model"]

"""evenfed's rules as a `Strategy`, for a Flower app that you already have."""

from importlib.util import find_spec

from evenfed.errors import InputError

if find_spec("flwr") is None:
    raise InputError('evenfed.flower needs Flower. Install it with: pip install "evenfed[flower]"')

from evenfed.flower.strategy import FairStrategy

__all__ = ["FairStrategy"]

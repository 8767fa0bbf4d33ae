"""evenfed's rules as a `Strategy`, for a Flower app that you already have."""

from importlib.util import find_spec

from evenfed.errors import missing_extra

if find_spec("flwr") is None:
    raise missing_extra("evenfed.flower needs Flower", "flower")

from evenfed.flower.strategy import FairStrategy

__all__ = ["FairStrategy"]

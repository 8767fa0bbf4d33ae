"""A model in training."""

from abc import ABC, abstractmethod
from typing import Any

from evenfed.engine.log import Log
from evenfed.exchange import Request, Vector
from evenfed.packing import digests


class Learner(ABC):
    """It says what it needs of clients, and moves on their replies."""

    saved: tuple[str, ...]  # the attributes that change; a checkpoint holds these
    model: Vector
    done: bool

    @abstractmethod
    def requests(self) -> list[Request]:
        """What to ask in the next round. Asking changes nothing."""

    @abstractmethod
    def receive(self, replies: list[Any], log: Log) -> None:
        """Take the reply to each request."""

    def settings(self) -> Any:
        """What decides its course, besides its state and its requests, for a checkpoint to compare."""
        return digests({name: value for name, value in vars(self).items() if name not in self.saved})

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.saved}

"""What can be wrong with a client's reply."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.packing import message

MALFORMED = "sent a reply of the wrong form"
WRONG_SHAPE = "sent numbers of the wrong shape"
NEGATIVE_LOSS = "sent a negative loss"
WRONG_COUNT = "sent a wrong count of rows"
NOT_FINITE = "sent numbers that are not finite"


class InvalidReply(Exception):
    """Its text says what the client did."""


@message
@dataclass(frozen=True)
class Refusal:
    """A site's reply to a call that it could not serve. The reason follows its name, and quotes no cell."""

    reason: str


def expect(reply: Any, kind: type) -> None:
    """Refuse a reply of another kind."""
    if not isinstance(reply, kind):
        raise InvalidReply(reply.reason if isinstance(reply, Refusal) else MALFORMED)


def expect_array(values: Any, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    if not (isinstance(values, np.ndarray) and values.shape == shape and values.dtype == dtype):
        raise InvalidReply(WRONG_SHAPE)
    return values


def expect_list(replies: Any, count: int) -> list[Any]:
    if not isinstance(replies, list) or len(replies) != count:
        raise InvalidReply(MALFORMED)
    return replies

"""Replies of a Flower app's own clients, which may have several records."""

from collections.abc import Callable, Collection, Mapping
from logging import WARNING
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array, Message, MetricRecord, RecordDict
from flwr.common import log

from evenfed.errors import TrainingError
from evenfed.exchange.checks import InvalidReply

Arrays = dict[str, np.ndarray]
Value = TypeVar("Value")


def usable(replies: list[Message], read: Callable[[RecordDict], Value]) -> dict[int, Value]:
    """What `read` makes of each reply that it does not refuse, in the order of the nodes' ids."""
    found, reasons = {}, []
    for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
        try:
            found[reply.metadata.src_node_id] = read(reply.content)
        except InvalidReply as error:
            reasons.append(f"node {reply.metadata.src_node_id} {error}")
            log(WARNING, "Left out of this round: %s.", reasons[-1])
    if reasons and not found:
        raise TrainingError(f"No reply of this round can be used: {'; '.join(reasons[:5])}.")
    return found


def as_one(records: Mapping[str, Mapping[str, Any]], used: Collection[str] | None) -> dict[str, Any]:
    """Several records as one. They must agree on the names in `used`, or on all if it is None."""
    merged: dict[str, Any] = {}
    homes: dict[str, str] = {}
    for home, record in records.items():
        for name, value in record.items():
            if name not in merged:
                merged[name], homes[name] = value, home
            elif (used is None or name in used) and not _same(merged[name], value):
                raise InvalidReply(
                    f'sent "{name}" in both "{homes[name]}" and "{home}" with different values, '
                    "and must rename or drop one"
                )
    return merged


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Array):
        return (one.dtype, tuple(one.shape), one.data) == (other.dtype, tuple(other.shape), other.data)
    return np.array_equal(one, other, equal_nan=True)


def only_metrics(figures: dict[str, Any]) -> RecordDict:
    return RecordDict({"metrics": MetricRecord(figures)})

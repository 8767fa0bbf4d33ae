"""One message on its way to a Flower node and back, and whether it was lost.

Flower sends nothing twice, and to the server a lost message looks like a slow site. But a node handles its
messages one at a time and in order. So a small probe follows a message whose reply is overdue, and if the
probe's reply comes first, the other will never come.
"""

from concurrent.futures import Future
from math import inf
from threading import Thread

from flwr.app import Array, ArrayRecord, Message, MessageType, RecordDict
from flwr.serverapp import Grid

from evenfed.packing import pack
from evenfed.sites.messages import Hello

# Codes of Flower's `Error`, which it does not export.
APP_FAILED = (1, 2)
APP_CRASHED = 8
_UNAVAILABLE = (3, 4, 5)  # the message, its reply or its node

_KEY = "evenfed"
_FIRST_PROBE_SECONDS = 10.0
_PROBE_SECONDS = 30.0  # a probe expires as the next is sent, so none pile up at a slow site
_FETCH_SECONDS = 20.0  # Flower looks for the missing parts of a reply every 12 s or sooner
_CLOCK_SECONDS = 5.0  # a site's clock may be this far ahead, and it dates the reply


def as_content(payload: bytes) -> RecordDict:
    """A payload as an array of bytes, which Flower sends in chunks."""
    return RecordDict({_KEY: ArrayRecord({_KEY: Array("uint8", (len(payload),), _KEY, payload)})})


def payload_of(message: Message) -> bytes:
    """Undo `as_content`. Any other message has an empty payload."""
    record = message.content.array_records.get(_KEY) if message.has_content() else None
    return record[_KEY].data if record and _KEY in record else b""


def addressed(payload: bytes, node: int, round_: int, timeout: float) -> Message:
    """A message that lives for its round and for the second try, which may wait for its late reply."""
    ttl = 2 * timeout + _CLOCK_SECONDS
    return Message(as_content(payload), node, MessageType.TRAIN, ttl=ttl, group_id=str(round_))


class _Reply:
    """The reply to one message. It is pulled in a thread: Flower blocks for minutes on half a reply."""

    def __init__(self, grid: Grid, message_id: str) -> None:
        self.message: Message | None = None
        self.misses = 0  # pulls that found nothing
        self.pull: Future[list[Message]] | None = None
        self._grid, self._id, self.is_gone = grid, message_id, not message_id

    def look(self) -> None:
        if self.pull is None and self.message is None and not self.is_gone:
            self.pull = Future()
            Thread(target=self._fetch, args=(self.pull,), daemon=True).start()

    def take(self) -> None:
        if self.pull is None or not self.pull.done():
            return
        found = [one for one in self.pull.result() if one.metadata.reply_to_message_id == self._id]
        self.pull = None
        if not found:
            self.misses += 1
        elif found[0].has_error() and found[0].error.code in _UNAVAILABLE:
            self.is_gone = True  # the node may be working on it all the same
        else:
            self.message = found[0]

    def _fetch(self, pull: Future[list[Message]]) -> None:
        try:
            pull.set_result(list(self._grid.pull_messages([self._id])))
        except BaseException as error:  # raised again by `take`
            pull.set_exception(error)


class Delivery:
    """A message that was pushed at the time `now`. Call `look` and `update` until it has ended."""

    def __init__(self, grid: Grid, node: int, message_id: str, now: float, timeout: float) -> None:
        self.lost = False
        self._grid, self._node = grid, node
        self._reply, self._probe = _Reply(grid, message_id), _Reply(grid, "")
        self._probe_at = now + min(_FIRST_PROBE_SECONDS, timeout / 4)
        self._overtaken_at = inf

    @property
    def reply(self) -> Message | None:
        return self._reply.message

    def look(self) -> list[Future[list[Message]]]:
        """Start pulling, and return the pulls that are under way."""
        self._reply.look()
        self._probe.look()
        return [one.pull for one in (self._reply, self._probe) if one.pull is not None]

    def update(self, now: float) -> None:
        reply = self._reply
        reply.take()
        self._probe.take()
        if reply.message is not None:
            return
        if self._overtaken_at < inf:
            # The first miss may be of a pull that began before the probe was answered.
            self.lost = reply.is_gone or reply.misses > 1 or now > self._overtaken_at + _FETCH_SECONDS
        elif self._probe.message is not None:
            self._overtaken_at, reply.misses = now, 0
        elif now >= self._probe_at:
            probe = Message(as_content(pack(Hello())), self._node, MessageType.TRAIN, ttl=_PROBE_SECONDS)
            self._probe = _Reply(self._grid, next(iter(self._grid.push_messages([probe])), ""))
            self._probe_at = now + _PROBE_SECONDS

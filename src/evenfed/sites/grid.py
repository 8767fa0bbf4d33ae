"""Sites as the nodes of a Flower `Grid`."""

from collections.abc import Mapping
from contextlib import suppress
from time import monotonic, sleep
from typing import NamedTuple

from flwr.app import Array, ArrayRecord, Message, MessageType, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from evenfed.exchange.checks import MALFORMED
from evenfed.packing import pack
from evenfed.sites.messages import Hello, read_message
from evenfed.sites.quorum import NOT_CONNECTED

_KEY = "evenfed"
_POLL_SECONDS = 0.25  # `Grid.send_and_receive` looks only every 3 s
_LOST = "lost its connection"


def as_content(payload: bytes) -> RecordDict:
    """A payload as an array of bytes, which Flower sends in chunks."""
    return RecordDict({_KEY: ArrayRecord({_KEY: Array("uint8", (len(payload),), _KEY, payload)})})


def payload_of(message: Message) -> bytes:
    """Undo `as_content`. Any other message has an empty payload."""
    record = message.content.array_records.get(_KEY) if message.has_content() else None
    return record[_KEY].data if record and _KEY in record else b""


class _Session(NamedTuple):
    """One connection of a node. A message that it had taken is lost with it."""

    node: int
    since: str


class GridLink:
    """Reaches sites by name: the one that a node's key was registered under, or else its own."""

    def __init__(self, grid: Grid) -> None:
        self.rounds = 0
        self._grid = grid
        self._unanswered: dict[_Session, str] = {}  # a node has at most one message, of this round or before
        self._given_names: dict[_Session, str] = {}

    def online(self) -> set[str]:
        self._collect()
        return set(self._sessions())

    def exchange(
        self, payloads: Mapping[str, bytes], timeout: float, patient: bool
    ) -> dict[str, bytes | str]:
        self.rounds += 1
        deadline = monotonic() + timeout
        results: dict[str, bytes | str] = {}
        sent: dict[str, _Session] = {}
        while True:
            arrived, sessions = self._collect(), self._sessions()
            ready, waiting = {}, {}
            for name in payloads.keys() - results.keys():
                session = sessions.get(name)
                if sent.get(name) in arrived:
                    results[name] = _outcome(arrived[sent[name]])
                elif session is None:
                    waiting[name] = _LOST if name in sent else NOT_CONNECTED
                elif session not in self._unanswered:
                    ready[session], sent[name] = payloads[name], session
                elif sent.get(name) != session:
                    waiting[name] = "was still busy with an earlier round"
            self._push(ready)
            working = payloads.keys() - results.keys() - waiting.keys()
            if not (working or (waiting and patient)) or monotonic() >= deadline:
                return results | waiting | dict.fromkeys(working, f"did not answer within {timeout:g} s")
            sleep(_POLL_SECONDS)

    def _sessions(self) -> dict[str, _Session]:
        nodes = sorted(self._grid.get_nodes(), key=lambda node: node.last_activated_at)
        names = {_Session(node.node_id, node.last_activated_at): node.name for node in nodes}
        self._unanswered = {session: sent for session, sent in self._unanswered.items() if session in names}
        unnamed = [one for one, name in names.items() if not name and one not in self._given_names]
        self._given_names |= dict.fromkeys(unnamed, "")
        self._push(dict.fromkeys(unnamed, pack(Hello())))
        given = {name: session for session in names if (name := self._given_names.get(session))}
        return given | {name: session for session, name in names.items() if name}

    def _push(self, payloads: Mapping[_Session, bytes]) -> None:
        messages = [
            Message(as_content(payload), session.node, MessageType.TRAIN, group_id=str(self.rounds))
            for session, payload in payloads.items()
        ]
        if messages:
            ids = self._grid.push_messages(messages)
            self._unanswered |= {session: id_ for session, id_ in zip(payloads, ids, strict=False) if id_}

    def _collect(self) -> dict[_Session, Message]:
        sessions = {id_: session for session, id_ in self._unanswered.items()}
        replies = self._grid.pull_messages(list(sessions)) if sessions else ()
        arrived = {sessions[reply.metadata.reply_to_message_id]: reply for reply in replies}
        for session, reply in arrived.items():
            del self._unanswered[session]
            if self._given_names.get(session) == "":
                with suppress(ValueError):
                    self._given_names[session] = str(read_message(payload_of(reply)))
        return arrived


def _outcome(reply: Message) -> bytes | str:
    if not reply.has_error():
        return payload_of(reply) or MALFORMED
    if reply.error.code in (ErrorCode.CLIENT_APP_RAISED_EXCEPTION, ErrorCode.LOAD_CLIENT_APP_EXCEPTION):
        return "could not run the app, and its own terminal says why"
    return "crashed" if reply.error.code == ErrorCode.CLIENT_APP_CRASHED else _LOST

"""Sites as the nodes of a Flower `Grid`."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import wait
from contextlib import suppress
from itertools import zip_longest
from math import inf
from time import monotonic, sleep
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

from evenfed.exchange.checks import MALFORMED
from evenfed.packing import pack
from evenfed.sites.delivery import APP_CRASHED, APP_FAILED, Delivery, addressed, payload_of
from evenfed.sites.messages import Hello, read_message
from evenfed.sites.quorum import NOT_CONNECTED

_POLL_SECONDS = 0.25  # `Grid.send_and_receive` looks only every 3 s
_POLL_SECONDS_PER_SITE = 0.05  # each site's pull is a request of its own
_PULL_SECONDS = 0.25  # a pull that takes longer goes on in the background
_HELLO_SECONDS = 300.0
_RETURN_SECONDS = 30.0  # for a site to start a new SuperNode, when a connection has ended
_MOST_SENDS = 3  # of one payload in one round
_LOST = "lost its connection"


class _Session(NamedTuple):
    """One connection of a node. A message that it had taken is lost with it."""

    node: int
    since: str


class GridLink:
    """Reaches sites by name: the one that a node's key was registered under, or else its own."""

    def __init__(self, grid: Grid) -> None:
        self.rounds = 0
        self._grid = grid
        self._unanswered: dict[_Session, Delivery] = {}  # one at most for a node, of this round or before
        self._given_names: dict[_Session, str] = {}
        self._awaited_until: dict[str, float] = {}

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
        sends: Counter[str] = Counter()
        while True:
            arrived, sessions = self._collect(), self._sessions()
            ready, waiting = {}, {}
            for name in payloads.keys() - results.keys():
                session = sessions.get(name)
                if sent.get(name) in arrived:
                    results[name] = _outcome(arrived[sent[name]])
                elif session is None:
                    waiting[name] = _LOST if name in sent else NOT_CONNECTED
                elif session in self._unanswered:
                    if sent.get(name) != session:
                        waiting[name] = "was still busy with an earlier round"
                elif sends[name] == _MOST_SENDS:
                    results[name] = _LOST
                else:  # for the first time, or again after a loss
                    ready[session], sent[name] = payloads[name], session
                    sends[name] += 1
            self._push(ready, timeout)
            working = payloads.keys() - results.keys() - waiting.keys()
            away = waiting.keys() - sessions.keys()
            returning = any(monotonic() < self._awaited_until.get(name, -inf) for name in away)
            if not (working or returning or (waiting and patient)) or monotonic() >= deadline:
                return results | waiting | dict.fromkeys(working, f"did not answer within {timeout:g} s")
            sleep(max(_POLL_SECONDS, _POLL_SECONDS_PER_SITE * len(self._unanswered)))

    def _sessions(self) -> dict[str, _Session]:
        nodes = sorted(self._grid.get_nodes(), key=lambda node: node.last_activated_at)
        names = {_Session(node.node_id, node.last_activated_at): node.name for node in nodes}
        self._unanswered = {session: sent for session, sent in self._unanswered.items() if session in names}
        unnamed = [one for one, name in names.items() if not name and one not in self._given_names]
        self._given_names |= dict.fromkeys(unnamed, "")
        self._push(dict.fromkeys(unnamed, pack(Hello())), _HELLO_SECONDS)
        given = {name: session for session in names if (name := self._given_names.get(session))}
        sessions = given | {name: session for session, name in names.items() if name}
        self._awaited_until |= dict.fromkeys(sessions, monotonic() + _RETURN_SECONDS)
        return sessions

    def _push(self, payloads: Mapping[_Session, bytes], timeout: float) -> None:
        messages = [addressed(payload, to.node, self.rounds, timeout) for to, payload in payloads.items()]
        ids = self._grid.push_messages(messages) if messages else ()
        for session, id_ in zip_longest(payloads, ids):  # one that Flower refused has no id
            self._unanswered[session] = Delivery(self._grid, session.node, id_ or "", monotonic(), timeout)

    def _collect(self) -> dict[_Session, Message]:
        """The replies that have come. A node that has replied, or has lost its message, is free again."""
        wait([pull for delivery in self._unanswered.values() for pull in delivery.look()], _PULL_SECONDS)
        arrived = {}
        for session, delivery in list(self._unanswered.items()):
            delivery.update(monotonic())
            is_unnamed = self._given_names.get(session) == ""
            if delivery.reply is not None:
                arrived[session] = delivery.reply
                del self._unanswered[session]
                if is_unnamed:
                    with suppress(ValueError):
                        self._given_names[session] = str(read_message(payload_of(delivery.reply)))
            elif delivery.lost:
                del self._unanswered[session]
                if is_unnamed:
                    del self._given_names[session]  # so that it is asked again
        return arrived


def _outcome(reply: Message) -> bytes | str:
    if not reply.has_error():
        return payload_of(reply) or MALFORMED
    if reply.error.code in APP_FAILED:
        return "could not run the app, and its own terminal says why"
    return "crashed" if reply.error.code == APP_CRASHED else _LOST

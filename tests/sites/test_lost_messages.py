"""Messages and replies that are lost on their way, and sites that are only slow."""

from collections import Counter
from threading import Event

import numpy as np
import pytest

from evenfed.packing import pack
from evenfed.sites.messages import Hello
from tests.sites.fakes import SILENT, Error, FakeGrid, GridLink, Message, as_content, payload_of

HELLO = pack(Hello())
BUSY = "was still busy with an earlier round"


class Network(FakeGrid):
    """Two nodes that echo. The fates of the messages to "far" are chosen by their place, from 0.

    A fate is "lost", "half" for a reply whose parts never come, "leaves", or the seconds that the node takes.
    """

    def __init__(self, clock, fates, **grid):
        super().__init__({"far": self._far, "near": lambda message: echo("near", message)}, **grid)
        self.clock, self.fates, self.sent, self.released = clock, fates, [], Event()
        self._halves, self._done_at, self._ends = set(), None, {}

    def _far(self, message):
        fate, id_ = self.fates.get(len(self.sent)), message.metadata.message_id
        self.sent.append(payload_of(message))
        if fate == "lost":
            return None
        if fate == "half":
            self._halves.add(id_)
        elif fate == "leaves":
            del self.nodes["far"]
            return Message(Error(5), reply_to=message)
        elif fate is not None:
            self._done_at = self.clock[0] + fate
            return SILENT
        return echo("far", message)

    def push_messages(self, messages):
        ids = super().push_messages(messages)
        self._ends |= {one.metadata.message_id: (self.clock[0] + one.metadata.ttl, one) for one in messages}
        return ids

    def get_nodes(self):
        self.queued = [one for one in self.queued if self._ends[one.metadata.message_id][0] > self.clock[0]]
        if "far" in self.held and self.clock[0] >= self._done_at:
            message = self.held.pop("far")
            self.waiting[message.metadata.message_id] = echo("far", message)
        return super().get_nodes()

    def pull_messages(self, message_ids):
        (id_,) = message_ids
        if id_ in self._halves:
            self.released.wait()
        end, message = self._ends[id_]
        if self.clock[0] > end:
            return [Message(Error(3), reply_to=message)]
        return [reply for reply in super().pull_messages(message_ids) if reply is not None]


def echo(name, message):
    payload = payload_of(message)
    return Message(as_content(pack(name) if payload == HELLO else payload), reply_to=message)


@pytest.fixture
def connect(clock, monkeypatch):
    networks = []

    def connect(fates, **grid):
        if "half" in fates.values():
            monkeypatch.setattr("evenfed.sites.grid._PULL_SECONDS", 0.005)
        networks.append(Network(clock, fates, **grid))
        return networks[-1], GridLink(networks[-1])

    yield connect
    for network in networks:
        network.released.set()


def ask(link, payload, timeout=300, patient=False):
    replies = link.exchange({"far": payload, "near": payload}, timeout, patient)
    assert replies["near"] == payload
    return replies["far"]


@pytest.mark.parametrize(
    ("fates", "sent", "seconds"),
    [
        ({}, [b"1"], 0),
        ({0: "lost"}, [b"1", HELLO, b"1"], 10),
        ({0: "half"}, [b"1", HELLO, b"1"], 30),
        ({0: "lost", 1: "lost"}, [b"1", HELLO, HELLO, b"1"], 40),
        ({0: "lost", 1: "half"}, [b"1", HELLO, HELLO, b"1"], 40),
        ({0: "lost", 2: "lost"}, [b"1", HELLO, b"1", HELLO, b"1"], 20),
    ],
    ids=["nothing", "the message", "half the reply", "the probe too", "half the probe's reply", "twice"],
)
def test_what_is_lost_is_sent_again_in_the_same_round(connect, clock, fates, sent, seconds):
    network, link = connect(fates)
    assert ask(link, b"1") == b"1"
    assert (network.sent, link.rounds) == (sent, 1)
    assert seconds <= clock[0] < seconds + 10


def test_a_payload_that_never_gets_through_is_sent_three_times(connect):
    network, link = connect(dict.fromkeys((0, 2, 4), "lost"))
    assert ask(link, b"1") == "lost its connection"
    assert network.sent == [b"1", HELLO] * 3
    assert ask(link, b"2") == b"2"


def test_a_slow_site_gets_no_copy_and_no_pile_of_probes(connect, clock):
    network, link = connect({0: 200})
    assert (ask(link, b"1"), ask(link, b"2")) == (b"1", b"2")
    assert network.sent == [b"1", HELLO, b"2"]
    assert clock[0] < 205


@pytest.mark.parametrize("seconds", [30, 200], ids=["late", "after its message has expired"])
def test_a_slow_site_holds_up_one_round_and_is_back_once_it_is_done(connect, clock, seconds):
    network, link = connect({0: seconds})
    assert ask(link, b"1", 20) == "did not answer within 20 s"
    while clock[0] < seconds - 3:
        assert ask(link, b"2", 20) == BUSY
        clock[0] += 1
    assert ask(link, b"3", 20, patient=True) == b"3"
    assert [payload for payload in network.sent if payload != HELLO] == [b"1", b"3"]


def test_half_a_reply_holds_up_neither_the_others_nor_the_end_of_the_round(connect, clock):
    _, link = connect({0: "half", 1: np.inf})
    assert ask(link, b"1", 20) == "did not answer within 20 s"
    assert 20 <= clock[0] < 21
    assert ask(link, b"2", 20) == BUSY


def test_a_round_waits_for_a_site_to_connect_again_but_only_once(connect, clock, monkeypatch):
    network, link = connect({0: "leaves", 2: "leaves"})

    def sleep(seconds):
        clock[0] += seconds
        if clock[0] == 12:
            network.connect("far")

    monkeypatch.setattr("evenfed.sites.grid.sleep", sleep)
    assert ask(link, b"1") == b"1"
    assert (ask(link, b"2"), ask(link, b"3")) == ("lost its connection", "was not connected")
    assert 42 <= clock[0] < 46


def test_a_node_whose_name_was_lost_is_asked_again(connect):
    network, link = connect({0: "lost"}, registered=False)
    assert ask(link, b"1", patient=True) == b"1"
    assert network.sent == [HELLO, HELLO, HELLO, b"1"]


def test_a_message_lives_for_two_time_limits(connect):
    network, link = connect({0: np.inf})
    ask(link, b"1", 20)
    assert network.held["far"].metadata.ttl == 45


def test_an_error_in_a_pull_reaches_the_caller(connect):
    network, link = connect({})
    network.pull_messages = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        ask(link, b"1")


def test_a_run_that_loses_a_reply_in_each_round_ends_with_the_same_bits(hospitals):
    options, federated = {"algorithm": "ditto", "rounds": 3, "lr": 0.1}, hospitals.connect()
    grid, copies = federated.grid, Counter()

    def pull(ids, really=grid.pull_messages):
        return [reply for reply in really(ids) if not is_lost(reply)]

    def is_lost(reply):
        round_ = reply.metadata.group_id
        if reply.metadata.src_node_id != grid.nodes["west"].node_id or round_ not in ("2", "3", "4"):
            return False
        copies[round_] += 1
        return copies[round_] == 1

    grid.pull_messages = pull
    run = hospitals.train(federated, **options)
    hospitals.train(out=hospitals.folder / "steady", **options)
    assert (run.summary["faults"], copies) == ([], {"2": 2, "3": 2, "4": 2})
    for folder in (hospitals.folder, hospitals.folder / "west" / "runs"):
        first, second = ((folder / name / "model.safetensors").read_bytes() for name in ("steady", "run"))
        assert first == second

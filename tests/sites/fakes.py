"""A Flower `Grid` whose nodes are functions in this process, and sites behind it."""

import csv
import random
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("flwr")

from flwr.app import Error, Message
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

from evenfed.deploy.app_folder import GROUPS
from evenfed.deploy.rehearsal import at_sites, rehearsed_policy
from evenfed.deploy.rehearsal_site import hand_over, handed_site
from evenfed.deploy.site import site_on_file
from evenfed.deploy.training import Order, train_on_sites
from evenfed.options import TrainOptions, sort_keywords
from evenfed.options.data import FileOptions
from evenfed.options.deploy import SiteOptions
from evenfed.packing import pack
from evenfed.pipeline.clients import local_clients
from evenfed.pipeline.training import train_clients
from evenfed.progress import QUIET
from evenfed.sites.delivery import as_content, payload_of
from evenfed.sites.grid import GridLink
from evenfed.sites.messages import read_message
from evenfed.training.fit import needs_validation

NAMES = ("east", "north", "south", "west")
_READ = {}
SILENT = object()  # what a node returns in order never to answer


class FakeGrid(Grid):
    """Each node maps a message to a reply. Replies arrive in the seed's order.

    As in Flower, a node takes no other message while it has one in `held`.
    """

    run = set_run = create_message = None

    def __init__(self, handlers, seed=0, registered=True):
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self._random, self._ids, self._registered = random.Random(seed), count(1), registered
        self.handlers, self.nodes, self.waiting, self.held = dict(handlers), {}, {}, {}
        self.queued, self._delays = [], {}
        for name in handlers:
            self.connect(name)

    def connect(self, name):
        node, since = self._random.getrandbits(64), f"{next(self._ids):09}"
        self.nodes[name] = NodeInfo(node_id=node, name=name * self._registered, last_activated_at=since)

    def get_nodes(self):
        self._deliver()
        return self._random.sample(list(self.nodes.values()), len(self.nodes))

    def get_node_ids(self):
        return [node.node_id for node in self.get_nodes()]

    def push_messages(self, messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(next(self._ids))
            self._delays[message.metadata.message_id] = self._random.randrange(3)
        self.queued += messages
        self._deliver()
        return [message.metadata.message_id for message in messages]

    def _deliver(self):
        for message in list(self.queued):
            node = message.metadata.dst_node_id
            name = next((name for name, info in self.nodes.items() if info.node_id == node), None)
            if name is None or (name in self.held and self.held[name].metadata.dst_node_id == node):
                continue
            self.queued.remove(message)
            reply = self.handlers[name](message)
            if reply is SILENT:
                self.held[name] = message
            else:
                self.waiting[message.metadata.message_id] = reply

    def pull_messages(self, message_ids):
        for id_ in message_ids:
            self._delays[id_] -= 1
        return [self.waiting.pop(id_) for id_ in message_ids if self._delays[id_] < 0 and id_ in self.waiting]

    def send_and_receive(self, messages, *, timeout=None):
        ids = self.push_messages(list(messages))
        return [self.waiting.pop(id_) for id_ in self._random.sample(ids, len(ids)) if id_ in self.waiting]


class Federated:
    """Sites behind a fake grid. Each message meets a new `Site`, as it does under Flower's own SuperNode.

    `meddle(name, round, call, reply)` may return another reply, SILENT or a Flower `Error`.
    """

    def __init__(self, make_site, names, meddle=None, **grid):
        self.calls, self.replies = [], []

        def handler(name):
            def handle(message):
                call, payload = payload_of(message), make_site(name).reply(payload_of(message))
                changed = meddle and meddle(name, self.link.rounds, read_message(call), read_message(payload))
                if changed is SILENT:
                    return SILENT
                if isinstance(changed, Error):
                    return Message(changed, reply_to=message)
                payload = (
                    payload if changed is None else changed if isinstance(changed, bytes) else pack(changed)
                )
                self.calls.append((name, call))
                self.replies.append((name, payload))
                return Message(as_content(payload), reply_to=message)

            return handle

        self.grid = FakeGrid({name: handler(name) for name in names}, **grid)
        self.link = GridLink(self.grid)


def hospital_rows(names=NAMES, rows=70, seed=0):
    """Each site has a bias of its own, so personal models pay. A few rows lack a value or are rare."""
    random_ = np.random.default_rng(seed)
    for place, name in enumerate(names):
        for row in range(rows + 15 * place):
            age, dose, noise = random_.normal((60 + 3 * place, 5, 0), (9, 2, 0.6))
            ill = (age - 62) / 9 - (dose - 5) / 3 + (-1) ** place * 1.2 * (dose - 5) + noise > 0
            yield {
                "site": name,
                "age": f"{age:.3f}",
                "dose": "" if row in (3, 4) else f"{dose:.3f}",
                "pulse": f"{random_.normal(70, 8):.3f}",
                "ward": "rare" if row in (7, 8) else random_.choice(["a", "b", name]),
                "ill": "yes" if ill else "no",
            }


def write_csv(path, rows, without=()):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(
            file, [name for name in rows[0] if name not in without], extrasaction="ignore"
        )
        writer.writeheader()
        writer.writerows(rows)
    return path


class Hospitals:
    """A file and a folder for each site, and all rows in one file beside them."""

    def __init__(self, folder, names=NAMES, rows=None):
        self.folder, self.names, self.said = folder, names, []
        self.rows = list(hospital_rows(names)) if rows is None else rows
        self.whole = write_csv(folder / "all.csv", self.rows)
        self.own = dict.fromkeys(names, SiteOptions(threads=1))
        for name in names:
            (folder / name).mkdir()
            self.write(name, self.of(name))

    def of(self, name):
        return [dict(row) for row in self.rows if row["site"] == name]

    def write(self, name, rows, without=("site",)):
        write_csv(self.folder / f"{name}.csv", rows, without)

    def set_policy(self, text, *names):
        for name in names or self.names:
            (self.folder / name / "policy.toml").write_text(text)

    def site(self, name):
        file = self.folder / f"{name}.csv"
        site = site_on_file(name, self.folder / name, file, FileOptions(), self.own[name], self.said.append)

        def read(reading, really=site.read):  # reading would take most of these tests' time
            key = name, file.read_bytes(), repr(reading), self.own[name]
            if key not in _READ:
                _READ[key] = really(reading)
            return _READ[key]

        return replace(site, read=read)

    def connect(self, meddle=None, **grid):
        return Federated(self.site, self.names, meddle, **grid)

    def train(self, federated=None, progress=QUIET, **options):
        defaults = {"target": "ill", "sites": self.names, "out": self.folder / "run", "report": False}
        order = Order(*sort_keywords(defaults | {"round_timeout": 20} | options, *GROUPS))
        return train_on_sites((federated or self.connect()).link, order, "hospitals", progress=progress)


def rehearse(federation, folder, checkpoint=None, meddle=None, order=0, **keywords):
    """All of a rehearsal but its processes."""
    options, folders = TrainOptions(threads=1, **keywords), {}
    local = local_clients(federation, options, need_validation=needs_validation(options))
    for place, name in enumerate(federation.clients):
        folders[name] = folder / str(place)
        folders[name].mkdir(parents=True)
        own = {key: keywords[key] for key in ("model", "loss", "metric") if key in keywords}
        hand_over(folders[name], federation.subset([name]), own | {"threads": 1}, rehearsed_policy(options))
    sites = {name: handed_site(path, name) for name, path in folders.items()}
    link = Federated(sites.get, federation.clients, meddle, seed=order).link
    clients = at_sites(local, link, federation, list(folders.values()), options, QUIET)
    return train_clients(clients, options, checkpoint)


@contextmanager
def deployed_here(scratch, federation, training, options, policy):
    """Stands in for `rehearsal._deployed`, so that `--backend flower` starts no process."""
    folders = {name: scratch / name for name in federation.clients}
    own = {"model": options.model, "loss": options.loss, "threads": 1}
    for name, folder in folders.items():
        folder.mkdir()
        hand_over(folder, (training if name in training.clients else federation).subset([name]), own, policy)
    sites = {name: handed_site(folder, name) for name, folder in folders.items()}
    yield Federated(sites.get, federation.clients).link, list(folders.values())

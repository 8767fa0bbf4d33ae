"""An aggregator that the package has never heard of: whole numbers under offsets that cancel in the sum.

It hides nothing, since the server draws the offsets. It shows that sums need only the seam.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import evenfed
from evenfed.exchange import Gradients, SecondMoments
from evenfed.exchange.aggregator import Aggregator, Encoding
from evenfed.exchange.checks import expect_array
from evenfed.options import TrainOptions
from evenfed.packing import message
from evenfed.pipeline.clients import local_clients
from evenfed.pipeline.training import train_clients
from tests.runs.helpers import CLINICS

UNIT = 2.0**-32
OPTIONS = {"model": "logistic", "q": 2, "l2": 0.01, "weighting": "size", "personalize": False}


@message
@dataclass(frozen=True)
class Offsets(Aggregator, Encoding):
    offset: int = 0

    def encodings(self, senders, log_scale):
        offsets = np.random.default_rng().integers(2**56, 2**57, len(senders))
        return [replace(self, offset=int(offset)) for offset in offsets - np.roll(offsets, 1)]

    def encode(self, term, log_weight, part):
        return np.rint(term * np.exp(log_weight) / UNIT).astype(np.int64) + self.offset

    def check(self, encoded, part):
        return expect_array(encoded, part.shape, np.int64) is encoded

    def add(self, encoded, log_weights, part):
        return np.sum(encoded, axis=0) * UNIT / np.exp(log_weights.max())


class Forgetful(Offsets):
    def encode(self, term, log_weight, part):
        return super().encode(term, 0.0, part)


@pytest.fixture(scope="module")
def data():
    whole = evenfed.read(CLINICS, client="clinic", target="readmitted", drop="patient")
    return whole.subset(whole.clients[:5])


def through(aggregator, clients, *rest):
    clients.backend.aggregator = aggregator
    return train_clients(clients, *rest)


def gap_from_plain(data, run):
    return abs(run.predict_proba(CLINICS) - evenfed.train(data, **OPTIONS).predict_proba(CLINICS)).max()


def test_one_process_finds_the_plain_model_and_does_depend_on_the_aggregator(data):
    options = TrainOptions(**OPTIONS)
    right, wrong = (
        through(kind(), local_clients(data, options, need_validation=True), options)
        for kind in (Offsets, Forgetful)
    )
    assert gap_from_plain(data, right) < 1e-4
    assert gap_from_plain(data, wrong) > 1e-2


def test_trees_grow_from_sums_that_the_aggregator_hides(data):
    settings = {"model": "trees", "set": {"trees": 5, "depth": 3}}
    options = TrainOptions(**OPTIONS | settings)
    run = through(Offsets(), local_clients(data, options, need_validation=True), options)
    assert run.model["trees"] == evenfed.train(data, **OPTIONS | settings).model["trees"]


def test_sites_find_the_plain_model_and_send_only_encoded_terms(data, tmp_path, monkeypatch):
    from tests.sites import fakes

    sent = []
    monkeypatch.setattr(fakes, "train_clients", lambda *given: through(Offsets(), *given))
    run = fakes.rehearse(
        data,
        tmp_path,
        meddle=lambda name, round_, call, reply: sent.extend(getattr(reply, "replies", ())),
        **OPTIONS,
    )
    assert gap_from_plain(data, run) < 1e-4
    assert run.summary["faults"] == []
    terms = [reply.gradient for reply in sent if isinstance(reply, Gradients)]
    terms += [reply.gram for reply in sent if isinstance(reply, SecondMoments)]
    assert len(terms) > 50
    assert np.median([abs(term * UNIT).min() for term in terms]) > 1e5

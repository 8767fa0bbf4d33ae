"""A request that the package has never heard of: the normal equations. It declares its parts, and no more."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import evenfed
from evenfed.data.prepared import rows_in
from evenfed.engine.fitted import Fitted
from evenfed.exchange import Indexes, Vector
from evenfed.exchange.aggregator import Summed
from evenfed.exchange.request import CohortRequest, Listed
from evenfed.families.linear import Linear
from evenfed.packing import message
from evenfed.registry import FAMILIES

CLIENTS = np.repeat(list("abcd"), [40, 60, 80, 100])
X = np.random.default_rng(0).normal(size=(len(CLIENTS), 3))
Y = X @ [1.0, -2.0, 0.5] + 3 * (CLIENTS == "b") + np.random.default_rng(1).normal(size=len(X))
TESTED = np.arange(len(X)) % 4 == 0


@message
@dataclass
class Products:
    clients: Indexes
    largest: Vector
    xx: Vector
    xy: Vector


@message
@dataclass
class NormalEquations(CohortRequest):
    clients: Indexes

    reply = Products

    def parts(self, setup):
        size = setup.model.size
        return {
            "largest": Listed(low=0, fault="sent a negative size"),
            "xx": Summed((size, size)),
            "xy": Summed((size,)),
        }

    def answer(self, backend):
        spans, data = backend.spans["train+validation"][self.clients], backend.data
        x, y = (
            np.insert(data.inputs.values[rows_in(spans)], 0, 1, axis=1).astype(float),
            data.target[rows_in(spans)],
        )
        largest = np.array([abs(data.target[first:stop]).max() for first, stop in spans], float)
        return Products(self.clients, largest, x.T @ x, x.T @ y)


class InOneRound(Linear):
    def auto(self, engine, options):
        (products,) = engine.ask([NormalEquations(engine.roster.everyone)])
        largest = dict(zip(np.take(engine.roster.names, products.clients), products.largest, strict=True))
        return Fitted(np.linalg.solve(products.xx, products.xy), settings=largest)


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setitem(FAMILIES, "linear", InOneRound())
    return evenfed.Federation.from_arrays(X, Y, CLIENTS, split=np.where(TESTED, "test", "train"))


def assert_is_least_squares(run, names):
    rows, design = ~TESTED & np.isin(CLIENTS, list(names)), np.insert(X, 0, 1, axis=1)
    np.testing.assert_allclose(run.predict(X), design @ np.linalg.lstsq(design[rows], Y[rows])[0], atol=1e-4)
    assert "".join(run.summary["settings"]) == names
    assert run.summary["rounds"] == 1


def test_one_process_and_sites_give_the_same_reply(data, tmp_path):
    from tests.sites.fakes import rehearse

    here, at_sites = evenfed.train(data, model="linear"), rehearse(data, tmp_path)
    assert_is_least_squares(here, "abcd")
    assert_is_least_squares(at_sites, "abcd")
    assert at_sites.summary["settings"] == pytest.approx(here.summary["settings"])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda reply: replace(reply, xy=reply.xy[1:]), "sent numbers of the wrong shape"),
        (lambda reply: replace(reply, xx=reply.xx * np.nan), "sent numbers that are not finite"),
        (lambda reply: replace(reply, largest=-reply.largest), "sent a negative size"),
        (lambda reply: reply.xx, "sent a reply of the wrong form"),
    ],
)
def test_a_site_whose_reply_is_unsound_is_named_and_left_out_of_the_sums(data, tmp_path, spoil, reason):
    from tests.sites.fakes import rehearse

    def meddle(name, round_, call, answers):
        return replace(answers, replies=[spoil(answers.replies[0])]) if (name, round_) == ("b", 2) else None

    run = rehearse(data, tmp_path, meddle=meddle)
    assert run.summary["faults"] == [{"client": "b", "round": 1, "reason": reason}]
    assert_is_least_squares(run, "acd")

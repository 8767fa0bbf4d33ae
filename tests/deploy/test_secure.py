"""Secure sums, policies and records, with real Flower processes on loopback."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("flwr")

import evenfed
from evenfed.deploy.training import run_deployment
from evenfed.engine.checkpoint import Checkpoint
from evenfed.exchange.masks import MaskedTerm
from evenfed.packing import records_in
from evenfed.progress import QUIET
from evenfed.sites.grid import GridLink
from evenfed.sites.messages import Ask, Open, read_message
from tests.deploy.real import wait_for
from tests.sites.fakes import NAMES, Error, Hospitals
from tests.sites.test_private import SCHEMA
from tests.sites.wiretap import assert_only_masked_vectors, assert_record_matches, seeds_opened

pytestmark = pytest.mark.long
NAMED = {"target": "ill", "algorithm": "qfedavg", "rounds": 3, "lr": 0.1, "eval_every": 0}


class Wiretap:
    """Keeps the server's messages. `before(payloads)` is called ahead of each exchange."""

    def __init__(self, monkeypatch):
        self.calls, self.replies, self.exchanges, self.before = [], [], 0, lambda payloads: None

        def exchange(link, payloads, *rest, unseen=GridLink.exchange):
            self.before(payloads)
            received = unseen(link, payloads, *rest)
            self.exchanges += 1
            for name, reply in received.items():
                if isinstance(reply, bytes):
                    self.calls.append((name, payloads[name]))
                    self.replies.append((name, reply))
            return received

        monkeypatch.setattr(GridLink, "exchange", exchange)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"algorithm": "qfedavg", "rounds": 10},
        {"algorithm": "afl", "rounds": 10},
        {"model": "mlp", "hidden": "8", "algorithm": "qfedavg", "rounds": 10, "lr": 0.05},
        {"model": "trees"},
    ],
    ids=["auto", "qfedavg", "afl", "network", "trees"],
)
def test_a_secure_rehearsal_gives_the_plain_probabilities(shared, monkeypatch, options):
    file, tap = shared / "heart" / "heart.csv", Wiretap(monkeypatch)
    data = evenfed.read(file, client="hospital", target="disease")
    plain = evenfed.train(data, backend="flower", **options)
    clear, tap.calls, tap.replies = tap.exchanges, [], []
    secure = evenfed.train(data, backend="flower", secure=True, **options)
    gap, masked = np.abs(secure.predict_proba(file) - plain.predict_proba(file)).max(), tap.exchanges - clear
    print(f"{options}: largest gap {gap:.1e}, {masked} exchanges against {clear}")
    assert gap < 2e-4
    assert masked <= 2 * clear
    assert secure.summary["faults"] == []
    assert assert_only_masked_vectors(tap.calls, tap.replies) > 40


@pytest.fixture
def joined(deployment, cli, tmp_path):
    """Four sites that know each other's keys. Their rows need no holding back."""
    deployment.hospitals = hospitals = Hospitals(tmp_path)
    evenfed.train(hospitals.whole, client="site", **NAMED)
    cli("deploy", "init", "fed", "--sites", ",".join(NAMES), "--server", deployment.address)
    for name in NAMES:
        Path(f"fed/sites/{name}/policy.toml").write_text("min_rows = 1\nrequire_secure = true\n")
        Path(f"fed/sites/{name}/peers").symlink_to(tmp_path / "fed/server/keys")
    deployment.server = deployment.deploy("server", "fed")
    deployment.sites = {name: deployment.join(name) for name in NAMES}
    deployment.server.says("connected.", len(NAMES))
    return deployment


def run(name, **options):
    return run_deployment(Path("fed"), NAMED | {"out": Path(name), "round_timeout": 40} | options, QUIET)


def test_a_policy_refuses_and_the_record_matches_a_run_that_is_resumed(joined, monkeypatch):
    def stop(payloads):
        if tap.exchanges == 7:
            tap.before = lambda _: None
            raise KeyboardInterrupt

    tap, line = Wiretap(monkeypatch), r"policy.toml, line 2: require_secure = true"
    with pytest.raises(evenfed.InputError, match=line):
        run("plain")
    joined.sites["east"].says(line)
    tap.before = stop
    monkeypatch.setattr(Checkpoint, "due", lambda _: True)
    with pytest.raises(KeyboardInterrupt):
        run("secure", secure=True)
    resumed = run("secure", secure=True, resume=True)
    here = evenfed.train(joined.hospitals.whole, client="site", **NAMED)
    np.testing.assert_allclose(resumed.model["weight"], here.model["weight"], atol=1e-6)
    assert_only_masked_vectors(tap.calls, tap.replies)
    for name in NAMES:
        sent = [payload for site, payload in tap.replies if site == name]
        lines = assert_record_matches(Path("fed/sites", name), sent)
        assert (lines[0]["kind"], len({line["run"] for line in lines})) == ("refusal", 3)


@pytest.mark.parametrize("moment", ["before", "after", "late"])
def test_a_site_is_killed_around_its_masked_vector_and_then_another(joined, monkeypatch, moment):
    north, tap, asked = joined.sites["north"].process, Wiretap(monkeypatch), []

    def strike(payloads):
        call = read_message(next(iter(payloads.values())))
        if isinstance(call, Ask) and getattr(call.orders[0][0], "round", None) == 1:
            asked.append(call.orders[0][1].number)
        if len(asked) == 1 and isinstance(call, Open if moment == "after" else Ask):
            north.send_signal(signal.SIGSTOP if moment == "late" else signal.SIGKILL)
        elif len(asked) == 2 and moment == "late" and north.poll() is None:
            lines = len(record())
            north.send_signal(signal.SIGCONT)
            wait_for(lambda: len(record()) > lines, "the late term")
            assert [line["masked"] for line in record()[lines:] if line["kind"] == "update"] == [True]
            north.kill()
            north.wait()

    def record():
        return [json.loads(line) for line in Path("fed/sites/north/sent.jsonl").read_text().splitlines()]

    def without_north(name, round_, call, reply):
        return Error(8) if name == "north" and round_ > 2 + (moment == "after") else None

    expected = joined.hospitals.train(joined.hospitals.connect(without_north), **NAMED)
    tap.before, tap.calls, tap.replies = strike, [], []
    found = run("secure", secure=True)
    np.testing.assert_allclose(found.model["weight"], expected.model["weight"], atol=1e-6)
    opened = {sealed.number for sealed in seeds_opened(tap.calls, tap.replies)}
    assert [number in opened for number in asked] == ([True] if moment == "after" else [False, True])

    def kill_south(payloads):
        if records_in([read_message(payload) for _, payload in tap.replies[-1:]], MaskedTerm):
            joined.sites["south"].process.kill()

    tap.before = kill_south
    with pytest.raises(evenfed.TrainingError, match="--secure needs three sites"):
        run("two", secure=True, sites=("east", "south", "west"))


def test_a_private_run_is_resumed_within_a_policy_of_exactly_its_epsilon(joined, monkeypatch, cli):
    def stop(payloads):
        if tap.exchanges == 7:
            tap.before = lambda _: None
            raise KeyboardInterrupt

    Path("schema.toml").write_text(SCHEMA)
    Path("fed/sites/east/policy.toml").write_text("max_epsilon = 2\n")
    tap = Wiretap(monkeypatch)
    tap.before, private = stop, {"epsilon": 2, "schema": "schema.toml", "secure": True, "rounds": 2}
    with pytest.raises(KeyboardInterrupt):
        run("private", **private)
    summary = run("private", resume=True, **private).summary
    assert (summary["faults"], summary["privacy"]["noise_by"]) == ([], "all sites together")
    assert evenfed.load("fed/sites/east/runs/private").summary["privacy"] == summary["privacy"]
    with pytest.raises(evenfed.InputError, match=r'"east" forbids spending ε = 2\.9.*no room left'):
        run("again", **private)
    assert "have spent ε = 2 at δ = 1e-05" in cli("deploy", "preview", "fed/sites/east", "east.csv").out


def test_a_private_rehearsal_learns(shared, cli):
    file = shared / "heart" / "heart.csv"
    cli("schema", file, "--out", "heart.toml")
    options = {"epsilon": 5, "schema": "heart.toml", "rounds": 5, "backend": "flower", "q": 1}
    run = evenfed.train(file, client="hospital", target="disease", **options)
    truth = evenfed.read(file, client="hospital", target="disease").target
    assert run.summary["backend"] == "flower" and np.mean(run.predict(file) == run.classes[truth]) > 0.74

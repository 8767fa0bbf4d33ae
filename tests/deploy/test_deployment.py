"""Real Flower processes on loopback. The first test is the short one; `make test-long` runs the others."""

import json
import shutil
import signal
import ssl
import sys
from pathlib import Path
from threading import Timer
from time import monotonic

import numpy as np
import pytest

pytest.importorskip("flwr")

import evenfed
from evenfed.deploy.folders import Address
from evenfed.deploy.processes import check_port, free_port
from evenfed.deploy.training import run_deployment
from evenfed.exchange.checks import NEGATIVE_LOSS, NOT_FINITE, WRONG_COUNT, WRONG_SHAPE
from evenfed.progress import Progress
from evenfed.sites.grid import GridLink
from tests.deploy.real import allow_all_rows, wait_for
from tests.sites.fakes import Hospitals
from tests.sites.searching import assert_no_rows

DITTO = {"target": "ill", "algorithm": "ditto", "lr": 0.1, "eval_every": 0}
SITES = ("east", "north", "south")


def flags(**options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def assert_as_in_one_process(hospitals, run_name, **options):
    alone = evenfed.train(hospitals.whole, client="site", threads=1, **options)
    for name in hospitals.names:
        own, file = evenfed.load(f"fed/sites/{name}/runs/{run_name}"), f"{name}.csv"
        np.testing.assert_allclose(own.predict_proba(file), alone.predict_proba(file, name), atol=1e-4)
    shared = evenfed.load(f"runs/{run_name}").predict_proba(hospitals.whole)
    np.testing.assert_allclose(shared, alone.predict_proba(hospitals.whole, shared=True), atol=1e-4)


def status_of(deployment, route, source):
    import httpx

    trust = ssl.create_default_context(cafile="fed/server/ca.crt")
    with httpx.Client(
        transport=httpx.HTTPTransport(verify=trust, local_address=source), timeout=120
    ) as client:
        headers = {"content-type": "application/protobuf"}
        return client.post(f"https://{deployment.address}{route}", headers=headers).status_code


def test_two_sites_train_over_tls_and_strangers_are_refused(deployment, cli, tmp_path):
    hospitals = Hospitals(tmp_path, SITES[:2])
    evenfed.train(hospitals.whole, client="site", rounds=1, **DITTO)  # compiles the kernels once, for all
    cli("deploy", "init", "fed", "--sites", "east,north", "--server", deployment.address, "--own-keys")
    cli("deploy", "init", "other", "--sites", "east", "--server", deployment.address)
    for name in hospitals.names:
        cli("deploy", "key", f"fed/sites/{name}")
        allow_all_rows(name)
    shutil.copy("fed/sites/east/east.pub", "fed/server/keys")
    server, east = deployment.deploy("server", "fed"), deployment.join("east")
    server.says('Sites that may join: "east".')

    unregistered = cli("deploy", "join", "fed/sites/north", "north.csv")
    assert unregistered.status == 2
    assert 'refused "north": its key is not registered' in unregistered.err
    shutil.copy("fed/sites/east/site.key", "other/sites/east")
    distrustful = cli("deploy", "join", "other/sites/east", "east.csv")
    assert distrustful.status == 2
    assert "its certificate is not from the CA in other/sites/east/ca.crt" in distrustful.err
    if sys.platform == "linux":  # where a second loopback address stands in for another machine
        assert status_of(deployment, "/v1/control/list-nodes", "127.0.0.1") == 200
        assert status_of(deployment, "/v1/control/list-nodes", "127.0.0.2") == 403

    shutil.copy("fed/sites/north/north.pub", "fed/server/keys")
    server.says('Sites that may join: "east" and "north".')
    north = deployment.join("north")
    trained = cli("deploy", "run", "fed", "--json", *flags(rounds=2, round_timeout=900, **DITTO))
    assert trained.status == 0, trained.err
    assert json.loads(trained.out)["faults"] == []
    assert_as_in_one_process(hospitals, "fed-1", rounds=2, **DITTO)

    for command in (east, north, server):
        command.process.send_signal(signal.SIGINT)
    for command in (east, north, server):
        command.ends(130)
    assert deployment.survivors() == []


@pytest.fixture
def running(deployment, cli, tmp_path):
    """Three sites that have joined their server."""
    deployment.hospitals = Hospitals(tmp_path, SITES)
    evenfed.train(deployment.hospitals.whole, client="site", rounds=1, **DITTO)
    cli("deploy", "init", "fed", "--sites", ",".join(SITES), "--server", deployment.address)
    allow_all_rows(*SITES)
    deployment.server = deployment.deploy("server", "fed")
    deployment.sites = {name: deployment.join(name) for name in SITES}
    wait_for(lambda: all("SuperNode ID" in log_of(name) for name in SITES), "the sites to connect")
    return deployment


def log_of(name):
    log = Path(f"fed/sites/{name}/supernode.log")
    return log.read_text() if log.exists() else ""


class Script(Progress):
    """Does something after certain rounds."""

    def __init__(self, after):
        self.after, self.rounds = after, 0

    def advance(self, steps=1):
        self.rounds += steps
        self.after.pop(self.rounds, lambda: None)()


def run_with(script, **options):
    return run_deployment(Path("fed"), options, Script(script)).summary


@pytest.mark.long
def test_a_killed_site_and_a_slow_one_are_named_and_come_back_and_two_stop_the_run(running):
    north, south = running.sites["north"].process, running.sites["south"].process

    def kill_north_in_the_next_round():
        north.send_signal(signal.SIGSTOP)
        Timer(5, north.kill).start()

    def bring_north_back():
        running.join("north").says("Joined")
        wait_for(lambda: "Receiving" not in log_of("north") and "SuperNode ID" in log_of("north"), "north")

    def wake_south():
        sent = log_of("south").count("Sent successfully")
        south.send_signal(signal.SIGCONT)
        wait_for(lambda: log_of("south").count("Sent successfully") > sent, "the late reply")

    script = {
        3: kill_north_in_the_next_round,
        4: bring_north_back,
        7: lambda: south.send_signal(signal.SIGSTOP),
        8: wake_south,
    }
    options = {"target": "ill", "q": 1, "l2": 0.01, "weighting": "size", "personalize": False}
    summary = run_with(script, round_timeout=45, **options)
    assert [(fault["client"], fault["round"]) for fault in summary["faults"]][:1] == [("north", 4)]
    assert [fault["client"] for fault in summary["faults"]] == ["north", "south"]
    assert summary["faults"][1]["reason"] == "did not answer within 45 s"
    assert "did not answer within 45 s" in Path("runs/fed-1/report.html").read_text()
    assert all(entry["score"] is not None for entry in summary["clients"])
    steady = evenfed.train(running.hospitals.whole, client="site", model="logistic", **options)
    found = evenfed.load("runs/fed-1").predict_proba("all.csv")
    np.testing.assert_allclose(found, steady.predict_proba("all.csv"), atol=3e-3)

    started = []
    script = {1: lambda: (south.kill(), running.sites["east"].process.kill(), started.append(monotonic()))}
    with pytest.raises(evenfed.TrainingError, match=r'quorum of 2 sites: .*"east" .*"south" '):
        run_with(script, rounds=5, round_timeout=45, **DITTO)
    assert monotonic() - started[0] < 2 * 45 + 30


@pytest.mark.long
def test_a_killed_server_resumes_from_its_last_round(running):
    command = ["run", "fed", *flags(rounds=6, round_timeout=900, **DITTO)]
    first = running.deploy(*command)
    wait_for(lambda: "ROUND 5]" in log_of("east"), "the fourth round of training")
    for process in (first.process, running.server.process):
        process.kill()
    wait_for(lambda: is_free(running.address), "the SuperLink to follow its parent")
    running.deploy("server", "fed").says("Sites that may join")
    running.deploy(*command, "--resume").ends(0)
    # The description, three rounds of training or one more, validation, the test rows and the delivery.
    assert log_of("east").count("Receiving") in (7, 8)
    assert_as_in_one_process(running.hospitals, "fed-1", rounds=6, **DITTO)


# `evenfed deploy join`, at a site that spoils three rounds of training and its validation counts.
SPOILING_SITE = """
import sys
from evenfed.backends.compiled import CompiledBackend
from evenfed.cli import main

def train(backend, request, honest=CompiledBackend.train):
    reports = honest(backend, request)
    if request.round == 0:
        reports.updates[0, 0] = float("nan")
    if request.round == 1:
        reports.updates = reports.updates[:, 1:]
    if request.round == 2:
        reports.losses *= -1
    return reports

def evaluate(backend, request, honest=CompiledBackend.evaluate):
    tally = honest(backend, request)
    tally.counts = tally.counts * (-1 if request.part == "validation" else 1)
    return tally

CompiledBackend.train, CompiledBackend.evaluate = train, evaluate
main(sys.argv[1:])
"""


@pytest.mark.long
def test_unsound_replies_are_named_and_no_message_holds_a_row(running, monkeypatch):
    running.sites["north"].process.send_signal(signal.SIGINT)
    running.sites["north"].ends(130)
    running.start("python", "-c", SPOILING_SITE, "deploy", "join", "fed/sites/north", "north.csv").says(
        "Joined"
    )
    wait_for(lambda: "terminated" not in log_of("north") and "SuperNode ID" in log_of("north"), "north")
    calls, replies = [], []

    def exchange(link, payloads, *rest, unseen=GridLink.exchange):
        received = unseen(link, payloads, *rest)
        calls.extend(payloads.values())
        replies.extend(received.values())
        return received

    monkeypatch.setattr(GridLink, "exchange", exchange)
    summary = run_with({}, target="ill", algorithm="qfedavg", rounds=4, eval_every=0, round_timeout=900)
    assert [(fault["client"], fault["reason"]) for fault in summary["faults"]] == [
        ("north", reason) for reason in (NOT_FINITE, WRONG_SHAPE, NEGATIVE_LOSS, WRONG_COUNT)
    ]
    assert len(replies) == 3 * 9
    assert_no_rows(calls, replies, running.hospitals.rows, evenfed.load("runs/fed-1")._stored.encoder)


def is_free(address):
    try:
        check_port(Address.parse(address))
    except evenfed.InputError:
        return False
    return True


@pytest.mark.long
def test_the_app_runs_with_plain_flwr_run_and_a_plain_supernode(deployment, cli, tmp_path):
    hospitals = Hospitals(tmp_path, SITES[:2])
    evenfed.train(hospitals.whole, client="site", rounds=1, **DITTO)
    cli("deploy", "init", "fed", "--sites", "east,north", "--server", deployment.address)
    allow_all_rows(*hospitals.names)
    deployment.deploy("server", "fed").says("Sites that may join")
    deployment.join("east")
    site = tmp_path / "fed" / "sites" / "north"
    plain = flags(superlink=deployment.address, root_certificates=site / "ca.crt", port=free_port())
    plain += flags(auth_supernode_private_key=site / "site.key", host="127.0.0.1")
    plain += flags(node_config=f"name='north' folder='{site}' data='{tmp_path / 'north.csv'}'")
    node = deployment.start("flower-supernode", *plain, FLWR_HOME=str(site))
    config = "target='ill' algorithm='ditto' lr=0.1 rounds=2 round-timeout=900"
    submitted = deployment.start("flwr", "run", "fed/app", "--stream", "-c", config, FLWR_HOME="fed/server")
    assert "Saved the run in" in submitted.ends(0)
    assert_as_in_one_process(hospitals, "federation-1", rounds=2, **DITTO)
    node.process.terminate()
    node.ends(0)

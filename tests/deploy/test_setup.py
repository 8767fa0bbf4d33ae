"""The deploy commands, as far as they go without starting Flower."""

import asyncio
import importlib.metadata
import socket
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.runs.helpers import TRAIN, listing, refused
from tests.sites.fakes import FakeGrid, Hospitals

pytest.importorskip("flwr")

from flwr.app import Context, RecordDict
from flwr.cli.config_utils import load_and_validate

import evenfed
from evenfed.deploy import apps, keys
from evenfed.deploy.folders import Address
from evenfed.deploy.guard import SitesOnly

INIT = ["deploy", "init", "fed", "--sites", "east,Zürich 2"]


def test_init_gives_each_site_only_its_own_key_and_the_server_only_public_ones(cli):
    assert cli(*INIT).status == 0
    assert listing("fed/server/keys") == ["Zürich 2.pub", "east.pub"]
    for name in ("east", "Zürich 2"):
        assert listing(f"fed/sites/{name}") == ["ca.crt", "policy.toml", "site.json", "site.key"]
        private = keys.read_private_key(Path(f"fed/sites/{name}/site.key"))
        assert private.public_key() == keys.read_public_key(Path(f"fed/server/keys/{name}.pub"))
    secrets = [
        path for path in Path("fed").rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()
    ]
    assert len(secrets) == 3
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}


def test_a_site_makes_its_own_key_and_never_loses_one_unasked(cli):
    cli(*INIT, "--own-keys")
    assert listing("fed/server/keys") == []
    Path("east.csv").write_text("x,y\n1,2\n")
    refused(cli("deploy", "join", "fed/sites/east", "east.csv"), "no key yet", "evenfed deploy key")
    assert "east.pub" in cli("deploy", "key", "fed/sites/east").err
    key = Path("fed/sites/east/site.key")
    first = key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    refused(cli("deploy", "key", "fed/sites/east"), "--overwrite")
    assert key.read_bytes() == first
    cli("deploy", "key", "fed/sites/east", "--overwrite")
    assert key.read_bytes() != first
    assert keys.read_private_key(key).public_key() == keys.read_public_key(key.with_name("east.pub"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["init", "other"], ["--sites"]),
        (["init", "other", "--sites", "a,../b"], ['"../b"']),
        (["init", "other", "--sites", "a,A"], ["twice"]),
        (["init", "other", "--sites", "a", "--server", "https://hub"], ["HOST:PORT"]),
        (["init", "fed", "--sites", "a"], ["already holds a deployment"]),
        (["server", "nowhere"], ["server.json does not exist", "deploy init"]),
        (["join", "fed", "x.csv"], ["site.json does not exist"]),
        (["join", "fed/sites/east", "x.csv"], ["x.csv does not exist"]),
        (["join", "fed/sites/east", "x.csv", "--model", "mlp"], ["package.module:factory"]),
        (["run", "fed", "--algorithm", "fedavgg"], ['Did you mean "fedavg"']),
        (["run", "fed", "--round-timeout", "0"], ["--round-timeout must be above 0"]),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, words):
    cli(*INIT)
    refused(cli("deploy", *arguments), *words)
    assert not Path("other").exists()


def test_a_busy_port_and_a_server_that_is_not_running_get_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        cli(*INIT, "--server", f"127.0.0.1:{port}")
        refused(cli("deploy", "server", "fed"), f"Port {port}", "in use")
    with socket.socket() as closed:  # holds the port without listening
        closed.bind(("127.0.0.1", port))
        refused(cli("deploy", "run", "fed", "--target", "y"), "not running", "evenfed deploy server fed")


def test_a_missing_extra_gets_one_line(cli, monkeypatch):
    def version(name, installed=importlib.metadata.version):
        if name == "flwr":
            raise importlib.metadata.PackageNotFoundError(name)
        return installed(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    others = ("deploy key east", "deploy server fed", "deploy join east east.csv", "deploy run fed")
    for command in (INIT, *map(str.split, others), [*TRAIN, "--backend", "flower"]):
        refused(cli(*command), "Install the extra [flower] with")


def test_more_clients_than_a_rehearsal_holds_get_one_line(cli):
    refused(cli("train", "--backend", "flower"), "16 clients at most", "has 100")
    assert not Path("runs").exists()


def test_the_check_for_flower_and_the_size_of_a_rehearsal_need_no_flower():
    code = "import sys, evenfed.cli, evenfed.deploy.rehearsal; sys.exit('flwr' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("server", "interface"),
    [
        ("127.0.0.1:8000", "127.0.0.1"),
        ("localhost:8000", "127.0.0.1"),
        ("[::1]:8000", "::1"),
        ("Hub.example.org:443", "0.0.0.0"),
        ("[2001:db8::1]:443", "::"),
    ],
)
def test_the_server_listens_beyond_its_machine_only_if_its_address_does(server, interface):
    address = Address.parse(server)
    assert (str(address), address.interface) == (server.lower(), interface)


@pytest.mark.parametrize(
    ("caller", "path", "status"),
    [
        ("127.0.0.1", "/v1/control/start-run", 200),
        ("192.0.2.7", "/v1/fleet/pull-messages", 200),
        ("192.0.2.7", "/v1/control/start-run", 403),
        ("192.0.2.7", "/v1/runtime/acquire-task", 403),
    ],
)
def test_other_machines_reach_only_the_routes_of_sites(caller, path, status):
    sent = []

    async def send(event):
        sent.append(event)

    async def superlink(scope, receive, send):
        await send({"status": 200})

    asyncio.run(SitesOnly(superlink)({"type": "http", "client": (caller, 1), "path": path}, None, send))
    assert sent[0]["status"] == status


def test_the_app_is_valid_and_trains_by_its_run_configuration(cli, tmp_path):
    hospitals = Hospitals(tmp_path, ("east", "west"))
    cli("deploy", "init", "fed", "--sites", "east,west")
    project = Path("fed/app/pyproject.toml")
    assert load_and_validate(project.resolve(), check_module=False)[1] == []
    config = tomllib.loads(project.read_text())["tool"]["flwr"]["app"]["config"]
    chosen = {"target": "ill", "algorithm": "term", "set": "t=2", "rounds": 1, "lr": 0.1, "report": False}
    assert chosen.keys() < config.keys()

    def node(name):
        own = {"name": name, "folder": name, "data": f"{name}.csv", "delimiter": ","}
        return lambda message: apps.client_app(message, Context(1, 2, own, RecordDict(), {}))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evenfed.sites.grid.sleep", lambda _: None)
        grid = FakeGrid({name: node(name) for name in hospitals.names})
        apps.server_app(grid, Context(1, 1, {}, RecordDict(), config | chosen))
    expected = evenfed.train(hospitals.whole, client="site", **chosen)
    assert evenfed.load("runs/federation-1").model["weight"] == pytest.approx(expected.model["weight"])
    assert evenfed.load("east/runs/federation-1").summary["settings"] == {"t": 2}

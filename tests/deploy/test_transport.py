"""What lies between evenfed and Flower: versions, platforms, proxies, forwarded addresses and clocks."""

import ast
import asyncio
import importlib.metadata
import os
import re
import runpy
import ssl
import sys
import urllib.request
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("flwr")


import httpx
from flwr.common.constant import SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE, ErrorCode
from flwr.supercore.constant import TaskType

import evenfed
from evenfed.deploy import joining, runtime
from evenfed.deploy.folders import Address
from evenfed.deploy.guard import SitesOnly
from evenfed.deploy.processes import Child
from evenfed.sites import delivery
from tests.deploy.real import wait_for
from tests.runs.helpers import TRAIN, refused

SOURCE = Path(evenfed.__file__).parent
PUBLIC = ("flwr.app", "flwr.clientapp", "flwr.common", "flwr.serverapp", "flwr.serverapp.strategy")
COMMANDS = [
    *map(str.split, ["deploy init fed --sites a", "deploy key a", "deploy server fed", "deploy run fed"]),
    ["deploy", "join", "a", "a.csv"],
    [*TRAIN, "--backend", "flower"],
]


def internal_imports(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (one.name for one in node.names if one.name.startswith("flwr."))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "flwr":
            exported = importlib.import_module(node.module).__all__ if node.module in PUBLIC else ()
            if any(one.name not in exported for one in node.names):
                yield node.module


def test_only_one_file_imports_what_flower_does_not_export():
    found = {str(file.relative_to(SOURCE)): len([*internal_imports(file)]) for file in SOURCE.rglob("*.py")}
    assert {file: count for file, count in found.items() if count} == {"deploy/runtime.py": 12}


def test_the_constants_that_flower_does_not_export_have_its_values():
    codes = vars(ErrorCode)
    assert [*delivery.APP_FAILED, delivery.APP_CRASHED, *delivery._UNAVAILABLE] == [
        codes[name]
        for name in (
            *("LOAD_CLIENT_APP_EXCEPTION", "CLIENT_APP_RAISED_EXCEPTION", "CLIENT_APP_CRASHED"),
            *("MESSAGE_UNAVAILABLE", "REPLY_MESSAGE_UNAVAILABLE", "NODE_UNAVAILABLE"),
        )
    ]
    assert (runtime._SERVER_APP, runtime._CLIENT_APP) == (TaskType.SERVER_APP, TaskType.CLIENT_APP)
    assert joining._MOST_AHEAD == delivery._CLOCK_SECONDS == SYSTEM_TIME_TOLERANCE
    assert joining._MOST_BEHIND == SYSTEM_TIME_TOLERANCE + TIMESTAMP_TOLERANCE


def test_another_version_of_flower_is_named_before_an_import_can_fail(cli, monkeypatch):
    installed = importlib.metadata.version
    monkeypatch.setattr("importlib.metadata.version", lambda x: "1.43.0" if x == "flwr" else installed(x))
    monkeypatch.setitem(sys.modules, "flwr.cli.build", None)
    for command in COMMANDS:
        refused(cli(*command), "need Flower 1.42, not 1.43.0")
    with pytest.raises(evenfed.InputError, match=r"need Flower 1\.42, not 1\.43\.0"):
        runpy.run_path(runtime.__file__)


def test_windows_is_refused_with_the_platforms_that_work(cli, monkeypatch):
    monkeypatch.setattr("evenfed.deploy.sys", SimpleNamespace(platform="win32"))
    for command in COMMANDS:
        refused(cli(*command), "Linux", "macOS", "WSL")
    assert not Path("fed").exists()


@pytest.fixture(params=["settings", "variables"])
def proxy(request, monkeypatch):
    """A proxy in the system's settings, which Python reads as it does on macOS, or in the environment."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    system = dict.fromkeys(("http", "https"), "http://proxy.invalid:3128")
    if request.param == "variables":
        monkeypatch.setenv("HTTP_PROXY", system.pop("http"))
        monkeypatch.setenv("https_proxy", system.pop("https"))
        monkeypatch.setenv("NO_PROXY", "near.invalid")
    for module in ("httpx._utils", "evenfed.deploy.proxies"):
        monkeypatch.setattr(
            f"{module}.getproxies", lambda: urllib.request.getproxies_environment() or dict(system)
        )
    return request.param


def assert_only_other_machines_are_proxied(client, proxy):
    def is_proxied(url):  # nothing is sent
        return client._transport_for_url(httpx.URL(url)) is not client._transport

    assert is_proxied("https://hub.invalid:8000")
    assert is_proxied("https://near.invalid:8000") == (proxy == "settings")
    assert not any(map(is_proxied, ["http://127.0.0.1:9094", "https://localhost:8000", "https://[::1]:8000"]))


def test_only_other_machines_are_reached_through_the_proxy(proxy):
    before = dict(os.environ)
    with runtime._connect(runtime.FleetHttpClient, Address("hub.invalid", 8000), None) as fleet:
        assert_only_other_machines_are_proxied(fleet._client, proxy)
    assert dict(os.environ) == before


def test_a_child_reaches_only_other_machines_through_the_proxy(proxy, monkeypatch, tmp_path):
    given = {}
    monkeypatch.setattr("evenfed.deploy.processes.Popen", lambda *_, env, **__: given.update(env))
    Child("flower-supernode", [], tmp_path, "log")
    monkeypatch.setattr(os, "environ", given)
    with httpx.Client() as client:
        assert_only_other_machines_are_proxied(client, proxy)


@pytest.mark.parametrize("header", [b"x-forwarded-for", b"forwarded"])
@pytest.mark.parametrize(("route", "status"), [("control/start-run", 403), ("fleet/pull-messages", 200)])
def test_a_caller_behind_a_reverse_proxy_on_the_servers_machine_is_another_machine(header, route, status):
    sent, scope = [], {"type": "http", "client": ("127.0.0.1", 1), "path": f"/v1/{route}"}

    async def send(event):
        sent.append(event)

    guard = SitesOnly(lambda *_: send({"status": 200}))
    asyncio.run(guard(scope | {"headers": [(header, b"127.0.0.1")]}, None, send))
    assert sent[0]["status"] == status


def test_no_header_changes_the_address_of_a_caller(monkeypatch):
    import uvicorn
    from flwr.superlink import extensions

    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "*")
    monkeypatch.setattr(extensions, "get_middleware", extensions.get_middleware)
    runtime.guard_superlink()
    callers, headers = [], [(b"x-forwarded-for", b"127.0.0.1")]

    async def app(scope, receive, send):
        callers.append(scope["client"][0])

    (config := uvicorn.Config(app, ws="none", log_config=None)).load()
    asyncio.run(
        config.loaded_app({"type": "http", "client": ("192.0.2.7", 1), "headers": headers}, None, None)
    )
    assert callers == ["192.0.2.7"]


@pytest.mark.parametrize(
    ("status", "ahead", "words"),
    [
        (401, 8, "clock is about 8 s ahead of the server's"),
        (401, 7200, "clock is about 2 hours ahead of the server's"),
        (401, -600, "clock is about 10 minutes behind the server's"),
        (401, 0, "though the clocks agree"),
        (401, -200, "though the clocks agree"),
        (401, None, "most likely because this machine's clock"),
        (403, 8, "its key is not registered"),
    ],
)
def test_a_refused_site_is_told_whether_its_clock_is_the_cause(cli, monkeypatch, status, ahead, words):
    now = 1_800_000_000

    def refuse(*_):
        headers = {} if ahead is None else {"date": formatdate(now - ahead - 1, usegmt=True)}
        httpx.Response(status, headers=headers, request=httpx.Request("POST", "/")).raise_for_status()

    for name, value in (("try_key", refuse), ("time", lambda: now), ("sleep", lambda _: None)):
        monkeypatch.setattr(joining, name, value)
    cli("deploy", "init", "fed", "--sites", "east")
    Path("east.csv").write_text("x,y\n1,2\n")
    refused(cli("deploy", "join", "fed/sites/east", "east.csv"), words)


# Every Python process of the site reads this as it starts. Its clock jumps once the file "ahead" exists.
JUMPING_CLOCK = """
import datetime, os, time
real, mark = time.time, os.path.abspath("ahead")
time.time = lambda: real() + 20 * os.path.exists(mark)
import flwr.supernode.node_auth_http_interceptor as signing
signing.now = lambda: datetime.datetime.fromtimestamp(time.time(), datetime.UTC)
"""


@pytest.mark.long
def test_a_real_server_trusts_no_header_and_a_site_whose_clock_jumps_is_told(deployment, cli):
    cli("deploy", "init", "fed", "--sites", "east", "--server", deployment.address)
    Path("east.csv").write_text("x,y\n1,2\n")
    Path("clock").mkdir()
    Path("clock/sitecustomize.py").write_text(JUMPING_CLOCK)
    server = deployment.start("evenfed", "deploy", "server", "fed", FORWARDED_ALLOW_IPS="*")
    server.says("Sites that may join")
    if sys.platform == "linux":  # where a second loopback address stands in for another machine
        trust = ssl.create_default_context(cafile="fed/server/ca.crt")
        headers = {"content-type": "application/protobuf", "x-forwarded-for": "127.0.0.1"}
        with httpx.Client(transport=httpx.HTTPTransport(verify=trust, local_address="127.0.0.2")) as client:
            url = f"https://{deployment.address}/v1/control/list-nodes"
            assert client.post(url, headers=headers, timeout=120).status_code == 403

    paths = os.pathsep.join([str(Path("clock").absolute()), str(SOURCE.parent)])
    site = deployment.start("evenfed", "deploy", "join", "fed/sites/east", "east.csv", PYTHONPATH=paths)
    log = Path("fed/sites/east/supernode.log")
    wait_for(lambda: log.exists() and "SuperNode ID" in log.read_text(), "the site to connect")
    Path("ahead").touch()
    assert re.search(r"clock is about (19|20|21|22) s ahead of the server's", site.ends(2))

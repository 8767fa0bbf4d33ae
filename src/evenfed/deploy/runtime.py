"""The parts of Flower's runtime that have no public interface. They are used here and nowhere else.

The SuperLink and the SuperNodes run with `--isolation process`, in which an outside process claims their
tasks. Ours claim them and stay alive. So a site pays for no new process at each message, and runs no code
that a server sends, and `evenfed deploy run` trains in the process that the user is looking at.
"""

# ruff: noqa: E402
from evenfed.deploy import require_flower

require_flower()  # another version may lack any of the modules below

import os
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from threading import Event, Thread
from time import sleep
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.app import Message
from flwr.cli.build import build_fab_from_disk
from flwr.common.serde import run_from_proto
from flwr.proto import control_pb2, fleet_pb2, runtime_pb2
from flwr.serverapp import Grid
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, RuntimeVersionHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message

from evenfed.deploy.folders import Address, ServerFolder, SiteFolder
from evenfed.deploy.proxies import loopback_exempt
from evenfed.errors import InputError, TrainingError

_SERVER_APP, _CLIENT_APP = "flwr-serverapp", "flwr-clientapp"  # the kinds of task
_TRIES = 3
_POLL_SECONDS = 0.2
_BEAT_SECONDS = 10  # Flower ends a task after a minute without a heartbeat, or half that before the first


def guard_superlink() -> None:
    """Put the SuperLink that this process is about to run behind `SitesOnly`."""
    from flwr.superlink import extensions
    from starlette.middleware import Middleware

    from evenfed.deploy.guard import SitesOnly

    os.environ["FORWARDED_ALLOW_IPS"] = ""  # the callers whose address Uvicorn takes from a header
    own = extensions.get_middleware()
    extensions.get_middleware = lambda: (Middleware(SitesOnly), *own)


class Control:
    """A SuperLink, from its own machine. Each method may raise `httpx.HTTPError`."""

    def __init__(self, folder: ServerFolder) -> None:
        self._app, self._address, self._ca = folder.app, folder.address.local, folder.ca.read_bytes()
        try:
            self._control = _connect(ControlHttpClient, self._address, self._ca)
        except (ssl.SSLError, ValueError):
            raise InputError(
                f"{folder.ca} is not a certificate. Copy it back from a site's folder."
            ) from None
        self._runtime = _connect(RuntimeHttpClient, self._address, self._ca)

    def close(self) -> None:
        self._control.close()
        self._runtime.close()

    def online(self) -> set[str]:
        return {node.name for node in self._nodes() if node.status == "online"}

    def register(self, keys: Mapping[str, ec.EllipticCurvePublicKey]) -> set[str]:
        """Let in these keys, each under its site's name, and no others. Returns the names that are let in."""
        wanted = {_pem(key): name for name, key in keys.items()}
        for node in self._nodes():
            if wanted.get(node.public_key) == node.name:
                del wanted[node.public_key]
            elif node.status != "unregistered":
                self._control.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node.node_id))
        for key, name in wanted.items():
            with suppress(httpx.HTTPStatusError):  # Flower takes a key only once
                self._control.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key, name=name))
        return {node.name for node in self._nodes() if node.status != "unregistered"}

    def claim_run(self) -> str:
        """The token of a run that `flwr run` has submitted, or nothing."""
        return str(_claim(self._runtime, _SERVER_APP).token)

    @contextmanager
    def start_run(self) -> Iterator[Grid]:
        """Submit the app, and be its ServerApp."""
        try:
            bundle = build_fab_from_disk(self._app)
        except ValueError as error:
            raise InputError(
                f"{self._app} is not a whole Flower app: {' '.join(str(error).split())}"
            ) from error
        request = control_pb2.StartRunRequest()
        request.fab.hash_str, request.fab.content = sha256(bundle).hexdigest(), bundle
        run = self._control.StartRun(request).run_id
        claimed = _claim(self._runtime, _SERVER_APP)
        if claimed.task.run_id != run:
            raise TrainingError("Another run was submitted to the server at the same moment. Try again.")
        with closing(HttpGrid(str(self._address), False, self._ca, token=claimed.token)) as grid:
            # Flower would retry for ever, and answer a refusal by interrupting this process.
            grid._retry_invoker.max_tries = _TRIES
            grid._retry_invoker.should_giveup = lambda error: isinstance(error, httpx.HTTPStatusError)
            with loopback_exempt():
                grid._connect()
            with _claimed_task(self._address, self._ca, claimed.token) as client:
                task = client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
                TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, run
                TaskIdentity.node_id = task.context.node_id
                grid.set_run(run_from_proto(task.run))
                yield grid

    def _nodes(self) -> Any:
        return self._control.ListNodes(control_pb2.ListNodesRequest()).nodes_info


def answer_messages(node: Address, answer: Callable[[Message], Message], running: Callable[[], bool]) -> None:
    """Serve a SuperNode on this machine, until it stops or waits for a reply that it cannot be given."""
    with _connect(RuntimeHttpClient, node, None) as runtime:
        while running():
            token = ""
            with suppress(httpx.HTTPError):  # it is starting or stopping
                token = _claim(runtime, _CLIENT_APP).token
            if not token:
                sleep(_POLL_SECONDS)
                continue
            with _claimed_task(node, None, token) as client:
                try:
                    message, context, _, _ = pull_task_input(client)
                except Exception:  # Flower raises several kinds
                    if _beat(client):
                        return
                    continue  # the node lost the message on its way, and has ended the task itself
                try:
                    push_message(client, answer(message), context)
                except httpx.HTTPError:
                    return


def try_key(site: SiteFolder, key: ec.EllipticCurvePrivateKey, last_node: int | None) -> int:
    """Sign in and out again, and return the site's node id. A refusal is an `httpx.HTTPError`.

    For a minute after a site was killed, the server takes it to be connected and would refuse it, so its
    `last_node` is signed out first.
    """
    signed = NodeAuthHttpInterceptor(key, key.public_key())
    with _connect(FleetHttpClient, site.server, site.ca.read_bytes(), signed) as fleet:
        if last_node is not None:
            with suppress(httpx.HTTPStatusError):
                fleet.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=last_node))
        request = fleet_pb2.ActivateNodeRequest(public_key=_pem(key.public_key()), heartbeat_interval=30)
        node = int(fleet.ActivateNode(request).node_id)
        fleet.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node))
    return node


def _pem(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _connect(kind: Any, address: Address, ca: bytes | None, *interceptors: Any) -> Any:
    version = RuntimeVersionHttpInterceptor(component_name="evenfed")
    with loopback_exempt():
        return kind.from_server_address(str(address), ca is None, ca, [version, *interceptors])


def _claim(runtime: RuntimeHttpClient, kind: str) -> Any:
    return runtime.AcquireTask(runtime_pb2.AcquireTaskRequest(supported_task_types=[kind]))


@contextmanager
def _claimed_task(address: Address, ca: bytes | None, token: str) -> Iterator[RuntimeHttpClient]:
    """Keep a claimed task alive, and say how it ended."""
    client = _connect(RuntimeHttpClient, address, ca, RuntimeTokenHttpInterceptor(token))
    outcome, ended = "failed", Event()

    def keep_alive() -> None:
        while not ended.wait(_BEAT_SECONDS):
            _beat(client)

    heart = Thread(target=keep_alive, daemon=True)
    heart.start()
    try:
        yield client
        outcome = "completed"
    finally:
        ended.set()
        heart.join()
        with client, suppress(httpx.HTTPError):
            client.PushTaskOutput(runtime_pb2.PushTaskOutputRequest(sub_status=outcome))


def _beat(client: RuntimeHttpClient) -> bool:
    """Send a task's heartbeat, and return whether the task is still open."""
    with suppress(httpx.HTTPError):
        return bool(client.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest()).success)
    return False

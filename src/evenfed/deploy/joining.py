"""A site's machine: a SuperNode that is kept connected, and the answers to its messages."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

import httpx
from filelock import FileLock, Timeout
from flwr.app import Message

from evenfed.deploy import keys
from evenfed.deploy.folders import Address, SiteFolder
from evenfed.deploy.processes import Child, free_port
from evenfed.deploy.runtime import answer_messages, try_key
from evenfed.errors import InputError, TrainingError
from evenfed.files import write_whole
from evenfed.sites.grid import as_content, payload_of
from evenfed.sites.site import Site

_RETRY_SECONDS = 1.0
_REFUSALS = 5  # a server that has just started may not have registered its keys yet
_EARLY_EXIT_SECONDS = 30
_MOST_EARLY_EXITS = 5


def join(folder: SiteFolder, site: Site) -> None:
    """Serve until interrupted, and connect again whenever the server comes back."""
    if not folder.key.exists():
        raise InputError(f"{folder.path} has no key yet. Make one with: evenfed deploy key {folder.path}")
    keys.keep_secret(folder.key)
    try:
        lock = FileLock(folder.path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder.path} has joined already, in another process. Stop that one first."
        ) from None
    except OSError as error:
        raise InputError(
            f"{folder.path} cannot be written ({error.strerror}), and the site's model goes there."
        ) from None
    with lock:
        early_exits = 0
        while early_exits < _MOST_EARLY_EXITS:
            _await_admission(folder, site.say)
            site.say(f'Joined {folder.server} as "{folder.name}". Waiting for a run; press Ctrl-C to leave.')
            started = monotonic()
            last_error = _serve(folder, site)
            early_exits = early_exits + 1 if monotonic() < started + _EARLY_EXIT_SECONDS else 0
            site.say("The connection to the server ended.")
    raise TrainingError(f"Flower's SuperNode keeps stopping: {last_error}")


def _serve(folder: SiteFolder, site: Site) -> str:
    """Run one SuperNode until it stops or drops a message, and return the end of its log."""

    def answer(message: Message) -> Message:
        return Message(as_content(site.reply(payload_of(message))), reply_to=message)

    local = Address("127.0.0.1", free_port())
    arguments = ["--superlink", folder.server, "--root-certificates", folder.ca, "--isolation", "process"]
    arguments += ["--auth-supernode-private-key", folder.key, "--host", local.host, "--port", local.port]
    node = Child("flower-supernode", arguments, folder.path, "supernode.log")
    try:
        with suppress(httpx.HTTPError):
            answer_messages(local, answer, lambda: node.running)
    finally:
        node.stop()
    return node.last_error()


def _await_admission(folder: SiteFolder, say: Callable[[str], None]) -> None:
    """Wait for the server, and find out in plain words if it will not have this site."""
    key, remembered, last_node = keys.read_private_key(folder.key), folder.path / ".node", None
    with suppress(OSError, ValueError):
        last_node = int(remembered.read_text())
    refusals, waiting = 0, False
    while True:
        try:
            return write_whole(remembered, str(try_key(folder, key, last_node)))
        except (ssl.SSLError, ValueError):
            raise InputError(f"{folder.ca} is not a certificate. Copy it again from the server.") from None
        except httpx.HTTPStatusError as error:
            if (refusals := refusals + 1) == _REFUSALS:
                raise InputError(_why_refused(folder, error.response.status_code)) from None
        except httpx.TransportError as error:
            if "SSL" in str(error) and "EOF" not in str(error):
                raise InputError(_why_distrusted(folder, str(error))) from None
            if not waiting:
                say(f"Waiting for the server at {folder.server} ({error}).")
            waiting = True
        sleep(_RETRY_SECONDS)


def _why_refused(folder: SiteFolder, status: int) -> str:
    if status == httpx.codes.UNAUTHORIZED:
        return f"The server at {folder.server} refused this site's signature. Set this machine's clock right."
    return (
        f'The server at {folder.server} refused "{folder.name}": its key is not registered there, or is '
        f"in use elsewhere. The server needs its public key as server/keys/{folder.name}.pub."
    )


def _why_distrusted(folder: SiteFolder, error: str) -> str:
    if "CERTIFICATE_VERIFY_FAILED" not in error:
        cause = "it does not speak TLS. Check the address in site.json"
    elif "mismatch" in error:
        cause = "its certificate is for another name. Use the address that the deployment was made for"
    elif "expired" in error or "not yet valid" in error:
        cause = "its certificate is out of date. Check this machine's clock, or make a new deployment"
    else:
        cause = f"its certificate is not from the CA in {folder.ca}. Get ca.crt from this server's deployment"
    return f"This site does not trust the server at {folder.server}: {cause}."

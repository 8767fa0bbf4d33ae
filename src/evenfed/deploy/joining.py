"""A site's machine: a SuperNode that is kept connected, and the answers to its messages."""

import ssl
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import monotonic, sleep, time

import httpx
from filelock import FileLock, Timeout
from flwr.app import Message

from evenfed.deploy import keys
from evenfed.deploy.folders import Address, SiteFolder
from evenfed.deploy.processes import Child, free_port
from evenfed.deploy.runtime import answer_messages, try_key
from evenfed.errors import InputError, TrainingError
from evenfed.files import write_whole
from evenfed.sites.delivery import as_content, payload_of
from evenfed.sites.site import Site

_RETRY_SECONDS = 1.0
_REFUSALS = 5  # a server that has just started may not have registered its keys yet
_EARLY_EXIT_SECONDS = 30
_MOST_EARLY_EXITS = 5
_MOST_AHEAD, _MOST_BEHIND = 5, 305  # the seconds by which Flower lets a site's clock differ from the server's
_DATE_ERROR = 1.5  # a Date header has whole seconds, and Uvicorn renews it once a second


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
    """Run one SuperNode until it stops or is stuck, and return the end of its log."""

    def answer(message: Message) -> Message:
        return Message(as_content(site.reply(payload_of(message))), reply_to=message)

    local = Address("127.0.0.1", free_port())
    arguments = ["--superlink", folder.server, "--root-certificates", folder.ca, "--isolation", "process"]
    arguments += ["--auth-supernode-private-key", folder.key, "--host", local.host, "--port", local.port]
    node = Child("flower-supernode", arguments, folder.path, "supernode.log")
    try:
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
                raise InputError(_why_refused(folder, error.response)) from None
        except httpx.TransportError as error:
            if "SSL" in str(error) and "EOF" not in str(error):
                raise InputError(_why_distrusted(folder, str(error))) from None
            if not waiting:
                say(f"Waiting for the server at {folder.server} ({error}).")
            waiting = True
        sleep(_RETRY_SECONDS)


def _why_refused(folder: SiteFolder, response: httpx.Response) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        return f'The server at {folder.server} refused "{folder.name}": {_why_unsigned(response)}.'
    return (
        f'The server at {folder.server} refused "{folder.name}": its key is not registered there, or is '
        f"in use elsewhere. The server needs its public key as server/keys/{folder.name}.pub."
    )


def _why_unsigned(response: httpx.Response) -> str:
    """A site signs the time, so a wrong clock makes a wrong signature."""
    limits = f"at most {_MOST_AHEAD} s ahead or {_MOST_BEHIND // 60} minutes behind"
    remedy = "Set the clock right on whichever machine is wrong, and join again"
    try:
        ahead = time() - parsedate_to_datetime(response.headers.get("date", "")).timestamp() - 1
    except ValueError:
        return (
            f"its signature was not accepted, most likely because this machine's clock is not the server's. "
            f"It may be {limits}. {remedy}"
        )
    if -_MOST_BEHIND + _DATE_ERROR < ahead < _MOST_AHEAD - _DATE_ERROR:
        return (
            "its signature was not accepted, though the clocks agree. Check that no proxy or firewall "
            "between the two changes the headers of requests"
        )
    gap = f"{_in_words(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'}"
    return f"this machine's clock is about {gap} the server's, and may be {limits}. {remedy}"


def _in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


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

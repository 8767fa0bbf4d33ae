"""The server's machine: its SuperLink, the keys that it lets in, and one run at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep

import httpx
from filelock import FileLock, Timeout

from evenfed.deploy import keys
from evenfed.deploy.folders import ServerFolder
from evenfed.deploy.processes import Child, check_port
from evenfed.deploy.runtime import Control
from evenfed.errors import InputError, TrainingError, some_names
from evenfed.sites.grid import GridLink

START_SECONDS = 300
_WATCH_SECONDS = 1.0
_LOCK_SECONDS = 10


def start_superlink(folder: ServerFolder) -> Child:
    """A SuperLink with TLS that takes only registered keys."""
    address = folder.address
    check_port(address)
    keys.keep_secret(folder.key)
    arguments = ["--host", address.interface, "--port", address.port, "--isolation", "process"]
    arguments += ["--enable-supernode-auth", "--ssl-ca-certfile", folder.ca]
    arguments += ["--ssl-certfile", folder.certificate, "--ssl-keyfile", folder.key]
    return Child("flower-superlink", arguments, folder.path, "superlink.log", FLWR_LOG_LEVEL="WARNING")


def await_superlink(superlink: Child, control: Control) -> None:
    deadline = monotonic() + START_SECONDS
    while superlink.running and monotonic() < deadline:
        with suppress(httpx.TransportError):
            control.online()
            return
        sleep(0.2)
    raise TrainingError(f"Flower's SuperLink did not start: {superlink.last_error()}")


def serve(deployment: Path, say: Callable[[str], None]) -> None:
    """Run the server until it is interrupted."""
    folder = ServerFolder(deployment)
    with ExitStack() as stack:
        superlink = start_superlink(folder)
        stack.callback(superlink.stop)
        control = stack.enter_context(closing(Control(folder)))
        await_superlink(superlink, control)
        watcher = _KeyWatcher(folder, control, say)
        submitted = stack.enter_context(closing(_SubmittedRuns(folder)))
        say(f"The server is listening at {folder.address}, with TLS. Press Ctrl-C to stop it.")
        while superlink.running:
            with suppress(httpx.HTTPError):
                watcher.poll()
                submitted.poll(control)
            sleep(_WATCH_SECONDS)
        raise TrainingError(f"Flower's SuperLink stopped. See {superlink.log}, and start the server again.")


@contextmanager
def open_link(folder: ServerFolder) -> Iterator[GridLink]:
    """The sites of a server that is running on this machine, for the length of one run."""
    with closing(Control(folder)) as control, ExitStack() as stack:
        try:
            control.online()
            stack.enter_context(FileLock(folder.run_lock, _LOCK_SECONDS))
        except httpx.TransportError:
            start = f"evenfed deploy server {folder.path.parent}"
            raise InputError(
                f"This deployment's server is not running here. Start it with: {start}"
            ) from None
        except Timeout:
            raise InputError("Another run is using this server. Wait for it to end.") from None
        try:
            with control.start_run() as grid:
                yield GridLink(grid)
        except httpx.HTTPError as error:
            raise TrainingError(
                "The server stopped, or ended this run. Once it is up, repeat the command with --resume."
            ) from error


class _KeyWatcher:
    """Keeps the SuperLink's keys equal to the folder's, and tells of sites that come and go."""

    def __init__(self, folder: ServerFolder, control: Control, say: Callable[[str], None]) -> None:
        self._folder, self._control, self._say = folder, control, say
        self._files: dict[str, bytes] | None = None
        self._online: set[str] = set()

    def poll(self) -> None:
        with suppress(OSError):  # a file that is being moved is there the next time
            files = {path.name: path.read_bytes() for path in sorted(self._folder.site_keys.glob("*.pub"))}
            if files != self._files:
                self._register(list(files))
                self._files = files
        online = self._control.online()
        for names, news in ((online - self._online, "connected"), (self._online - online, "left")):
            for name in sorted(names):
                self._say(f"{some_names([name])} {news}.")
        self._online = online

    def _register(self, files: list[str]) -> None:
        found = {}
        for path in (self._folder.site_keys / name for name in files):
            try:
                found[path.stem] = keys.read_public_key(path)
            except InputError as error:
                self._say(f"Warning: {error}")
        registered = self._control.register(found)
        self._say(f"Sites that may join: {some_names(sorted(registered), 20) or 'none yet'}.")
        if refused := sorted(found.keys() - registered):
            self._say(
                f"Warning: the key of {some_names(refused)} is another site's, or was removed earlier. "
                "Have the site make a new one, or start the server again."
            )


class _SubmittedRuns:
    """Starts the ServerApp of a plain `flwr run`, while no other run holds the server."""

    def __init__(self, folder: ServerFolder) -> None:
        self._folder, self._lock = folder, FileLock(folder.run_lock, 0)
        self._app: Child | None = None

    def poll(self, control: Control) -> None:
        if self._app is not None and self._app.running:
            return
        self.close()
        with suppress(Timeout), self._lock:
            if token := control.claim_run():
                folder, file = self._folder, self._folder.path / ".token"
                keys.write_secret(file, token.encode())
                arguments = ["--runtime-api-address", folder.address.local, "--root-certificates", folder.ca]
                arguments += ["--token-file", file]
                self._app = Child("flwr-serverapp", arguments, folder.path, "serverapp.log")
                self._lock.acquire()  # a second time, so that it is held until `close`

    def close(self) -> None:
        if self._app is not None:
            self._app.stop()
            self._app = None
            self._lock.release()

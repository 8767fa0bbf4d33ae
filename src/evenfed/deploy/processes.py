"""Flower's processes as children that keep to themselves, and that never outlive their parent."""

import os
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

from evenfed.deploy.folders import Address
from evenfed.deploy.proxies import proxy_variables
from evenfed.errors import InputError

QUIET_FLOWER = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
_GRACE_SECONDS = 20


class Child:
    """One of the programs of `child`, with its output in a log."""

    def __init__(
        self, program: str, arguments: Iterable[object], home: Path, log: str, **variables: str
    ) -> None:
        self.log = home / log
        paths = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        env = os.environ | proxy_variables() | variables | QUIET_FLOWER
        env |= {"FLWR_HOME": str(home.absolute()), "PYTHONPATH": paths}
        command = [sys.executable, "-P", "-m", "evenfed.deploy.child", program, *map(str, arguments)]
        with self.log.open("wb") as file:
            # In a session of its own, so that Ctrl-C reaches only the parent, which stops things in order.
            self._process = Popen(
                command, stdin=PIPE, stdout=file, stderr=file, env=env, start_new_session=True
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def last_error(self) -> str:
        """The last error in its log, or else the last line."""
        lines = [line.strip() for line in self.log.read_text(errors="replace").splitlines() if line.strip()]
        return next((line for line in reversed(lines) if "error" in line.lower()), "".join(lines[-1:]))[:500]

    def ask_to_stop(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()

    def stop(self) -> None:
        self.ask_to_stop()
        try:
            with suppress(TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)
        finally:
            self._process.kill()
            self._process.wait()


def free_port() -> int:
    """A loopback port that nothing listens on now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def check_port(address: Address) -> None:
    """Refuse a port that the server could not listen on."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server((address.interface, address.port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Port {address.port} cannot be used ({os.strerror(error.errno or 0)}). Stop whatever has it, or "
            "change the port in server.json and in each site's site.json."
        ) from None

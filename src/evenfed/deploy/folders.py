"""The server's folder and a site's, and the address that joins them."""

import json
import os
import re
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Self

from evenfed.deploy import keys
from evenfed.errors import InputError
from evenfed.sites import policy

FORMAT = 2  # of a site's folder, which has a policy that an older release would ignore
_SERVER_FORMAT = 1
CA, SITE_KEY, PEERS = "ca.crt", "site.key", "peers"
_ADDRESS = re.compile(r"(?:\[(?P<six>[0-9a-f:]+)\]|(?P<name>[a-z0-9][a-z0-9.-]*)):(?P<port>[0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    """Where sites reach the server."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _ADDRESS.fullmatch(text.strip().lower())
        if not found or not 0 < int(found["port"]) < 2**16:
            raise InputError(f'The server cannot be "{text}". Give HOST:PORT, such as hub.example.org:8000.')
        return cls(found["six"] or found["name"], int(found["port"]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def local(self) -> "Address":
        """The same port, from the server's own machine."""
        return Address("::1" if ":" in self.host else "127.0.0.1", self.port)

    @property
    def interface(self) -> str:
        """What to listen on: every interface, unless the sites are on this machine too."""
        try:
            is_local = ip_address(self.host) == ip_address(self.local.host)
        except ValueError:
            is_local = self.host == "localhost"
        return self.local.host if is_local else "::" if ":" in self.host else "0.0.0.0"


class ServerFolder:
    """The `server` folder of a deployment, with the Flower app beside it."""

    def __init__(self, deployment: Path) -> None:
        self.app, self.path = deployment / "app", deployment / "server"
        self.ca, self.certificate, self.key = (self.path / name for name in (CA, "server.crt", "server.key"))
        self.site_keys, self.settings = self.path / "keys", self.path / "server.json"
        self.run_lock = self.path / ".run.lock"

    @property
    def address(self) -> Address:
        needed = (self.ca, self.certificate, self.key, self.app / "pyproject.toml")
        return Address.parse(_read_settings(self.settings, "the folder", needed, "server")["server"])

    def write(self, address: Address) -> None:
        """Make the folder, with a new CA and no site's key."""
        self.site_keys.mkdir(parents=True)
        ca, certificate, key = keys.make_certificates(address.host)
        self.ca.write_bytes(ca)
        self.certificate.write_bytes(certificate)
        keys.write_secret(self.key, key)
        _write_settings(self.settings, _SERVER_FORMAT, server=str(address))


class SiteFolder:
    """A site's name, its key and the server that it trusts."""

    def __init__(self, path: Path) -> None:
        self.path, self.ca, self.key = path, path / CA, path / SITE_KEY
        settings = _read_settings(path / "site.json", "a site's folder", (self.ca,), "name", "server")
        self.name, self.server = settings["name"], Address.parse(settings["server"])

    @classmethod
    def write(cls, path: Path, name: str, server: ServerFolder, address: Address) -> Self:
        """Make the folder, without a key."""
        path.mkdir(parents=True)
        (path / CA).write_bytes(server.ca.read_bytes())
        (path / policy.FILE).write_text(policy.TEMPLATE)
        _write_settings(path / "site.json", FORMAT, name=name, server=str(address))
        return cls(path)


def policy_of(site: Path) -> policy.Policy:
    """A folder of format 1 came without one, and keeps allowing what it did: figures over any rows."""
    if os.path.lexists(site / policy.FILE):
        return policy.read_policy(site / policy.FILE)
    if near := sorted(path.name for path in site.iterdir() if path.name.casefold().startswith("policy")):
        raise InputError(f"{site} has {near[0]}, but only {policy.FILE} is read. Rename it.")
    settings = site / "site.json"
    if settings.exists() and _read_settings(settings, "a site's folder", (), "format")["format"] != "1":
        return policy.Policy()
    return policy.Policy(min_rows=1)


def _write_settings(path: Path, format_: int, **settings: str) -> None:
    path.write_text(json.dumps({"format": format_, **settings}, indent=2) + "\n")


def _read_settings(path: Path, what: str, beside: tuple[Path, ...], *names: str) -> dict[str, str]:
    for file in (path, *beside):
        if not file.is_file():
            raise InputError(f"{file} does not exist. Give {what} that evenfed deploy init wrote, whole.")
    try:
        settings = json.loads(path.read_bytes())
        if settings["format"] <= FORMAT:
            return {name: str(settings[name]) for name in names}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Copy it again.") from error
    raise InputError(f"{path} has format {settings['format']}, from a newer evenfed. Upgrade evenfed.")

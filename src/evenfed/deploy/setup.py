"""Writing a deployment, and a site's own key."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from evenfed.deploy import keys
from evenfed.deploy.app_folder import write_app
from evenfed.deploy.folders import Address, ServerFolder, SiteFolder
from evenfed.errors import InputError, some_names

_SITE_NAME = re.compile(r"\w(?:[\w .-]{0,62}\w)?")


def write_deployment(folder: Path, sites: Sequence[str], address: Address, own_keys: bool) -> None:
    """The app, the server's folder and one for each site. With `own_keys`, no site gets a key yet."""
    _check_names(sites)
    server = ServerFolder(folder)
    if any(path.exists() for path in (server.app, server.path, folder / "sites")):
        raise InputError(
            f"{folder} already holds a deployment, whose keys would be lost. Choose another folder."
        )
    try:
        server.write(address)
        write_app(server.app, sites)
        _write_connection(server, address)
        for name in sites:
            site = SiteFolder.write(folder / "sites" / name, name, server, address)
            if not own_keys:
                (server.site_keys / f"{name}.pub").write_bytes(keys.make_site_key(site.key))
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error.strerror}). Choose another folder.") from error


def write_site_key(folder: Path, overwrite: bool) -> Path:
    """Make the site's private key. Returns the file of the public one, which the server needs."""
    site = SiteFolder(folder)
    _check_names([site.name])
    if site.key.exists() and not overwrite:
        raise InputError(f"{site.key} exists. To replace it with a key of your own, pass --overwrite.")
    public = site.path / f"{site.name}.pub"
    try:
        public.write_bytes(keys.make_site_key(site.key))
    except OSError as error:
        raise InputError(f"{site.path} cannot be written ({error.strerror}).") from error
    return public


def _check_names(sites: Sequence[str]) -> None:
    if not sites:
        raise InputError("Name the sites with --sites, such as --sites cleveland,zurich.")
    if odd := [name for name in sites if not _SITE_NAME.fullmatch(name)]:
        raise InputError(
            f"A site cannot be called {some_names(odd)}, as its name is also a folder's. "
            "Use up to 64 letters and digits, with spaces, dots or hyphens between them."
        )
    if twice := [name for name, count in Counter(map(str.casefold, sites)).items() if count > 1]:
        raise InputError(f"--sites has {some_names(twice)} twice. Give each site a name of its own.")


def _write_connection(server: ServerFolder, address: Address) -> None:
    """With FLWR_HOME at the server's folder, Flower's own commands then reach this server."""
    ca = json.dumps(str(server.ca.resolve()), ensure_ascii=False)
    text = f'[superlink]\ndefault = "evenfed"\n\n[superlink.evenfed]\naddress = "{address.local}"\n'
    (server.path / "config.toml").write_text(f"{text}root-certificates = {ca}\n", "utf-8")

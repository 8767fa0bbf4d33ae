"""What the `evenfed deploy` commands do. Flower is imported only once it is known to be there."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evenfed.deploy import require_flower
from evenfed.errors import InputError
from evenfed.options import sort_keywords
from evenfed.options.command import command_line
from evenfed.options.deploy import InitOptions, SiteOptions
from evenfed.options.file import FileOptions
from evenfed.progress import Progress

if TYPE_CHECKING:
    from evenfed.runs.run import Run

Say = Callable[[str], None]


def init(folder: Path, options: InitOptions) -> None:
    require_flower()
    from evenfed.deploy.folders import Address
    from evenfed.deploy.setup import write_deployment

    write_deployment(folder, options.sites, Address.parse(options.server), options.own_keys)


def make_key(folder: Path, overwrite: bool) -> Path:
    """Returns the file of the public key."""
    require_flower()
    from evenfed.deploy.folders import SiteFolder
    from evenfed.deploy.setup import write_site_key

    return write_site_key(SiteFolder(folder), overwrite)


def serve(folder: Path, say: Say) -> None:
    require_flower()
    from evenfed.deploy import server
    from evenfed.deploy.folders import ServerFolder

    server.serve(ServerFolder(folder), say)


def join(folder: Path, file: Path, saved: FileOptions, own: SiteOptions, say: Say) -> None:
    require_flower()
    from evenfed.data.leaf import leaf_path
    from evenfed.data.tables import load_table
    from evenfed.deploy.folders import SiteFolder
    from evenfed.deploy.site import site_on_file

    site = SiteFolder(folder)
    if own.model is not None and ":" not in own.model:
        raise InputError(
            "The server chooses among the built-in models. Here, --model takes package.module:factory."
        )
    if not leaf_path(file):
        load_table(file, saved)  # a wrong path should not wait for the first run
    from evenfed.deploy import joining

    joining.join(site, site_on_file(site.name, folder, file, saved, own, say))


def run(folder: Path, keywords: dict[str, Any], progress: Progress) -> "Run":
    """Train on the sites. The keywords override the app's own run configuration."""
    require_flower()
    from evenfed.deploy.app_folder import GROUPS, as_keywords, read_config
    from evenfed.deploy.folders import ServerFolder
    from evenfed.deploy.training import Order, train_on_sites

    server = ServerFolder(folder)
    order = Order(*sort_keywords(as_keywords(read_config(server.app)) | keywords, *GROUPS))
    command = command_line("deploy run", folder, order.reading, order.options)
    from evenfed.deploy.server import open_link

    with open_link(server) as link:
        return train_on_sites(link, order, folder.resolve().name, command, progress)

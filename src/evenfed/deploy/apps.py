"""The ServerApp and the ClientApp, for `flwr run` and for SuperNodes that Flower's own command starts."""

from logging import INFO
from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from evenfed.deploy.app_folder import GROUPS, as_keywords
from evenfed.deploy.site import site_on_file
from evenfed.errors import InputError, TrainingError
from evenfed.options import sort_keywords
from evenfed.options.data import FileOptions
from evenfed.options.deploy import SiteOptions
from evenfed.progress import Progress
from evenfed.sites.delivery import as_content, payload_of
from evenfed.sites.grid import GridLink

server_app = ServerApp()
client_app = ClientApp()


def _say(text: str) -> None:
    log(INFO, "%s", text)


class _Logged(Progress):
    def begin(self, label: str, total: int | None = None) -> None:
        _say(label)

    def note(self, text: str) -> None:
        _say(text)


@server_app.main()
def train(grid: Grid, context: Context) -> None:
    """Train with the options of the run configuration."""
    from evenfed.deploy.training import Order, train_on_sites  # a site needs none of this

    order = Order(*sort_keywords(as_keywords(context.run_config), *GROUPS))
    run = train_on_sites(GridLink(grid), order, "federation", progress=_Logged())
    for warning in run.summary["warnings"]:
        _say(f"Warning: {warning}")
    _say(f"Saved the run in {run._folder and run._folder.resolve()}.")


@client_app.train()
def answer(message: Message, context: Context) -> Message:
    """Answer for the site that the node configuration describes."""
    config = as_keywords(context.node_config)
    if not {"name", "folder", "data"} <= config.keys():
        raise InputError("This SuperNode needs --node-config \"name='…' folder='…' data='…'\".")
    name, folder, data = (str(config.pop(key)) for key in ("name", "folder", "data"))
    saved, own = sort_keywords(config, FileOptions, SiteOptions)
    site = site_on_file(name, Path(folder), Path(data), saved, own, _say)
    try:
        return Message(as_content(site.reply(payload_of(message))), reply_to=message)
    except TrainingError as error:  # Flower hands an error's text to the server
        _say(f"Error: {error}")
        raise TrainingError("This site sends nothing, and its own terminal says why.") from None

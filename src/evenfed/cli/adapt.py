"""The command `adapt`."""

from functools import partial
from typing import Annotated, Any

import typer

from evenfed.cli.flags import AsJson, with_flags
from evenfed.cli.runs import RunFolder, show_training
from evenfed.options.adapt import AdaptOptions
from evenfed.options.data import FileOptions
from evenfed.options.fields import sort_keywords
from evenfed.options.output import FolderOptions

OwnRows = Annotated[
    str, typer.Argument(metavar="DATA", help="The new client's rows, with the run's features and target.")
]


@with_flags(AdaptOptions, FileOptions, FolderOptions)
def adapt(run: RunFolder, data: OwnRows, as_json: AsJson = False, **options: Any) -> None:
    """Give a client that joins later its personal model, and show whether that helps."""
    adapting, reading, output = sort_keywords(options, AdaptOptions, FileOptions, FolderOptions)
    from evenfed.api.adapt import adapt_source

    show_training(partial(adapt_source, run, data, adapting, reading, output), as_json)

"""The command `export`."""

from typing import Annotated, Any

import typer

from evenfed.cli.flags import with_flags
from evenfed.cli.runs import RunFolder
from evenfed.cli.screen import say
from evenfed.options import sort_keywords
from evenfed.options.export import ExportOptions

_FOR = "Write this client's personal model. By default the shared model, or in a site's folder the site's."
Client = Annotated[str | None, typer.Option("--for", metavar="CLIENT", help=_FOR, show_default=False)]


@with_flags(ExportOptions)
def export(run: RunFolder, client: Client = None, **options: Any) -> None:
    """Write a run's model as an ONNX file that takes raw columns."""
    (chosen,) = sort_keywords(options, ExportOptions)
    from evenfed.api.export import export_run

    say(export_run(run, client, chosen, say))

"""The `evenfed` command. Its modules import the rest only once a command runs."""

import errno
import sys
from typing import Annotated

import typer

from evenfed.cli.adapt import adapt
from evenfed.cli.deploy import deploy
from evenfed.cli.export import export
from evenfed.cli.help import Command
from evenfed.cli.runs import predict, report, schema, train
from evenfed.cli.screen import say
from evenfed.cli.studies import audit, compare, contribute, reproduce
from evenfed.errors import InputError, TrainingError
from evenfed.version import __version__

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (train, predict, adapt, export, audit, report, compare, contribute, schema, reproduce):
    app.command(cls=Command, short_help=str(command.__doc__).partition("\n")[0])(command)
app.add_typer(deploy, name="deploy")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"evenfed {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Fair federated learning: see who is left behind, how sure that is, and fix it."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit with 0 when done, 2 for bad input, 1 for a failed run or 130 on Ctrl-C."""
    try:
        app(arguments, prog_name="evenfed")
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except TrainingError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        say(f"Error: {error.filename or 'the output'} cannot be written ({error.strerror}). Make room first.")
        sys.stdout = None  # or Python tries to flush it again as it exits
        sys.exit(1)
    except MemoryError:
        say("Error: the machine ran out of memory. Use fewer rows, columns or --clients-per-round.")
        sys.exit(1)

"""The `evenfed` command. Its modules import the rest only once a command runs."""

import errno
import sys
from importlib import import_module
from typing import Annotated

import typer

from evenfed.cli.help import Command
from evenfed.cli.screen import say
from evenfed.errors import InputError, TrainingError
from evenfed.version import __version__

# Each command's module, in the order of the help.
_MODULES = {
    "train": "runs", "predict": "runs", "adapt": "adapt", "export": "export", "audit": "studies",
    "report": "runs", "compare": "studies", "contribute": "studies", "schema": "runs", "reproduce": "studies",
    "deploy": "deploy",
}  # fmt: skip


def build_app(named: str | None = None) -> typer.Typer:
    """With only the command `named`, if there is one: making every command's flags slows each start."""
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_about)
    for name in [named] if named in _MODULES else _MODULES:
        command = getattr(import_module(f"evenfed.cli.{_MODULES[name]}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(cls=Command, short_help=str(command.__doc__).partition("\n")[0])(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"evenfed {__version__}")
        raise typer.Exit


def _about(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Fair federated learning: see who is left behind, how sure that is, and fix it."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit with 0 when done, 2 for bad input, 1 for a failed run or 130 on Ctrl-C."""
    words = sys.argv[1:] if arguments is None else arguments
    try:
        build_app(words[0] if words else None)(arguments, prog_name="evenfed")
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

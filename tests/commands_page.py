"""Writes docs/reference/commands.md from the commands' own help: `make docs`."""

from inspect import cleandoc
from pathlib import Path

import typer

from evenfed.cli import build_app
from evenfed.cli.help import HELP_ALL

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"
INTRODUCTION = """# Commands

<!-- Written by `make docs` from the declared options. Edit those, not this page. -->

The exit status is 0 when done, 2 for bad input or options, 1 for a run that failed and 130 after Ctrl-C.
Results go to standard output; progress, warnings and errors go to standard error. In
[Python](python.md), each flag is a keyword with underscores. Where `--help` explains only the most used
flags, `--help-all` explains them all.
"""


def commands(group=None, words="evenfed"):
    """Each command's full name, itself and its sections of flags."""
    for name, command in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{words} {name}")
        else:
            yield f"{words} {name}", command, command.sections(command.context_class(command))


def items(records):
    return [f"- `{flag}`: {text}" for flag, text in records]


def commands_page():
    lines, of_train = [INTRODUCTION], set()
    for name, command, sections in commands():
        sections = {
            heading: [record for record in records if record[0] not in ("--help", HELP_ALL)]
            for heading, records in sections.items()
        }
        lines += [f"## {name}\n", cleandoc(command.help) + "\n"]
        if not of_train:
            for heading, records in sections.items():
                lines += [f"### {heading}\n", *items(records), ""]
                of_train.update(records)
            continue
        records = [record for some in sections.values() for record in some]
        lines += [*items(record for record in records if record not in of_train), ""]
        same = [f"`{flag.split()[0]}`" for flag, text in records if (flag, text) in of_train]
        lines += [f"As for `train`: {', '.join(same)}.\n"] if same else []
    return "\n".join(lines).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(commands_page())

"""Options written back as the command that repeats a job."""

import os
import shlex
from typing import Any

from evenfed.options.fields import Options, flag


def command_line(command: str, source: Any, *groups: Options) -> str | None:
    """The command for these options, or None if the data or an option exists only in Python."""
    if not (source is None or isinstance(source, str | os.PathLike)):
        return None
    words = ["evenfed", command, *([] if source is None else [os.fspath(source)])]
    given = {name: value for group in groups for name, value in group.given().items()}
    for name, value in given.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif isinstance(value, dict):
            words += [word for key, entry in value.items() for word in (flag(name), f"{key}={entry}")]
        elif isinstance(value, tuple):
            words += [flag(name), ",".join(value)]
        elif isinstance(value, str | int | float | os.PathLike):
            words += [flag(name), str(value)]
        else:
            return None
    return shlex.join(words)

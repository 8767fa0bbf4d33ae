"""The Flower app of a deployment. Its run configuration has the options of `evenfed deploy run`."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import TextWrapper
from typing import Any

from evenfed.errors import InputError
from evenfed.options import DataOptions, OutputOptions, TrainOptions
from evenfed.options.deploy import SITE_MATTERS, RoundOptions
from evenfed.options.fields import fields_of
from evenfed.version import __version__

GROUPS = (DataOptions, TrainOptions, RoundOptions, OutputOptions)

_PROJECT = """\
[project]
name = "evenfed-federation"
version = "1.0.0"
description = "Fair federated learning with evenfed."
license = "MIT"
# Each machine installs evenfed {version} itself. Named here, Flower might fetch another package of that name.
dependencies = []

[tool.flwr.app]
publisher = "evenfed"

[tool.flwr.app.components]
serverapp = "federation:server_app"
clientapp = "federation:client_app"

# The options of `evenfed deploy run` and of `flwr run`. An empty text is an option that is not given.
[tool.flwr.app.config]
"""
_MODULE = '''\
"""The two halves of an evenfed federation."""

from evenfed.deploy import apps

server_app = apps.server_app
client_app = apps.client_app
'''


def write_app(folder: Path, sites: Sequence[str]) -> None:
    """Flower lets a run override only the keys that an app has, so every option is listed."""
    lines, comment = [], TextWrapper(100, initial_indent="# ", subsequent_indent="# ")
    for declared in fields_of(*GROUPS).values():
        if not (declared.metadata["python_only"] or declared.name in SITE_MATTERS):
            value = json.dumps(",".join(sites) if declared.name == "sites" else "", ensure_ascii=False)
            lines += comment.wrap(declared.metadata["help"])
            lines.append(f"{declared.name.replace('_', '-')} = {value}")
    folder.mkdir(parents=True)
    project = _PROJECT.format(version=__version__) + "\n".join(lines) + "\n"
    (folder / "pyproject.toml").write_text(project, "utf-8")
    (folder / "federation.py").write_text(_MODULE)


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    try:
        return dict(tomllib.loads(path.read_text("utf-8-sig"))["tool"]["flwr"]["app"]["config"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not an evenfed app ({error}). Correct it, or copy it again.") from error


def as_keywords(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run configuration as keywords of the option groups."""
    keywords = {name.replace("-", "_"): value for name, value in config.items() if value != ""}
    return keywords | ({"set": str(keywords["set"]).split(",")} if "set" in keywords else {})

"""Options of `adapt`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenfed.options.fields import Options, option


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(Options):
    """Whose rows they are, and how they are dealt into folds."""

    name: str | None = option(
        None, "The client's name, for rows without the client column. By default the file's.", metavar="NAME"
    )
    group: str | None = option(
        None,
        "Rows that share a value of this column stay in one fold. By default the run's.",
        metavar="COLUMN",
    )
    seed: int | None = option(None, "Decides the folds. By default the run's.", minimum=0, maximum=2**63 - 1)
    model: Any = option(None, "Your own module, as package.module:factory.", metavar="FACTORY")
    device: str = option("cpu", "Where torch runs: cpu, cuda or mps.", metavar="NAME")
    threads: int | None = option(None, "By default all cores, where they help.", minimum=1)
    data_dir: Path | None = option(None, "Where the files of a built-in data set are.", metavar="DIR")

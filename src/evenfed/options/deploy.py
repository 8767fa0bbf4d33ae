"""Options of a federation of real sites."""

from dataclasses import dataclass, fields
from pathlib import Path

from evenfed.options.data import FileOptions
from evenfed.options.fields import Options, option

# Options of `train` that only a site can give, as they are about its own file.
SITE_MATTERS = frozenset({"data_dir", "policy", *(declared.name for declared in fields(FileOptions))})


@dataclass(frozen=True, kw_only=True)
class InitOptions(Options):
    """Who is in a new deployment, and where they meet."""

    sites: tuple[str, ...] = option((), "The sites' names, separated by commas.", metavar="NAMES")
    server: str = option(
        "127.0.0.1:8000", "The address at which sites reach the server.", metavar="HOST:PORT"
    )
    own_keys: bool = option(False, "Write no keys for the sites: each makes its own with evenfed deploy key.")


@dataclass(frozen=True, kw_only=True)
class RoundOptions(Options):
    """Which sites a run waits for, and for how long."""

    sites: tuple[str, ...] = option((), "The sites of this run; by default all.", metavar="NAMES")
    round_timeout: float = option(
        300.0, "How long a round, and the start, wait for a site.", above=0, metavar="SECONDS"
    )
    quorum: int | None = option(
        None, "The run stops if fewer sites than this are working; by default more than half.", minimum=1
    )


@dataclass(frozen=True, kw_only=True)
class _Sharing(Options):
    share_names: tuple[str, ...] = option(
        (),
        "Columns whose values may leave this site, though there are so many that they look like ids.",
        metavar="COLUMNS",
    )


@dataclass(frozen=True, kw_only=True)
class PreviewOptions(_Sharing):
    """The run that a site is shown, besides how it reads the file."""

    model: str | None = option(None, "The run's model; trees and auto also send histograms.", metavar="NAME")
    secure: bool = option(False, "Show a run with --secure.")
    seed: int = option(0, "The run's seed, which decides the split.", minimum=0, maximum=2**63 - 1)


@dataclass(frozen=True, kw_only=True)
class SiteOptions(_Sharing):
    """What a site decides for itself."""

    model: str | None = option(
        None, "A package.module:factory at this site that the server may ask for.", metavar="FACTORY"
    )
    glove: Path | None = option(None, "This site's copy of the run's GloVe file.", metavar="FILE")
    threads: int | None = option(None, "By default all cores, where they help.", minimum=1)
    device: str = option("cpu", "Where torch runs: cpu, cuda or mps.", metavar="NAME")

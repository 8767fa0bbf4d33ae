"""Options of `predict`."""

from dataclasses import dataclass
from pathlib import Path

from evenfed.options.fields import Options, option


@dataclass(frozen=True, kw_only=True)
class PredictOptions(Options):
    """Which model answers, and what is written where."""

    out: Path | None = option(
        None, "The CSV or .parquet file to write. By default standard output.", metavar="FILE"
    )
    keep: tuple[str, ...] = option(
        (), "Input columns to copy through, separated by commas.", metavar="COLUMNS"
    )
    at: tuple[str, ...] = option(
        (), "For survival: times at which to add the chance of no event yet, such as 30,180.", metavar="TIMES"
    )
    shared: bool = option(False, "Use the shared model for every row.")
    model: str | None = option(None, "Your own module, as package.module:factory.", metavar="FACTORY")
    device: str = option("cpu", "Where torch runs: cpu, cuda or mps.", metavar="NAME")
    data_dir: Path | None = option(None, "Where the files of a built-in data set are.", metavar="DIR")

"""Options that say what the data means."""

from dataclasses import dataclass
from pathlib import Path

from evenfed.options.fields import option
from evenfed.options.file import FileOptions
from evenfed.registry import TASKS


@dataclass(frozen=True, kw_only=True)
class DataOptions(FileOptions):
    """The roles of columns, and the split of each client's rows."""

    client: str | None = option(None, "The column that names each row's client.", metavar="COLUMN")
    target: str | None = option(None, "The column to predict.", metavar="COLUMN")
    drop: tuple[str, ...] = option((), "Columns to ignore, separated by commas.", metavar="COLUMNS")
    categorical: tuple[str, ...] = option((), "Columns to read as categories.", metavar="COLUMNS")
    missing: tuple[str, ...] = option(
        (), "More cells that mean missing, separated by commas: unknown,-999.", metavar="WORDS"
    )
    task: str | None = option(None, "By default read from the target.", choices=TASKS)
    split: str | None = option(
        None, "Each client's training/validation/test shares; 60/20/20 by default.", metavar="A/B/C"
    )
    group: str | None = option(
        None, "Rows that share a value of this column stay on one side of the split.", metavar="COLUMN"
    )
    split_column: str | None = option(
        None, "A column of train, validation and test, instead of --split.", metavar="COLUMN"
    )
    data_dir: Path | None = option(None, "Where the files of a built-in data set are.", metavar="DIR")

"""Options that say how the data was saved, and what it means."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenfed.errors import InputError
from evenfed.options.evaluation import POSITIVE
from evenfed.options.fields import Options, option
from evenfed.options.outcome import OutcomeOptions
from evenfed.registry import TASKS


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """How a table was saved. Each is detected when it is not given."""

    sheet: str | None = option(None, "The sheet of an xlsx workbook.", metavar="NAME")
    header: int | None = option(
        None, "The line that names the columns; 0 if none does.", minimum=0, maximum=100, metavar="LINE"
    )
    delimiter: str | None = option(None, "The character between cells, or tab or space.", metavar="CHARACTER")
    decimal: str | None = option(
        None, "The decimal mark, for numbers such as 1,234.", choices=("point", "comma")
    )
    date_order: str | None = option(
        None, "The order of day, month and year, for dates such as 01/02/03.", choices=("dmy", "mdy", "ymd")
    )
    encoding: str | None = option(None, "The encoding of a text file, such as cp1251.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class DataOptions(OutcomeOptions, FileOptions):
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
    id: str | None = option(
        None,
        "A column that names each row. Its side of the split then follows from that and the seed alone.",
        metavar="COLUMN",
    )
    subgroup: tuple[str, ...] = option(
        (), "Columns, such as sex, whose groups are also reported, across clients.", metavar="COLUMNS"
    )
    data_dir: Path | None = option(None, "Where the files of a built-in data set are.", metavar="DIR")
    positive: Any = option(None, POSITIVE, metavar="LABEL")

    def __post_init__(self) -> None:
        super().__post_init__()
        # Of two classes it only says how they are judged, and so is no matter of reading.
        object.__setattr__(
            self, "positive", None if None in (self.event, self.positive) else str(self.positive)
        )

    @staticmethod
    def refuse_lone_positive(keywords: Mapping[str, Any], command: str) -> None:
        """For a command that judges no class, and would pass over it in silence."""
        if keywords.get("positive") is not None and keywords.get("event") is None:
            raise InputError(
                f"{command} takes --positive only with --event. To name one of two classes, pass it to train."
            )

    @property
    def needed(self) -> list[str]:
        """The columns besides the client's that every table must have."""
        outcome = self.target, self.event, self.exposure
        return [name for name in (*outcome, self.split_column, self.group, self.id, *self.subgroup) if name]

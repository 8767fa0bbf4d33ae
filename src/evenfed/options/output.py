"""Options that say where results go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenfed.options.fields import Options, option


@dataclass(frozen=True, kw_only=True)
class FolderOptions(Options):
    """The folder that a command writes."""

    out: Path | None = option(
        None, "The folder to write. The command's default is a new one under runs/.", metavar="DIR"
    )
    overwrite: bool = option(False, "Replace the results that the folder already holds.")
    report: bool = option(True, "Write report.html.")


@dataclass(frozen=True, kw_only=True)
class OutputOptions(FolderOptions):
    """The folder of a training run or a study, which can be resumed."""

    resume: bool = option(False, "Carry on the unfinished run in --out, with the same data and options.")


@dataclass(frozen=True, kw_only=True)
class CallbackOptions(Options):
    """Who hears of a run as it goes. It is no part of the job."""

    callback: Any = option(None, "A function of the record of each validation pass.", python_only=True)

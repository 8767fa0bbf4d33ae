"""Options of differential privacy."""

from dataclasses import dataclass
from pathlib import Path

from evenfed.errors import InputError
from evenfed.options.fields import Options, flag, option

DELTA, MOST_DELTA = 1e-5, 0.1
LEAST_EPSILON, MOST_EPSILON = 0.001, 10**9
ROW, CLIENT = "row", "client"


@dataclass(frozen=True, kw_only=True)
class PrivacyOptions(Options):
    """The guarantee, and what is public."""

    epsilon: float | None = option(
        None,
        "Make all that the run shows or saves differentially private at this epsilon. It needs --schema.",
        minimum=LEAST_EPSILON,
        maximum=MOST_EPSILON,
    )
    delta: float | None = option(
        None, f"Well below 1 over the number of rows or clients; {DELTA} by default.", minimum=1e-12
    )
    privacy_unit: str | None = option(
        None, "What is protected; a row by default.", choices=(ROW, CLIENT), metavar="UNIT"
    )
    schema: Path | None = option(
        None,
        "A TOML file of the columns' public ranges and values; evenfed schema drafts one.",
        metavar="FILE",
    )

    def refuse_without_epsilon(self) -> None:
        """Whoever gives these believes that the run is private."""
        for name in ("delta", "privacy_unit", "schema"):
            if getattr(self, name) is not None:
                raise InputError(f"{flag(name)} is for differential privacy. Add --epsilon, or leave it out.")


@dataclass(frozen=True, kw_only=True)
class DraftOptions(Options):
    """Where a drafted schema goes."""

    out: Path | None = option(None, "The file to write; by default standard output.", metavar="FILE")
    overwrite: bool = option(False, "Replace that file.")

"""Where long work says how far it is."""

import logging
from collections.abc import Sequence
from typing import Any

from evenfed.summary import DataEntry


class Progress:
    """Hears of progress and ignores it. The command passes one that draws a bar."""

    def begin(self, label: str, total: int | None = None) -> None:
        """A new stage of `total` steps starts; None when the number is not known."""

    def advance(self, steps: int = 1) -> None:
        """Steps of the current stage are done."""

    def validated(self, row: dict[str, Any], tally: Any, names: Sequence[str]) -> None:
        """A validation pass is done: its row of the history, and the `Tally` of these clients."""

    def show_data(self, data: DataEntry) -> None:
        """How the data was understood, before the work on it starts."""

    def note(self, text: str) -> None:
        """Something that a waiting person wants to know now."""

    def warn(self, text: str) -> None:
        """Something that even a program's user must hear."""
        logging.getLogger("evenfed").warning(text)

    def pause(self) -> None:
        """Clear the screen for other output, until the next stage begins."""


QUIET = Progress()

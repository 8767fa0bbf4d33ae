"""What a command shows: results on standard output; progress, warnings and errors on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from evenfed.progress import Progress
from evenfed.summary import DataEntry

if TYPE_CHECKING:
    from rich.console import Console

_REDRAW_SECONDS = 0.05


def say(text: str) -> None:
    """A line on standard error."""
    print(printable(text), file=sys.stderr)


def printable(text: str) -> str:
    """Control characters in users' names are shown, not obeyed."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def console() -> "Console":
    """Standard output, for tables. Text is never read as markup."""
    from rich.console import Console

    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    return Console(markup=False, highlight=False, emoji=False)


def print_summary(summary: Any, as_json: bool, print_tables: Callable[["Console", Any], None]) -> None:
    """The results as JSON, or else as `print_tables` shows them."""
    if as_json:
        from evenfed.runs.storage import summary_text

        sys.stdout.write(summary_text(summary))
    else:
        print_tables(console(), summary)


class _Notes(Progress):
    as_json = False

    def show_data(self, data: DataEntry) -> None:
        from evenfed.report.terminal import print_data

        if not self.as_json:
            self.pause()
            print_data(console(), data)

    def note(self, text: str) -> None:
        self.pause()
        say(text)

    def warn(self, text: str) -> None:
        self.note(f"Warning: {text}")


class _Bar(_Notes):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._done, self._drawn = 0, 0.0

    def begin(self, label: str, total: int | None = None) -> None:
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._task, self._done = self._bar.add_task(label, total=total), 0
        self._bar.start()

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        if monotonic() > self._drawn + _REDRAW_SECONDS:  # an update costs more than a fast round
            self._drawn = monotonic()
            self._bar.update(self._task, completed=self._done)

    def pause(self) -> None:
        self._bar.stop()


@contextmanager
def progress_bar(as_json: bool = False) -> Iterator[Progress]:
    """A bar with the time left; in a pipe, only the notes."""
    progress = _Bar() if sys.stderr.isatty() else _Notes()
    progress.as_json = as_json
    try:
        yield progress
    finally:
        progress.pause()

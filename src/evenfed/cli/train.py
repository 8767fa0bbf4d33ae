"""`evenfed train`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evenfed.cli.flags import AsJson, Data, with_flags
from evenfed.cli.screen import print_summary, progress_bar, say, warn
from evenfed.options import DataOptions, OutputOptions, TrainOptions, sort_keywords
from evenfed.progress import Progress

if TYPE_CHECKING:
    from evenfed.runs.run import Run


@with_flags(DataOptions, TrainOptions, OutputOptions)
def train(data: Data = None, as_json: AsJson = False, **options: Any) -> None:
    """Train a model, show who is served how well, and save the run."""
    reading, training, output = sort_keywords(options, DataOptions, TrainOptions, OutputOptions)
    from evenfed.api.train import train_source

    show_training(partial(train_source, data, reading, training, output), as_json)


def show_training(training: Callable[[Progress], "Run"], as_json: bool) -> None:
    """Run `training` with a progress bar, and then show its results."""
    from evenfed.report.terminal import print_results

    with progress_bar(as_json) as progress:
        run = training(progress)
    print_summary(run.summary, as_json, print_results)
    warn(run.summary["warnings"])
    page = Path(run._folder or "", "report.html")
    say(f"Saved the run in {run._folder}." + (f" Open {page} for more." if page.exists() else ""))

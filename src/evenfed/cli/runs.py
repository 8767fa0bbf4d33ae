"""The commands that make a run and use it: `train`, `predict`, `schema` and `report`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evenfed.cli.flags import AsJson, Data, with_flags
from evenfed.cli.screen import print_summary, progress_bar, say, warn
from evenfed.options import DataOptions, OutputOptions, TrainOptions, sort_keywords
from evenfed.options.data import FileOptions
from evenfed.options.predict import PredictOptions
from evenfed.options.privacy import DraftOptions
from evenfed.progress import Progress

if TYPE_CHECKING:
    from evenfed.runs.run import Run


RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that evenfed train wrote.")]
NewRows = Annotated[str, typer.Argument(metavar="DATA", help="The rows to predict.")]


@with_flags(
    DataOptions,
    TrainOptions,
    OutputOptions,
    common="--client --target --drop --group --folds --model --out",
)
def train(data: Data = None, as_json: AsJson = False, **options: Any) -> None:
    """Train a model, show who is served how well, and save the run.

    For example: evenfed train visits.csv --client hospital --target died
    """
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
    page, terms = (Path(run._folder or "", name) for name in ("report.html", "coefficients.csv"))
    if terms.exists():
        say(f"The model's coefficients are in {terms}.")
    say(f"Saved the run in {run._folder}." + (f" Open {page} for more." if page.exists() else ""))


@with_flags(PredictOptions, FileOptions)
def predict(run: RunFolder, data: NewRows, **options: Any) -> None:
    """Predict new rows with a saved run, as CSV with a line for each row."""
    predicting, reading = sort_keywords(options, PredictOptions, FileOptions)
    from evenfed.api.predict import predict_file

    text = predict_file(run, data, predicting, reading, say)
    if text is not None:
        _print_utf8(text)


def _print_utf8(text: str) -> None:
    if hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    else:  # a notebook's output takes only text
        sys.stdout.write(text)


@with_flags(DataOptions, DraftOptions, without={"split", "id", "subgroup", "event", "exposure", "positive"})
def schema(data: Data = None, **options: Any) -> None:
    """Draft the public schema that --epsilon needs, for a person to check."""
    reading, chosen = sort_keywords(options, DataOptions, DraftOptions)
    from evenfed.data.public.draft import CHECK, draft, save_draft

    text = draft(data, reading)
    if chosen.out:
        save_draft(text, chosen.out, chosen.overwrite)
    else:
        _print_utf8(text)
    say(f"{f'Wrote {chosen.out}, a' if chosen.out else 'This is a'} draft. {CHECK}")


@with_flags()
def report(run: RunFolder) -> None:
    """Write the report.html of a run, an audit or another study again."""
    from evenfed.api.report import write_report

    say(f"Wrote {write_report(run)}.")

"""`reproduce` from start to end: choose the sets, run each, and save what is finished."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

from evenfed.errors import InputError, TrainingError
from evenfed.options.command import command_line
from evenfed.options.reproduce import ReproduceOptions
from evenfed.progress import Progress
from evenfed.runs.folder import claim, write_results
from evenfed.runs.storage import FORMAT, summary_text
from evenfed.studies.paper import views
from evenfed.studies.paper.experiments import jobs_for
from evenfed.studies.paper.recipes import RECIPES
from evenfed.studies.paper.results import SetResults
from evenfed.studies.paper.runs import run_all
from evenfed.studies.paper.selection import select

_PICTURES = [views.PICTURE.format(name, experiment) for name in RECIPES for experiment in views.PICTURED]
_FILES = ("results.json", "results.csv", "report.html", *_PICTURES)


def reproduce(
    names: Sequence[str],
    options: ReproduceOptions,
    progress: Progress,
    show_set: Callable[[SetResults], None],
) -> tuple[dict[str, Any], Path]:
    """The summary and its folder. The files are written after each set, so a long job loses only its last."""
    with claim(options, _FILES, "paper") as folder:
        setups, skipped = select(names, options, progress)
        progress.note(
            f"Running {', '.join(setup.recipe.name for setup in setups)}."
            + f" Skipping {', '.join(skipped)}." * bool(skipped)
            + " This takes some minutes; --quick takes under one." * (not names and not options.given())
        )
        # The command repeats the job into a new folder.
        command = command_line("reproduce", None, replace(options, out=None, overwrite=False)) or ""
        summary: dict[str, Any] = {
            "format": FORMAT,
            "sets": [],
            "skipped": [{"name": name, "reason": reason} for name, reason in skipped.items()],
            "command": command.replace("reproduce", " ".join(["reproduce", *names]), 1),
        }
        finished: list[SetResults] = []
        files: dict[str, bytes | str | None] = dict.fromkeys(_FILES)
        try:
            for setup in setups:
                jobs, started = jobs_for(setup), perf_counter()
                outcomes = run_all(jobs, options.threads, progress)
                finished.append(SetResults(jobs, outcomes, perf_counter() - started))
                summary["sets"].append(finished[-1].summary())
                files |= views.pictures(finished[-1])
                files["results.json"], files["results.csv"] = summary_text(summary), views.runs_table(summary)
                files["report.html"] = views.page(finished, summary) if options.report else None
                write_results(folder, files)
                show_set(finished[-1])
        except (KeyboardInterrupt, InputError, TrainingError):
            if (folder / "results.json").exists() and summary["sets"]:
                progress.note(f"The sets that finished are saved in {folder}.")
            raise
    return summary, folder

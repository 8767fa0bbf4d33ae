"""`evenfed.contribute`."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenfed.api.report import CONTRIBUTION, read_contribution
from evenfed.data.prepare import fingerprint
from evenfed.data.sources import load_source, refuse_subgroups
from evenfed.options import DataOptions, sort_keywords
from evenfed.options.command import command_line
from evenfed.options.contribute import ContributeOptions
from evenfed.options.output import FolderOptions, OutputOptions
from evenfed.pipeline.clients import local_clients
from evenfed.pipeline.resumable import resumable
from evenfed.progress import QUIET, Progress
from evenfed.report.contribution.views import clients_csv, render
from evenfed.report.page import NOTEBOOK_CLIENTS, framed
from evenfed.runs import storage
from evenfed.runs.folder import claim, write_results
from evenfed.runs.job import describe_job
from evenfed.runs.run import Run, load
from evenfed.studies.contribution import borrows_validation, study
from evenfed.summary import ContributionSummary

_FILES = (*storage.FILES, CONTRIBUTION)


@dataclass(frozen=True, repr=False)
class Contributions:
    """What `evenfed.contribute` found. `summary` is what `contribution.json` holds.

    `run` has the models that clients get by joining: cgsv's rewards, or else those that `evenfed.train`
    gives with the same `model`.
    """

    summary: ContributionSummary
    run: Run

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False, report: bool = True) -> None:
        """Write the folder, which `evenfed.load` and `evenfed predict` also take as a run."""
        with claim(FolderOptions(out=Path(path), overwrite=overwrite), _FILES) as folder:
            self._write(folder, report)

    def __repr__(self) -> str:
        return f"<Contributions by {self.summary['method']}: {self.summary['verdict'][0]}>"

    def _repr_html_(self) -> str:
        return framed(render(self.summary, NOTEBOOK_CLIENTS))

    def _write(self, folder: Path, report: bool) -> None:
        own = {
            CONTRIBUTION: storage.summary_text(self.summary),
            storage.CLIENTS: clients_csv(self.summary),
            storage.PAGE: render(self.summary) if report else None,
        }
        # The run's summary stays last, where it marks the folder as whole.
        write_results(folder, own | self.run._files(folder, report=False) | own)
        self.run._folder = folder


def contribute(data: Any = None, **options: Any) -> Contributions:
    """Say what each client added to the model, its share of a `budget`, and what it gains by joining.

    `data` is a `Federation`, or anything that `read` takes. The keywords are the flags of
    `evenfed contribute`, with underscores; `model` may also be a `torch.nn.Module`. With `out`, the results
    are also written there, and `resume` carries on after an interruption.
    """
    reading, valuing, output = sort_keywords(options, DataOptions, ContributeOptions, OutputOptions)
    DataOptions.refuse_lone_positive(options, "contribute")
    return contribute_source(data, reading, valuing, output if output.out or output.resume else None)


def contribute_source(
    source: Any,
    reading: DataOptions,
    options: ContributeOptions,
    output: OutputOptions | None,
    progress: Progress = QUIET,
) -> Contributions:
    """`contribute` with sorted options. Without `output`, nothing is written."""
    refuse_subgroups(reading, "contribute")
    progress.begin("Reading")
    federation = load_source(source, reading, options.seed)

    def value(working: Path | None) -> Contributions:
        borrows = borrows_validation(federation, options)
        clients = local_clients(federation, options, need_validation=borrows, progress=progress)
        with closing(clients.backend):
            progress.show_data(clients.data)
            command = command_line("contribute", source, reading, options)
            return Contributions(*study(clients, options, progress, command, working))

    if output is None:
        return value(None)
    job = describe_job(options, fingerprint(federation), reading, "contribute")
    # The folder comes first, so that a bad one wastes no work.
    with resumable(job, output, federation.source, _FILES, storage.read_summary) as place:
        if place.finished:
            with storage.reading_file(place.folder / CONTRIBUTION):
                return Contributions(read_contribution(place.folder), load(place.folder, options.model))
        found = value(place.working)
        found.run.summary["job"] = job
        found._write(place.folder, output.report)
    return found

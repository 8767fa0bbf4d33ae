"""`evenfed.compare`."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evenfed.data.prepare import fingerprint
from evenfed.data.sources import refuse_subgroups
from evenfed.engine.journal import Journal
from evenfed.options import DataOptions, sort_keywords
from evenfed.options.command import command_line
from evenfed.options.compare import CompareOptions
from evenfed.options.output import OutputOptions
from evenfed.pipeline.resumable import resumable
from evenfed.progress import QUIET, Progress
from evenfed.report.comparison import exports, views
from evenfed.report.comparison.charts import trade_off_figure
from evenfed.report.comparison.tables import Standings
from evenfed.report.page import framed
from evenfed.runs.folder import folder_stem, write_results
from evenfed.runs.job import describe_job
from evenfed.runs.storage import PAGE, reading_file, summary_text
from evenfed.studies.compare.entries import entries_of
from evenfed.studies.compare.study import compare_entries, load_seeds
from evenfed.summary import ComparisonSummary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CSV, MARKDOWN, LATEX, PLOT, SUMMARY = (f"compare.{suffix}" for suffix in ("csv", "md", "tex", "png", "json"))
_FILES = (SUMMARY, CSV, MARKDOWN, LATEX, PLOT, PAGE)


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `evenfed.compare` found. `summary` is what `compare.json` holds, and `print` shows the table."""

    summary: ComparisonSummary

    def plot(self) -> "Figure":
        """Each method's mean against its worst tenth; with `epsilon`, both against that."""
        return trade_off_figure(Standings(self.summary))

    def __str__(self) -> str:
        return views.plain_text(self.summary)

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary['verdict'][0]}>"

    def _repr_html_(self) -> str:
        return framed(views.page(self.summary))


def compare(data: Any = None, **options: Any) -> Comparison:
    """Compare methods, training alone and one pooled model, on the same splits and with the same tuning.

    `data` is anything that `train` takes, and the keywords are the flags of `evenfed compare`. `algorithms`
    is a list of names and of your own `Rule`s, or a dict that gives each a label. A method that diverges or
    does not apply is marked so in the result, and raises nothing. With `out`, the files are written there,
    and `resume` carries on after an interruption.
    """
    reading, comparing, output = sort_keywords(options, DataOptions, CompareOptions, OutputOptions)
    DataOptions.refuse_lone_positive(options, "compare")
    return compare_source(data, reading, comparing, output if output.out or output.resume else None)[0]


def compare_source(
    source: Any,
    reading: DataOptions,
    options: CompareOptions,
    output: OutputOptions | None,
    progress: Progress = QUIET,
) -> tuple[Comparison, Path | None]:
    """`compare` with sorted options, and the folder that it wrote. Without `output`, nothing is written."""
    refuse_subgroups(reading, "compare")
    progress.begin("Reading")
    if options.epsilon:
        from evenfed.studies.compare.privacy import PrivacyStudy

        study = PrivacyStudy(source, reading, options)
        data, run = study.data, study.run
    else:
        entries = entries_of(options)
        data = load_seeds(source, reading, options)
        run = partial(compare_entries, entries, data, options)
    command = command_line("compare", source, reading, options)
    if output is None:
        return Comparison(run(progress, command, Journal())), None
    first = data[options.seed]
    job = describe_job(options, fingerprint(first), reading, "compare")
    with resumable(job, output, f"compare-{folder_stem(first.source)}", _FILES, _read_summary) as place:
        if place.finished:
            return Comparison(_read_summary(place.folder)), place.folder
        with Journal(place.working) as journal:
            summary = run(progress, command, journal)
        found = Comparison({**summary, "job": job})
        progress.begin("Writing")
        write_results(place.folder, _files(found, output.report))
    return found, place.folder


def _read_summary(folder: Path) -> Any:
    with reading_file(folder / SUMMARY) as path:
        return json.loads(path.read_bytes())


def _files(found: Comparison, with_page: bool) -> dict[str, bytes | str | None]:
    summary, standings = found.summary, Standings(found.summary)
    return {
        CSV: exports.csv(summary),
        MARKDOWN: exports.markdown(standings),
        LATEX: exports.latex(standings),
        PLOT: trade_off_figure(standings).png(dpi=200) if standings.ranked else None,
        PAGE: views.page(summary) if with_page else None,
        SUMMARY: summary_text(summary),
    }

"""The commands that run a study: `audit`, `compare`, `contribute` and `reproduce`."""

from typing import Annotated, Any

import typer

from evenfed.cli.flags import AsJson, Data, with_flags
from evenfed.cli.screen import console, print_summary, progress_bar, say, warn
from evenfed.options import DataOptions, sort_keywords
from evenfed.options.audit import AuditOptions
from evenfed.options.compare import CompareOptions
from evenfed.options.contribute import ContributeOptions
from evenfed.options.output import FolderOptions, OutputOptions
from evenfed.options.reproduce import ReproduceOptions

Predictions = Annotated[
    str, typer.Argument(metavar="DATA", help="A table of clients, true values and predictions.")
]
Names = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", hidden=True)]


@with_flags(
    AuditOptions, FolderOptions, common="--client --target --prediction --against --subgroup --require"
)
def audit(data: Predictions, as_json: AsJson = False, **options: Any) -> None:
    """Show who is served how well by predictions that any tool made."""
    auditing, output = sort_keywords(options, AuditOptions, FolderOptions)
    from evenfed.api.audit import Audit, write_audit
    from evenfed.report.terminal import print_data, print_results
    from evenfed.report.words import requirement_line
    from evenfed.studies.audit import audit_summary

    found = Audit(audit_summary(data, auditing))
    folder = write_audit(found, output)
    if not as_json:
        print_data(console(), found.summary["data"])
    print_summary(found.summary, as_json, print_results)
    warn(found.summary["warnings"])
    say(f"Saved the audit in {folder}." + f" Open {folder}/report.html for more." * output.report)
    for entry in found.summary["requirements"]:
        say(requirement_line(entry))
    if not found.passed:
        raise typer.Exit(1)


@with_flags(
    DataOptions,
    CompareOptions,
    OutputOptions,
    without={"subgroup"},
    common="--client --target --drop --algorithms --seeds --trials --out",
)
def compare(data: Data = None, as_json: AsJson = False, **options: Any) -> None:
    """Compare methods on the same splits and seeds, each tuned alike."""
    reading, comparing, output = sort_keywords(options, DataOptions, CompareOptions, OutputOptions)
    DataOptions.refuse_lone_positive(options, "compare")
    from evenfed.api.compare import compare_source
    from evenfed.report.comparison.tables import Standings
    from evenfed.report.comparison.views import print_comparison

    with progress_bar(as_json) as progress:
        found, folder = compare_source(data, reading, comparing, output, progress)
    standings = Standings(found.summary)
    print_summary(found.summary, as_json, print_comparison)
    warn(standings.warnings() + standings.failures() * as_json)
    say(f"Saved the comparison in {folder}." + f" Open {folder}/report.html for more." * output.report)
    if not standings.ranked:
        raise typer.Exit(1)


@with_flags(
    DataOptions,
    ContributeOptions,
    OutputOptions,
    without={"subgroup"},
    common="--client --target --drop --method --budget --out",
)
def contribute(data: Data = None, as_json: AsJson = False, **options: Any) -> None:
    """Show what each client added to the model, and its reward."""
    reading, valuing, output = sort_keywords(options, DataOptions, ContributeOptions, OutputOptions)
    DataOptions.refuse_lone_positive(options, "contribute")
    from evenfed.api.contribute import contribute_source
    from evenfed.report.contribution.views import print_contributions

    with progress_bar(as_json) as progress:
        found = contribute_source(data, reading, valuing, output, progress)
    print_summary(found.summary, as_json, print_contributions)
    warn(found.summary["warnings"])
    folder = found.run._folder
    served = " evenfed predict serves each client's reward from there." * (valuing.method == "cgsv")
    say(f"Saved the results in {folder}.{served}" + f" Open {folder}/report.html for more." * output.report)


@with_flags(ReproduceOptions)
def reproduce(names: Names = None, as_json: AsJson = False, **options: Any) -> None:
    """Run the q-FFL paper's experiments, with our figures beside its own.

    Without a NAME, everything whose data is at hand, with no download. A NAME is all, an experiment or a
    data set, and downloads what it needs unless --data-dir is given.

    Experiments: fairness, uniform, histograms, efficiency, sweep, afl, qmaml.

    Data sets: synthetic, synthetic-hybrid, synthetic-iid, vehicle, sent140, shakespeare, adult,
    fashion-mnist, omniglot.
    """
    (chosen,) = sort_keywords(options, ReproduceOptions)
    from evenfed.studies.paper import study, views
    from evenfed.studies.paper.results import SetResults

    with progress_bar(as_json) as progress:

        def show_set(results: SetResults) -> None:
            if not as_json:
                progress.pause()
                views.print_set(console(), results)

        summary, folder = study.reproduce(names or [], chosen, progress, show_set)
    print_summary(summary, as_json, views.print_ending)
    say(f"Saved the results in {folder}." + f" Open {folder}/report.html for the figures." * chosen.report)

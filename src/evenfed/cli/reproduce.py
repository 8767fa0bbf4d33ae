"""`evenfed reproduce`."""

from typing import Annotated, Any

import typer

from evenfed.cli.flags import AsJson, with_flags
from evenfed.cli.screen import console, print_summary, progress_bar, say
from evenfed.options import sort_keywords
from evenfed.options.reproduce import ReproduceOptions

Names = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", hidden=True)]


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

"""`evenfed compare`."""

from typing import Any

import typer

from evenfed.cli.flags import AsJson, Data, with_flags
from evenfed.cli.screen import print_summary, progress_bar, say, warn
from evenfed.options import DataOptions, sort_keywords
from evenfed.options.compare import CompareOptions
from evenfed.options.output import FolderOptions


@with_flags(DataOptions, CompareOptions, FolderOptions)
def compare(data: Data = None, as_json: AsJson = False, **options: Any) -> None:
    """Compare methods on the same splits and seeds, each tuned alike."""
    reading, comparing, output = sort_keywords(options, DataOptions, CompareOptions, FolderOptions)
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

"""`evenfed contribute`."""

from typing import Any

from evenfed.cli.flags import AsJson, Data, with_flags
from evenfed.cli.screen import print_summary, progress_bar, say, warn
from evenfed.options import DataOptions, sort_keywords
from evenfed.options.contribute import ContributeOptions
from evenfed.options.output import FolderOptions


@with_flags(DataOptions, ContributeOptions, FolderOptions)
def contribute(data: Data = None, as_json: AsJson = False, **options: Any) -> None:
    """Show what each client added to the model, and its reward."""
    reading, valuing, output = sort_keywords(options, DataOptions, ContributeOptions, FolderOptions)
    from evenfed.api.contribute import contribute_source
    from evenfed.report.contribution.views import print_contributions

    with progress_bar(as_json) as progress:
        found = contribute_source(data, reading, valuing, output, progress)
    print_summary(found.summary, as_json, print_contributions)
    warn(found.summary["warnings"])
    folder = found.run._folder
    served = " evenfed predict serves each client's reward from there." * (valuing.method == "cgsv")
    say(f"Saved the results in {folder}.{served}" + f" Open {folder}/report.html for more." * output.report)

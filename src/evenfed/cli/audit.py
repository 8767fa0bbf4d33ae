"""`evenfed audit`."""

from typing import Annotated, Any

import typer

from evenfed.cli.flags import AsJson, with_flags
from evenfed.cli.screen import console, print_summary, say, warn
from evenfed.options.audit import AuditOptions
from evenfed.options.fields import sort_keywords
from evenfed.options.output import FolderOptions


@with_flags(AuditOptions, FolderOptions)
def audit(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A table of clients, true values and predictions.")
    ],
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show who is served how well by predictions that any tool made."""
    auditing, output = sort_keywords(options, AuditOptions, FolderOptions)
    from evenfed.api.audit import audit_source, write_audit
    from evenfed.report.terminal import print_data, print_results
    from evenfed.report.words import requirement_line

    found = audit_source(data, auditing)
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

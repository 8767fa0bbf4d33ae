"""`evenfed.audit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenfed.api.report import AUDIT
from evenfed.options.audit import AuditOptions
from evenfed.options.fields import sort_keywords
from evenfed.options.output import FolderOptions
from evenfed.report import clients_table, page
from evenfed.runs.folder import claim, folder_stem, write_results
from evenfed.runs.storage import CLIENTS, PAGE, summary_text
from evenfed.studies.audit import audit_summary
from evenfed.summary import AuditSummary


@dataclass(frozen=True, repr=False)
class Audit:
    """What `evenfed.audit` found. `summary` is what `audit.json` holds."""

    summary: AuditSummary

    @property
    def passed(self) -> bool:
        """Whether everything in `require` is met."""
        return all(entry["met"] for entry in self.summary["requirements"])

    def __repr__(self) -> str:
        return f"<Audit: {self.summary['verdict'][0]}>"

    def _repr_html_(self) -> str:
        return page.notebook(self.summary)


def audit(data: Any, **options: Any) -> Audit:
    """Say which clients some predictions serve how well, and how sure that is.

    `data` is a table or a data frame, and the keywords are the flags of `evenfed audit`: `client`, `target`,
    `prediction`, `against`, `metric`, `require` and so on. With `out`, the results are also written there.
    """
    auditing, output = sort_keywords(options, AuditOptions, FolderOptions)
    found = Audit(audit_summary(data, auditing))
    if output.out:
        write_audit(found, output)
    return found


def write_audit(found: Audit, output: FolderOptions) -> Path:
    """Write the summary, the clients and the page, and return their folder."""
    summary = found.summary
    files = {
        CLIENTS: clients_table(summary),
        PAGE: page.render(summary) if output.report else None,
        AUDIT: summary_text(summary),
    }
    with claim(output, files, f"audit-{folder_stem(summary['data']['source'])}") as folder:
        write_results(folder, files)
    return folder

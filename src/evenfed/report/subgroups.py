"""How well each subgroup is served, for the terminal and the page."""

from typing import Any

from evenfed.report.findings import Findings
from evenfed.report.tables import Table


def subgroups_table(found: Findings) -> Table | None:
    return None


def subgroups_view(found: Findings) -> Any:
    return None

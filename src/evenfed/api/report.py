"""The page of a stored run or study, made again."""

import json
from pathlib import Path
from typing import Any

from jinja2 import UndefinedError

from evenfed.errors import InputError
from evenfed.options.output import FolderOptions
from evenfed.report.comparison.views import page as comparison_page
from evenfed.report.contribution import views
from evenfed.report.page import render
from evenfed.runs import storage, ties
from evenfed.runs.folder import claim, write_results

AUDIT, COMPARISON, CONTRIBUTION = "audit.json", "compare.json", "contribution.json"
_PAGES: dict[str, Any] = {AUDIT: render, COMPARISON: comparison_page, CONTRIBUTION: views.render}


def write_report(folder: Path) -> Path:
    """Write `report.html` from the summary and history. The model is not needed, so neither is its module."""
    source = folder / storage.SUMMARY
    try:
        source = folder / _kind(folder)
        if source.name == storage.SUMMARY:
            summary, history = storage.read_summary(folder), storage.read_history(folder)
            storage.check_one_run(folder, summary)
            page = render(summary, history)
        else:
            found = (
                read_contribution(folder) if source.name == CONTRIBUTION else json.loads(source.read_bytes())
            )
            page = _PAGES[source.name](found)
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, AttributeError, UndefinedError) as error:
        raise InputError(f"{source} is damaged ({error!r}). Copy it again, or repeat its command.") from error
    with claim(FolderOptions(out=folder), ()):
        write_results(folder, {storage.PAGE: page})
    return folder / storage.PAGE


def read_contribution(folder: Path) -> Any:
    """The summary of `contribute`, if it is of the run beside it."""
    run, found = storage.read_summary(folder), json.loads((folder / CONTRIBUTION).read_bytes())
    alike = all(found[key] == run[key] for key in ("seed", "model", "data", "command"))
    if not (alike and found["method"] == run["contribution"] and ties.has_scores(run, found["clients"])):
        raise InputError(
            f"{folder / CONTRIBUTION} and {folder / storage.SUMMARY} are not of the same run. "
            "Copy the whole folder again, or repeat its command."
        )
    return found


def _kind(folder: Path) -> str:
    """The summary that the page is made from. A run outranks what an overwritten study left beside it."""
    if not (folder / storage.SUMMARY).exists():
        return next((name for name in (AUDIT, COMPARISON) if (folder / name).exists()), storage.SUMMARY)
    is_study = (folder / CONTRIBUTION).exists() and "contribution" in storage.read_summary(folder)
    return CONTRIBUTION if is_study else storage.SUMMARY

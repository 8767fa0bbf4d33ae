"""What a site is told at the end of a run: its own results, the overall figures, and those of open sites.

A new key of the summary, or a new form of warning, reaches sites only once it is listed for them.
"""

import re
from collections.abc import Collection
from typing import Any, cast

from evenfed.errors import counted, shown as quoted
from evenfed.labels import folded
from evenfed.pipeline.training import fault_sentences
from evenfed.report.findings import Findings
from evenfed.report.redaction import Reader
from evenfed.report.subgroups import subgroups_point
from evenfed.report.validation import unseen_findings, unseen_point
from evenfed.report.words import INTERVAL, interval, shortened
from evenfed.summary import FaultEntry, Results, RunSummary, by_name, every_client

# These say nothing of any one site. A key that is neither here nor built below stays on the server.
_OVERALL = (
    *("format", "algorithm", "q", "metric", "rounds", "client_updates", "seconds", "model", "backend"),
    *("seed", "weighting", "l2", "lr", "settings", "personalized", "stopped", "candidates", "reasons"),
    *("test", "test_loss", "baseline", "no_skill", "shared", "alone", "evaluation", "calibration"),
    *("importance", "privacy", "folds", "fair_over", "coefficients", "subgroups", "survival"),
)
_OVERALL_DATA = ("source", "task", "clients", "rows", "classes", "split", "columns")
_OVERALL_UNCERTAINTY = ("test", "change", "noise_share", "unscored", "skill")
_FEWEST_UNSEEN = 3
_FINDINGS = ("behind", "worse_off", "better_off", "better_alone", "base_rate")
# These warnings cover only the first faults, so a site's own are written anew.
_OF_FAULTS = re.compile(r'".*, and was left out there\.|In all, [\d,]+ replies were left out\..*', re.DOTALL)


def summary_for(summary: RunSummary, site: str, open_sites: Collection[str]) -> RunSummary:
    """The summary that may go to `site`. It names no other site, unless that is one of `open_sites`."""
    shown = {site, *open_sites}
    reader = Reader(summary, site, shown)
    notes = list(filter(None, map(reader.warning, summary["data"].get("notes", ()))))
    summary = _without_few_unseen(_without_sites_as_groups(summary, shown), site, shown)
    results, unseen = _results(summary, shown), summary.get("unseen")
    withheld = len(summary["clients"]) - len(results["clients"])
    is_listed = any(entry["client"] == site for entry in summary["clients"]) or not unseen
    opening = [_standing(summary, site, withheld)] if withheld or not is_listed else []
    told = (
        _only(summary, _OVERALL)
        | results
        | {
            "data": _only(summary["data"], _OVERALL_DATA) | {"notes": notes},
            "unseen": unseen and _only(unseen, ("count", *_OVERALL)) | _results(unseen, shown),
            "faults": [fault for fault in summary["faults"] if fault["client"] in shown],
            "warnings": _warnings(summary, reader, shown),
            "command": None,
            "verdict": opening + reader.verdict(summary["verdict"]),
            "site": site,
        }
    )
    return cast(RunSummary, told)


def _results(results: Results, shown: Collection[str]) -> dict[str, Any]:
    """The parts that list clients."""
    uncertainty = by_name(results["uncertainty"])
    named = {key: [name for name in uncertainty[key] if name in shown] for key in _FINDINGS}
    return {
        "clients": [entry for entry in results["clients"] if entry["client"] in shown],
        "uncertainty": _only(uncertainty, _OVERALL_UNCERTAINTY) | named,
    }


def _without_few_unseen(summary: RunSummary, site: str, shown: Collection[str]) -> RunSummary:
    """The overall figures of one or two held-out sites that have a score are their own."""
    names = {entry["client"] for entry in every_client(summary)[len(summary["clients"]) :]}
    unscored = unseen["uncertainty"]["unscored"] if (unseen := summary.get("unseen")) else 0
    if len(names) - unscored >= _FEWEST_UNSEEN or site in names or names.issubset(shown):
        return summary
    point = unseen_point(summary)
    return {**summary, "unseen": None, "verdict": [one for one in summary["verdict"] if one != point]}


def _without_sites_as_groups(summary: RunSummary, shown: Collection[str]) -> RunSummary:
    """A column whose groups have the names of sites would give those sites' scores."""
    unseen = summary.get("unseen")
    groups, of_unseen = summary.get("subgroups") or [], (unseen and unseen["subgroups"]) or []
    hidden = {folded(entry["client"]) for entry in every_client(summary) if entry["client"] not in shown}
    if not (telling := {one["column"] for one in groups + of_unseen if folded(one["value"] or "") in hidden}):
        return summary
    kept: RunSummary = {**summary, "subgroups": [one for one in groups if one["column"] not in telling]}
    if unseen:
        kept["unseen"] = {**unseen, "subgroups": [one for one in of_unseen if one["column"] not in telling]}
    whole, part = (subgroups_point(Findings(one)) for one in (summary, kept))
    points = (part if point == whole else point for point in summary["verdict"])
    starts = tuple(f"The figures by {quoted(column)} " for column in sorted(telling))
    warnings = [text for text in summary["warnings"] if not text.startswith(starts)]
    warnings += [f"{start}stay on the server, as its groups have the names of sites." for start in starts]
    return {**kept, "verdict": list(filter(None, points)), "warnings": warnings}


def _only(entry: Any, keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key in keys}


def _standing(summary: RunSummary, site: str, withheld: int) -> str:
    """What was found about the site, and why it sees no more."""
    found, total = Findings(summary), len(summary["clients"])
    if (unseen := unseen_findings(summary)) and any(
        one["client"] == site for one in unseen.summary["clients"]
    ):
        return (
            f'This site, "{shortened(site, 60)}", never trained, and {_score(unseen, site)}. '
            f"The overall figures are those of the {counted(total, 'site')} that did."
        )
    said = _score(found, site)
    scored = "" if not summary["uncertainty"]["unscored"] else " that have a score"
    it_has = "it has" if withheld == 1 else "they have"
    return (
        f'This site, "{shortened(site, 60)}", {said}. The results of {withheld:,} of the {total:,} sites are '
        f"not listed, as {it_has} not allowed others to see them. "
        f"The overall figures count all {found.counted if scored else total:,}{scored}."
    )


def _score(found: Findings, site: str) -> str:
    if not (own := next((entry for entry in found.scored if entry["client"] == site), None)):
        return "has no score"
    said = f"scores {found.scale.score(own['score'])}"
    if limits := interval([own["low"], own["high"]], found.scale.like):
        said += f" ({INTERVAL} {limits})"
    if site not in found.marked["behind"] and found.counted > 1:
        said += ", and is not clearly behind"
    return f"{said}. It is {notes}" if (notes := found.notes(own)) else said


def _warnings(summary: RunSummary, reader: Reader, shown: Collection[str]) -> list[str]:
    read = [reader.warning(text) for text in summary["warnings"] if not _OF_FAULTS.fullmatch(text)]
    warnings = [*dict.fromkeys(filter(None, read)), *_fault_warnings(summary["faults"], shown)]
    if withheld := read.count(None):
        warnings.append(f"The server keeps {counted(withheld, 'more warning')} that may concern other sites.")
    return warnings


def _fault_warnings(faults: list[FaultEntry], shown: Collection[str]) -> list[str]:
    told = [(one["client"], one["round"], one["reason"]) for one in faults if one["client"] in shown]
    others = ["Replies of other sites were left out of some rounds."] * (len(told) < len(faults))
    return fault_sentences(told) + others

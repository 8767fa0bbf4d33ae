"""Whether a folder's files are of one run. The model holds checksums of the summary and the history."""

import csv
import json
import math
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zlib import crc32

# What tells runs apart, and is the same for a resumed run as for an unbroken one.
_IDENTIFYING = ("algorithm", "model", "metric", "seed", "test", "test_loss", "settings", "job", "site")
_NEWER_KEY = "no_skill"  # which only the summaries of runs with these checksums have
_ROWS_COMPARED = 1000


def checksums(summary: Mapping[str, Any], history: str | None) -> dict[str, int]:
    return _of_summary(summary) | ({} if history is None else {"history": crc32(history.encode())})


def has_summary(header: Mapping[str, Any], summary: Mapping[str, Any], has_personal: bool) -> bool:
    """Of an older model, without the checksums, only what it says of itself can be compared."""
    if "ties" in header:
        return all(header["ties"].get(key, own) == own for key, own in _of_summary(summary).items())
    stayed_at_sites = summary.get("backend") == "flower"
    fits_personal = has_personal == summary["personalized"] or (stayed_at_sites and not has_personal)
    return _NEWER_KEY not in summary and header["model"]["name"] == summary["model"] and fits_personal


def has_history(header: Mapping[str, Any], history: str) -> bool:
    return header.get("ties", {}).get("history") in (None, crc32(history.encode()))


def has_clients_table(summary: Mapping[str, Any], path: Path) -> bool:
    """People sort this file, add to it and save it again, so it is another run's only if its figures are."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [
                {"client": row["client"]}
                | {key: float(row[key]) for key in ("score", "loss") if row.get(key)}
                for row in islice(csv.DictReader(file), _ROWS_COMPARED)
            ]
    except (OSError, ValueError, KeyError, csv.Error):
        return True
    return has_scores(summary, rows)


def has_scores(summary: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether rows about clients have the summary's figures, as far as their digits go."""
    entries = {entry["client"]: entry for entry in summary["clients"]}
    if known := [row for row in rows if row["client"] in entries]:
        return all(_agree(entries[row["client"]], row) for row in known)
    # No name is known where a spreadsheet has made 007 a 7.
    return not rows or any(_agree(entry, rows[0]) for entry in entries.values())


def _agree(entry: Mapping[str, Any], row: Mapping[str, Any]) -> bool:
    return all(_rounds_to(entry.get(key), row.get(key)) for key in ("score", "loss"))


def _rounds_to(exact: Any, written: Any) -> bool:
    if not (isinstance(exact, float) and isinstance(written, float) and math.isfinite(written)):
        return True
    decimals = len(f"{written:.9f}".rstrip("0").partition(".")[2])
    return math.isclose(exact, written, rel_tol=1e-5, abs_tol=0.51 * 10.0**-decimals)


def _of_summary(summary: Mapping[str, Any]) -> dict[str, int]:
    """By values and not by text, so that the JSON may be laid out anew."""
    found = {key: summary[key] for key in _IDENTIFYING if isinstance(summary.get(key), dict | str | int)}
    if isinstance(found.get("job"), dict):  # the same rows may be read from another form
        found["job"] = found["job"] | {"reading": None}
    plain = json.loads(json.dumps(found), parse_int=float)
    return {key: crc32(json.dumps(value, sort_keys=True).encode()) for key, value in plain.items()}

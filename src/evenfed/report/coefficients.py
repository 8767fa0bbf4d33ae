"""A linear model's coefficients, for coefficients.csv and the page."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from evenfed.registry import TASKS
from evenfed.report.tables import Cell, Table, number_cell
from evenfed.report.words import INTERVAL, MISSING, interval
from evenfed.summary import Summary, by_name

_LIMITS = "estimate", "low", "high"
_MOST_OPEN = 60  # rows; a longer table is folded
_LARGEST_LOG = 700.0


class CoefficientsView(NamedTuple):
    table: Table | None
    notes: list[str]
    is_long: bool


def coefficients_csv(summary: Summary) -> str | None:
    if not (terms := (by_name(summary).get("coefficients") or {}).get("terms")):
        return None
    import polars as pl

    from evenfed.spreadsheet import csv_text

    schema = {"term": pl.String, "class": pl.String} | dict.fromkeys(_LIMITS, pl.Float64)
    return csv_text(pl.DataFrame({key: [row[key] for row in terms] for key in schema}, schema))


def coefficients_view(summary: Summary) -> CoefficientsView | None:
    if not (found := by_name(summary).get("coefficients")):
        return None
    terms, ratio = found["terms"], TASKS[summary["data"]["task"]].ratio
    has_ratio = bool(ratio) and by_name(summary)["model"] != "svm"
    has_limits = any(row["low"] is not None for row in terms)
    columns = [
        ("term", True),
        ("class", len({row["class"] for row in terms}) > 1),
        (ratio, has_ratio),
        (INTERVAL, has_ratio and has_limits),
        (f"log {ratio.removesuffix(' ratio')}" if has_ratio else "estimate", True),
        (INTERVAL, has_limits),
        ("why empty", any(row["reason"] for row in terms)),
    ]
    rows = ([cell for cell, (_, shown) in zip(_cells(row), columns, strict=True) if shown] for row in terms)
    table = Table([heading for heading, shown in columns if shown], rows, ("class", "why empty"))
    return CoefficientsView(table if terms else None, found["notes"], len(terms) > _MOST_OPEN)


def _cells(row: Mapping[str, Any]) -> list[Cell | str]:
    estimate, low, high = logs = [row[key] for key in _LIMITS]
    size = max((abs(one) for one in logs if one is not None), default=0.0)
    odds: list[Cell | str] = [MISSING, ""]
    if estimate is not None and size < _LARGEST_LOG and row["term"] != "intercept":  # which is no ratio
        ratio, *limits = (None if one is None else math.exp(one) for one in logs)
        like = max(10 * size, 1e-4) if size < 0.1 else None  # near 1, it takes more decimals to say anything
        odds = [number_cell(ratio, like), interval(limits, like)]
    plain = number_cell(estimate, size), interval([low, high], size)
    return [row["term"], row["class"] or "", *odds, *plain, row["reason"] or ""]

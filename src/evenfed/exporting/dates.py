"""A column of dates in a graph, from text to days since 1970.

ONNX cannot take a part out of a text, so each part is found by trying the values that it may have.
"""

from collections.abc import Sequence

import numpy as np

from evenfed.data.schema import Column
from evenfed.data.tables.cells import NO_VALUE
from evenfed.errors import shown
from evenfed.exporting.graph import Graph
from evenfed.exporting.patterns import any_of, distinct, matches, missing_pattern, which

_MONTHS = "january february march april may june july august september october november december"
_PAIRS, _DIGITS = [f"{value:02}" for value in range(100)], list("0123456789")
_LOOSE = [f"0?{value}" if value < 10 else str(value) for value in range(100)]
# Each part's spellings, in the order of its values. One that a cell leaves out has the value 0.
_PARTS = {
    "century": _PAIRS,
    "year": _PAIRS,
    "month": _LOOSE[1:13],
    "mm": _PAIRS[1:13],
    "name": [f"{name}|{name[:3]}" + "|sept" * (name == "september") for name in _MONTHS.split()],
    "day": _LOOSE[1:32],
    "dd": _PAIRS[1:32],
    "hour": _LOOSE,
    "minute": _PAIRS[:60],
    "second": _PAIRS[:61],
    "tenths": _DIGITS,
    "hundredths": _DIGITS,
    "thousandths": _DIGITS,
    "half": ["", "am", "pm"],
    "zone_sign": [r"\+", "-"],
    "zone_hour": _PAIRS[:24],
    "zone_minute": _PAIRS[:60],
}
_ANY = {part: any_of(values) for part, values in _PARTS.items()} | {
    "century": r"(?:[1-9]\d)",
    "year": r"\d\d",
    "hour": r"\d\d?",
}
_SECONDS = {"minute": 60.0, "second": 1.0, "tenths": 0.1, "hundredths": 0.01, "thousandths": 0.001}
_TIME = (
    r"{hour}:{minute}(?::{second}(?:[.,]{tenths}(?:{hundredths}(?:{thousandths}\d*)?)?)?)?"
    r" ?{half}? ?(?:z|utc|gmt)?(?:{zone_sign}{zone_hour}:?{zone_minute}?)?"
)
_WEEKDAY, _GAP, _NTH = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?", "[-/., ]*", "(?:st|nd|rd|th)?"
_FORMS = (  # no cell has two readings among them
    "{century}{year}[-/.年] ?(?:{month}|{name})[-/.月] ?{day}[日.]?",
    "{century}{year}[-/]{mm}",
    "{mm}[-/]{century}{year}",
    r"{century}{year}{mm}{dd}(?:\.0)?",
    "{day}" + _NTH + _GAP + "{name}" + _GAP + "{century}?{year}",
    "{name}" + _GAP + "{day}" + _NTH + "[-/, ]+{century}?{year}",
    "{name}" + _GAP + "{century}{year}",
)
_BY_ORDER = {  # of training; where it had none, only points tell that the day comes first
    "dmy": "{day}[-/.] ?{month}[-/.] ?{century}?{year}",
    "mdy": "{month}[-/.] ?{day}[-/.] ?{century}?{year}",
    "": r"{day}\. ?{month}\. ?{century}?{year}",
}
# In a year that starts with March, and so ends with any leap day.
_DAYS_BEFORE = np.array([306, 337, 0, 31, 61, 92, 122, 153, 184, 214, 245, 275])
_DAYS_TO_1970 = 719_468


def date_days(graph: Graph, name: str, column: Column, marks: Sequence[str]) -> str:
    """A column of days, with NaN for a missing cell. Any other cell that is no date stops the runtime."""
    op, (cells, index) = graph.op, distinct(graph, name)
    date = _WEEKDAY + any_of([*_FORMS, _BY_ORDER.get(column.form, _BY_ORDER[""])])
    dated = f"(?i:{date}(?:(?:t|:|,? (?:at )?){_TIME})?)"
    whole = f"{dated}|(?i:{_TIME})"

    def part(key: str) -> str:
        return which(graph, cells, _PARTS[key], lambda choice: whole.format_map(_ANY | {key: choice}))

    parts = {key: part(key) for key in _PARTS}
    is_missing, is_dated, is_read = (
        op("Squeeze", matches(graph, cells, pattern), [1])
        for pattern in (missing_pattern(NO_VALUE, marks), dated.format_map(_ANY), whole.format_map(_ANY))
    )
    days = op("Where", is_dated, _days(graph, parts), 0.0)  # a time alone is a fraction of a day
    days = op("Add", days, op("Div", _seconds(graph, parts), 86_400.0))
    # ONNX has no way to refuse a cell. An index past the end does, and runtimes then name the node.
    refusal = f"Column {shown(column.name)} has a cell that is not a date. Write it as 2024-01-31."
    is_bad = graph.cast(op("Not", op("Or", is_missing, is_read)), np.int64)
    days = op("Add", days, op("Gather", [0.0], is_bad, name=refusal))
    return op("Unsqueeze", op("Gather", op("Where", is_missing, np.nan, days), index), [1])


def _days(graph: Graph, parts: dict[str, str]) -> str:
    op = graph.op
    month = op("Add", op("Add", parts["month"], parts["mm"]), parts["name"])
    implied = op("Where", op("Less", parts["year"], 50), 20, 19)
    century = op("Where", op("Equal", parts["century"], 0), implied, parts["century"])
    year = op("Add", op("Mul", century, 100), parts["year"])
    year = op("Sub", year, graph.cast(op("Less", month, 2), np.int64))
    leap_days = op("Add", op("Sub", op("Div", year, 4), op("Div", year, 100)), op("Div", year, 400))
    terms = op("Mul", year, 365), leap_days, op("Gather", _DAYS_BEFORE - _DAYS_TO_1970, month)
    return op("Sum", *(graph.cast(term, float) for term in (*terms, parts["day"], parts["dd"])))


def _seconds(graph: Graph, parts: dict[str, str]) -> str:
    """From midnight, in UTC where a zone is given."""
    op, hour, half = graph.op, parts["hour"], parts["half"]
    on_a_dial = op("Add", op("Mod", hour, 12), op("Gather", [0, 0, 12], half))
    hour = op("Where", op("Equal", half, 0), hour, on_a_dial)
    zone = op("Add", op("Mul", parts["zone_hour"], 60), parts["zone_minute"])
    zone = op("Mul", zone, op("Gather", [-1, 1], parts["zone_sign"]))
    terms = [(hour, 3600.0), (zone, 60.0), *((parts[key], unit) for key, unit in _SECONDS.items())]
    return op("Sum", *(op("Mul", graph.cast(count, float), unit) for count, unit in terms))

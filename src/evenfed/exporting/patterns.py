"""Reading text in a graph, by RE2 patterns. ONNX's own change of letter case depends on a locale."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce

import numpy as np

from evenfed.exporting.graph import Graph

SPACE = r"[\s\v\x{85}\pZ]"
_LONGEST_CHOICE = 6000  # characters: RE2 has no room for the fast matcher of one that is a few times longer


def literal(text: str) -> str:
    return "".join(
        re.escape(letter) if letter.isprintable() and letter != " " else rf"\x{{{ord(letter):x}}}"
        for letter in text
    )


def any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def missing_pattern(usual: Iterable[str], own: Iterable[str]) -> str:
    """Nothing, or a mark in any letter case. One's `own` mark -999 also stands for -999.0."""
    marks = list(map(literal, usual))
    for mark in own:
        whole = re.fullmatch(r"(-?[0-9]+)(?:[.,]0{1,2})?", mark)
        marks.append(f"{whole[1]}(?:[.,]0{{1,2}})?" if whole else literal(mark))
    return f"(?i:{'|'.join(marks)})?"


def distinct(graph: Graph, column: str) -> tuple[str, str]:
    """A column's distinct cells, as a column, and each row's index into them."""
    cells, _, index = graph.several(3, "Unique", graph.op("Squeeze", column, [1]))
    return graph.op("Unsqueeze", cells, [1]), index


def matches(graph: Graph, cells: str, pattern: str) -> str:
    """Whether each cell is `pattern`, but for the spaces around it."""
    return graph.op("RegexFullMatch", cells, pattern=f"{SPACE}*(?:{pattern}){SPACE}*")


def which(graph: Graph, cells: str, patterns: Sequence[str], within: Callable[[str], str] = str) -> str:
    """The place of the pattern that each cell matches; 0 if that is the first, or none, or all of them.

    The patterns are laid out in a square. A cell is tried against each whole row and column of it, and so
    against 2√n expressions in place of n. `within` makes such a choice a part of a longer pattern.
    """
    side = math.isqrt(len(patterns) - 1) + 1
    rows = [patterns[start : start + side] for start in range(0, len(patterns), side)]
    columns = [patterns[start::side] for start in range(side)]

    def is_in(line: Sequence[str]) -> str:
        return reduce(partial(graph.op, "Or"), (matches(graph, cells, within(one)) for one in _choices(line)))

    def first(lines: list[Sequence[str]]) -> str:
        found = graph.beside(list(map(is_in, lines)))
        return graph.op("ArgMax", graph.cast(found, np.float32), axis=1, keepdims=0)

    place = graph.op("Add", graph.op("Mul", first(rows), side), first(columns))
    return graph.op("Min", place, len(patterns) - 1)


def _choices(patterns: Sequence[str]) -> Iterator[str]:
    """As few choices among `patterns` as are short enough."""
    start = length = 0
    for place, pattern in enumerate(patterns):
        if length and length + len(pattern) > _LONGEST_CHOICE:
            yield any_of(patterns[start:place])
            start, length = place, 0
        length += len(pattern)
    yield any_of(patterns[start:])

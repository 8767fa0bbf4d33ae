"""A column of categories in a graph.

A run keeps each category in one folded form. Its pattern here matches the spellings that `read_levels` folds
to that: any letter case, stray spaces, a last full stop, Unicode's equivalent forms, and 7.0 or 007 for 7.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from evenfed.data.tables.cells import NOT_AVAILABLE
from evenfed.exporting.graph import Graph
from evenfed.exporting.patterns import SPACE, any_of, distinct, literal, missing_pattern, which

_NUMBER = re.compile(r"(-?)([0-9]+)(?:\.([0-9]+))?")
_LONGEST_LEVEL = 250  # characters: one that is longer may differ only in case, or RE2 has no room for it
_LONGEST_RUN = 6  # of characters whose spellings overlap, as those of "sss" do; the choices multiply


def category_codes(graph: Graph, column: str, levels: Sequence[str], marks: Sequence[str]) -> str:
    """Each row's place among `levels`, from 1; or 0 for a missing or an unseen one."""
    cells, index = distinct(graph, column)
    patterns = [missing_pattern(NOT_AVAILABLE, marks), *map(_level, levels)]
    return graph.op("Gather", which(graph, cells, patterns), index)


def _level(level: str) -> str:
    if len(level) > _LONGEST_LEVEL:
        return rf"(?i:{literal(level)})\.?"
    number = _NUMBER.fullmatch(level)
    pattern = _number(*number.groups("")) if number else f"{SPACE}+".join(map(_word, level.split(" ")))
    return pattern if level.endswith(".") else f"{pattern}(?: ?{_word('.')})?"


def _number(sign: str, whole: str, fraction: str) -> str:
    """A comma is a decimal mark, unless it stands as in 1,234."""
    digits, decimals = _word(whole), _word(fraction) or "0"
    endings = [rf"\.{decimals}0*", *[""] * (not fraction)]
    if whole == "0" or len(whole) > 3 or len(fraction) > 3:
        endings.append(f",{decimals}0*")
    elif len(fraction) < 3:
        endings.append(f",{decimals}{'0?' * (len(fraction) < 2)}")
    forms = [(_word(sign) or r"\+?") + f"{_word('0')}*{digits}{any_of(endings)}"]
    if 3 < len(whole) <= 6 and not fraction:
        forms.append(f"{sign}{whole[:-3]},{whole[-3:]}")
    return any_of(forms)


def _word(word: str) -> str:
    """It is cut wherever no one character, such as ß or é, stands for those on both sides."""
    text, runs, start, reach = unicodedata.normalize("NFKD", word), [], 0, 0
    for place in range(len(text)):
        reach = max(reach, place + max(_lengths(text[place : start + _LONGEST_RUN])))
        if reach == place + 1:
            runs.append(_run(text[start:reach]))
            start = reach
    return "".join(runs)


@cache
def _run(text: str) -> str:
    if not text:
        return ""
    choices = [_letters(text[:length]) + _run(text[length:]) for length in _lengths(text)]
    return choices[0] if len(choices) == 1 else any_of(choices)


def _lengths(text: str) -> list[int]:
    """Of the starts of `text` that one character can stand for."""
    return [1, *(length for length in range(2, len(text) + 1) if text[:length] in _spellings())]


def _letters(text: str) -> str:
    letters = _spellings().get(text, "") + (text if len(text) == 1 else "")
    return literal(letters) if len(letters) == 1 else f"[{literal(letters)}]"


@cache
def _spellings() -> dict[str, str]:
    """The characters that fold to each text. Mathematical alphabets would only make the patterns long."""
    found: dict[str, str] = {}
    for letter in map(chr, range(0x20000)):
        text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", letter).casefold())
        if text != letter and (letter <= "\uffff" or not unicodedata.decomposition(letter)):
            found[text] = found.get(text, "") + letter
    return found

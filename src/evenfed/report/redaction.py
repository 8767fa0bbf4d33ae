"""A run's sentences for one client, who may not learn which of the others they are about."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from evenfed.errors import counted, some_names
from evenfed.report.words import class_label, shortened, target_of
from evenfed.summary import RunSummary, every_client
from evenfed.tasks.classification import ONLY_IN_TEST

# A warning that has none of these forms is withheld, so a new one must be added here to reach sites.
_OF_TRAINING = re.compile(
    r"(Training stalled: |The (mean )?training loss (went|rose|was) |The solver ran out |The refit diverged"
    r"|On validation rows, the q |--rounds ended |--set was not used|Trees need every client "
    r"|The server saw only sums |Counts hold privacy's noise|Under --epsilon "
    r"|The counts are overdispersed: |There are too few rows to count "
    r"|The schema .* is still marked as a draft"
    r'|BatchNorm.s averaged statistics |auto fits this model |[\w-]+ sets its own local work)[^"]*'
)
_OF_COLUMNS = re.compile(
    r"Fewer than three sites have .*, so secure sums hide little of those\."
    r"|Most cells are empty or unknown .*|No rows show through the noise .*"
    r"|In coefficients\.csv, .*"
)
_OF_SUBGROUPS = re.compile(r'The figures by ".*" (leave|have no AUC for|stay on) .*', re.DOTALL)
_OF_ABSENCE = r"The run began without {names}: no rows of theirs were used or scored\."
_OF_CLIENTS = (
    r'At {names}, (?:the target|column ").* as at {names}\. If that is another unit[^"]*',
    r'At {names}, (?:the target|column ").* (?:at|where) the other clients.*',
    r'The values of .* at (?:one of )?{names} look reversed: [^"]*',
    r"There are warnings about the files of {names}, on their own terminals\.",
    r"{names} has texts that are cut after \d+ words\.",
    r'{names} has (?:cells far from all others|categories or units unlike those of training)\. [^"]*',
    r'{names} (?:leaves out|has too few test rows|has a class in test rows) [^"]*',
    r"In some secure sums, [^:]*: {names}\.",
    r'[\d,]+ clients? ha(?:s|ve) [^":]*: {names}\.',
)


class _Listed(NamedTuple):
    """What `some_names` wrote."""

    text: str
    names: list[str]
    more: int

    @property
    def size(self) -> int:
        return len(self.names) + self.more


class Reader:
    """The client `own`, who may see the names in `shown`."""

    def __init__(self, summary: RunSummary, own: str, shown: Collection[str]) -> None:
        self._own = own
        roster = [entry["client"] for entry in every_client(summary)]
        hidden = {spelt for name in roster if name not in shown for spelt in (name, shortened(name, 60))}
        self._open = {*shown} | ({shortened(name, 60) for name in shown} - hidden)
        known = sorted(hidden | self._open, key=len, reverse=True)
        quoted = "|".join(re.escape(f'"{name}"') for name in known)
        self._name = f'{quoted}|"[^"]*"'  # an absent client is not on the roster
        self._in_verdict = re.compile(f"[Cc]lients? {_list_of(quoted)}")
        labels = {target_of(summary["data"]), *map(class_label, summary["data"].get("classes") or ())}
        self._telling = {f'"{name}"' for name in hidden} - labels

    def verdict(self, points: Iterable[str]) -> list[str]:
        """The points with counts in place of names. One that names a client in another way is dropped."""

        def unnamed(match: re.Match[str]) -> str:
            listed = self._read(match[1])
            return match[0] if self._open.issuperset(listed.names) else self._counted(listed)

        return [
            self._in_verdict.sub(unnamed, point)
            for point in points
            if not self._tells(self._in_verdict.sub("", point))
        ]

    def warning(self, text: str) -> str | None:
        """The warning as the client may read it, or None if it is about others or of no known form."""
        if _OF_TRAINING.fullmatch(text) or _OF_COLUMNS.fullmatch(text):
            return text
        if _OF_SUBGROUPS.fullmatch(text):
            return None if self._tells(text) else text
        if text.startswith(ONLY_IN_TEST):  # it quotes a label, and does not say whose
            return "At some client, test rows have a class that the model cannot predict."
        for form in (_OF_ABSENCE, *_OF_CLIENTS):
            if match := re.fullmatch(form.replace("{names}", _list_of(self._name)), text, re.DOTALL):
                return self._rewritten(match, for_all=form is _OF_ABSENCE)
        return None

    def _rewritten(self, match: re.Match[str], for_all: bool) -> str | None:
        text, lists = match.string, [self._read(group) for group in match.groups()]
        for group, listed in reversed(list(enumerate(lists, 1))):
            words = listed.text if self._open.issuperset(listed.names) else self._counted(listed)
            text = text[: match.start(group)] + words + text[match.end(group) :]
        if self._tells(text):  # a column's values may be the names of clients
            return None
        if for_all or any(self._own in one.names for one in lists) or self._open.issuperset(lists[0].names):
            return text
        return f"{text} This site may be one of those." if lists[0].more else None

    def _tells(self, text: str) -> bool:
        return any(name in text for name in self._telling)

    def _read(self, text: str) -> _Listed:
        more = re.search(r" and ([\d,]+) more$", text)
        names = [quoted[1:-1] for quoted in re.findall(self._name, text)]
        return _Listed(text, names, int(more[1].replace(",", "")) if more else 0)

    def _counted(self, listed: _Listed) -> str:
        if names := [name for name in listed.names if name in self._open]:
            return f"{counted(listed.size, 'client')} (among them {some_names(names, len(names))})"
        return counted(listed.size, "client" if listed.more else "other client")


def _list_of(name: str) -> str:
    """A pattern with one group, for a list of names that each match `name`."""
    return rf"((?:{name})(?:(?:, | and )(?:{name}))*(?: and [\d,]+ more)?)"

"""The subgroups that q weighs, and the request by which the server learns their names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evenfed.exchange.checks import MALFORMED, InvalidReply, expect
from evenfed.exchange.request import Request, Setup
from evenfed.packing import message

Name = tuple[str, ...]  # a folded value for each column of --subgroup


@message
@dataclass(frozen=True)
class Groups:
    """Each row that may be learned from is in one of these, by its name."""

    names: tuple[Name, ...]
    rest: int  # the group of rows with another name or a missing cell: one of the named, or one more

    def __len__(self) -> int:
        return max(len(self.names), self.rest + 1)


class OverGroups(Request):
    """A request that tells subgroups apart. A site sets `min_rows` to its own."""

    __slots__ = ()

    min_rows: int  # fewer rows of a subgroup than this count with the largest one


@message
@dataclass(frozen=True)
class GroupNames:
    """The reply to `ListGroups`."""

    columns: tuple[str, ...]  # none without --subgroup
    names: tuple[Name, ...]  # that training rows have
    withheld: bool  # some rows count with another subgroup than their own


@message
@dataclass(slots=True, eq=False)
class ListGroups(OverGroups):
    """Name the subgroups, without their sizes. The merged reply is a list, with one for each back end."""

    min_rows: int = 1

    sends = "names of subgroups"

    def answer(self, backend: Any) -> list[GroupNames]:
        return [backend.membership(self.min_rows).listed()]

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        expect(reply, list)
        match reply:
            case [GroupNames(tuple(columns), tuple(names), bool())] if all(
                isinstance(name, tuple) and len(name) == len(columns) and set(map(type, name)) <= {str}
                for name in (columns, *names)
            ):
                return True
        raise InvalidReply(MALFORMED)

    def merge(self, replies: Mapping[int, list[GroupNames]], setup: Setup) -> list[GroupNames]:
        return [own for (own,) in replies.values()]

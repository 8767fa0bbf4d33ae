"""Rounds of messages with sites that may be slow, gone or wrong."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime
from itertools import count
from secrets import token_hex
from time import monotonic, sleep
from typing import Any, Protocol

from evenfed.errors import InputError, TrainingError, some_names
from evenfed.exchange.aggregator import FEWEST_MEMBERS, NEEDS_THREE
from evenfed.exchange.checks import MALFORMED, InvalidReply, Refusal
from evenfed.packing import pack
from evenfed.progress import QUIET, Progress
from evenfed.sites.messages import read_message

NOT_CONNECTED = "was not connected"
_LONGEST_REASON = 500
_POLL_SECONDS = 0.5

Replies = dict[str, Any]
Faults = dict[str, str]


class Link(Protocol):
    """How sites are reached."""

    def online(self) -> set[str]:
        """The names of the sites that are connected."""

    def exchange(
        self, payloads: Mapping[str, bytes], timeout: float, patient: bool
    ) -> dict[str, bytes | str]:
        """Each site's reply, or why there is none. A `patient` round waits for those away or busy."""


class Sites:
    """The sites of a run, of which `quorum` must keep working: by default more than half."""

    def __init__(
        self,
        link: Link,
        names: Sequence[str],
        timeout: float,
        quorum: int | None,
        progress: Progress = QUIET,
        secure: bool = False,
    ) -> None:
        if secure and len(names) < FEWEST_MEMBERS:
            raise InputError(
                f"{NEEDS_THREE}, and this run has {len(names)}. Add a site, or leave out --secure."
            )
        if quorum is not None and quorum > len(names):
            raise InputError(f"--quorum cannot be {quorum}, as there are {len(names)} sites. Lower it.")
        self.names = tuple(sorted(names))
        self.absent: tuple[str, ...] = ()  # sites that were not there at the start
        self.timeout, self._secure = timeout, secure
        self.set_quorum(quorum)
        self.run = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{token_hex(4)}"
        self._link, self._progress = link, progress
        self._down: Faults = {}
        self.sum_numbers = count(1)  # a site masks under each only once in a run

    def only(self, names: Sequence[str]) -> "Sites":
        """Some sites, in the same run. As many of them may fail as of all."""
        some = copy(self)
        some.names, some.absent = tuple(sorted(names)), ()
        some._down = {name: reason for name, reason in self._down.items() if name in names}
        some.set_quorum(max(len(names) - (len(self.names) - self.quorum), 1))
        return some

    def set_quorum(self, quorum: int | None) -> None:
        self.quorum = max(quorum or len(self.names) // 2 + 1, FEWEST_MEMBERS * self._secure)

    def await_all(self) -> None:
        """Wait one time limit for every site to connect, and go on without those that do not."""
        deadline, told = monotonic() + self.timeout, False
        while (absent := sorted(set(self.names) - self._link.online())) and monotonic() < deadline:
            if not told:
                self._progress.note(f"Waiting up to {self.timeout:g} s for {some_names(absent)} to connect.")
            told = True
            sleep(_POLL_SECONDS)
        if len(self.names) - len(absent) < self.quorum:
            raise self._below_quorum(dict.fromkeys(absent, NOT_CONNECTED))
        self.go_on_without(absent)

    def go_on_without(self, absent: Sequence[str]) -> None:
        """Take sites out of the run for good."""
        self.absent += tuple(absent)
        self.names = tuple(name for name in self.names if name not in absent)
        self._down = {name: reason for name, reason in self._down.items() if name in self.names}

    def away(self, names: Sequence[str]) -> Faults:
        """Those that are not connected, unless the run would have to wait for them."""
        gone = set(self.names) - self._link.online()
        if len(self.names) - len(gone) < self.quorum:
            return {}
        faults = {name: NOT_CONNECTED for name in names if name in gone}
        self._announce({}, faults)
        return faults

    def ask(self, calls: Mapping[str, Any], screen: Callable[[Replies], Faults]) -> tuple[Replies, Faults]:
        """One round: the replies that `screen` finds no fault with, and why the others were left out.

        Below the quorum, the sites that failed get one more time limit before the run stops.
        """
        replies, faults = self.ask_once(calls, screen)
        if self._working(calls, faults) < self.quorum and faults:
            self._progress.note(f"Too few sites are working: {listed(faults)}. Asking once more.")
            again, faults = self.ask_once({name: calls[name] for name in faults}, screen, replies)
            replies = {name: (replies | again)[name] for name in calls if name not in faults}
        if self._working(calls, faults) < self.quorum:
            not_asked = {name: why for name, why in self._down.items() if name not in calls}
            raise self._below_quorum(not_asked | faults)
        self._announce(replies, faults)
        return replies, faults

    def ask_once(
        self, calls: Mapping[str, Any], screen: Callable[[Replies], Faults], others: Replies | None = None
    ) -> tuple[Replies, Faults]:
        """A round that needs no quorum. With `others`, the replies so far, it is a patient second try."""
        payloads = {name: pack(call) for name, call in calls.items()}
        received = self._link.exchange(payloads, self.timeout, others is not None)
        replies, faults = {}, {}
        for name in calls:  # in their order, so that no sum depends on who answered first
            payload = received[name]
            if isinstance(payload, str):
                faults[name] = payload
                continue
            try:
                replies[name] = _read_reply(payload)
            except ValueError:
                faults[name] = MALFORMED
        faults |= {name: why for name, why in screen((others or {}) | replies).items() if name in calls}
        return {name: reply for name, reply in replies.items() if name not in faults}, faults

    def _working(self, asked: Mapping[str, Any], faults: Faults) -> int:
        """A site that was not asked counts if its last reply was sound, or if it has connected again."""
        idle = self._down.keys() - asked.keys()
        return len(self.names) - len(faults) - len(idle and idle - self._link.online())

    def _announce(self, replies: Replies, faults: Faults) -> None:
        for name in replies:
            if self._down.pop(name, None):
                self._progress.note(f"{some_names([name])} is back.")
        for name, reason in faults.items():
            if name not in self._down:
                self._progress.note(f"{some_names([name])} {reason}. Going on with the others.")
            self._down[name] = reason

    def _below_quorum(self, faults: Faults) -> TrainingError:
        if self._secure and self.quorum == FEWEST_MEMBERS:
            return TrainingError(
                f"The run stopped: {listed(faults)}, and {NEEDS_THREE}. Bring them back, or raise "
                "--round-timeout. A run that had begun carries on with --resume."
            )
        return TrainingError(
            f"The run stopped below its quorum of {self.quorum} sites: {listed(faults)}. Bring them back, "
            "raise --round-timeout or lower --quorum. A run that had begun carries on with --resume."
        )


def _read_reply(payload: bytes) -> Any:
    reply = read_message(payload)
    return Refusal(str(reply.reason)[:_LONGEST_REASON]) if isinstance(reply, Refusal) else reply


def screen_setup(check: Callable[[str, Any], None], replies: Replies) -> Faults:
    """Before training, one site's refusal stops the run. `check` takes a site's name and its reply."""
    if refusals := {name: reply.reason for name, reply in replies.items() if isinstance(reply, Refusal)}:
        raise InputError(f"Training cannot start: {listed(refusals)}.")
    faults = {}
    for name, reply in replies.items():
        try:
            check(name, reply)
        except InvalidReply as error:
            faults[name] = str(error)
        except (ValueError, TypeError, AttributeError, IndexError):
            faults[name] = MALFORMED
    return faults


def listed(faults: Faults) -> str:
    """Sites and what they did, for a message. Each reason is given once."""
    alike: dict[str, list[str]] = {}
    for name, reason in sorted(faults.items()):
        alike.setdefault(reason, []).append(name)
    return "; ".join(
        f"{'each of ' * (len(names) > 1)}{some_names(names, 20)} {reason}" for reason, names in alike.items()
    )

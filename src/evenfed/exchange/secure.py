"""`--secure`: an aggregator that shows the server only sums. A sum takes two exchanges: terms, then seeds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from evenfed.errors import InputError, TrainingError, counted
from evenfed.exchange import fixed_point
from evenfed.exchange.aggregator import FEWEST_MEMBERS, NEEDS_THREE, Aggregator, Encoding, Summed
from evenfed.exchange.backend import Round
from evenfed.exchange.checks import expect
from evenfed.exchange.disclosure import Disclosure
from evenfed.exchange.fixed_point import Words
from evenfed.exchange.masks import NEAREST, Keyring, MaskedTerm, Sealed, check_term, lift, total
from evenfed.exchange.roster import Indexes, Roster, Vector
from evenfed.packing import message, records_in

_SCALE_TOLERANCE = 14.0  # weights within 2^±20 of the scale leave 43 bits on either side of the point
_MOST_HERE = 1000  # clients

Ask = Callable[[dict[str, list[Sealed]], bool], Mapping[str, Any]]


@message
@dataclass(frozen=True)
class PublicKey:
    """A site's key for this start of a run, signed with the key that it joined with."""

    key: str
    signature: str = ""


@message
@dataclass(frozen=True, eq=False)
class Members:
    """Who is in a sum. Its `number` is new in this start of the run."""

    keys: dict[str, PublicKey]
    number: int
    log_scale: float = 0.0


class Masker(Encoding):
    """One site's masks for one request."""

    def __init__(self, keyring: Keyring, members: Members) -> None:
        self._keyring, self._members, self._places = keyring, members, count()
        self.hidden_among = len({one.key for one in members.keys.values()})

    def encode(self, term: Vector, log_weight: float, part: Summed) -> MaskedTerm:
        log_scale = float(self._members.log_scale) if part.mean else 0.0
        if not (np.isfinite(term).all() and log_weight < math.inf):
            return MaskedTerm(None, finite=False)
        with np.errstate(over="ignore", invalid="ignore"):
            weighted = term.ravel() * np.exp(log_weight - log_scale)
            try:
                words = fixed_point.from_floats(weighted, *_layout(part), len(self._members.keys))
            except OverflowError:
                return MaskedTerm(None)
        masked = self.mask(words)
        masked.log_scale = log_scale
        return masked

    def mask(self, numbers: Words) -> MaskedTerm:
        keys = (one.key for one in self._members.keys.values())
        return self._keyring.mask(numbers, keys, self._members.number, next(self._places))


class Masked(Aggregator):
    """The server's half, for one start of a run.

    `ask(calls, patient)` has the sites open seeds. Calls and answers go by the sites' names.
    """

    def __init__(self, keys: Mapping[str, PublicKey], ask: Ask, numbers: Iterator[int] | None = None) -> None:
        self.keys, self._ask, self._numbers = dict(keys), ask, numbers or count(1)
        self._disclosure = Disclosure()

    def members(self, names: Sequence[str], log_scale: float = 0.0) -> Members:
        if len(names) < FEWEST_MEMBERS:
            raise TrainingError(
                f"{NEEDS_THREE}, and this round has {counted(len(names), 'site')}. Bring the others back and "
                "pass --resume, or start again with more --clients-per-round."
            )
        return Members({name: self.keys[name] for name in names}, next(self._numbers), log_scale)

    def encodings(self, senders: Indexes, log_scale: float) -> Sequence[Any]:
        names = list(self.keys)
        return [self.members([names[sender] for sender in senders.tolist()], log_scale)] * len(senders)

    def check(self, encoded: Any, part: Summed) -> bool:
        return check_term(encoded, _layout(part)[0], math.prod(part.shape))

    def collect(self, round_: Round, backend: Any) -> dict[int, list[Any]]:
        """A sum that lost a member, or whose weights were far from their scale, is left masked."""
        if not round_.has_sums:
            return backend.carry(round_)
        absent = set(backend.away(round_.clients))
        scales: dict[int, float] = {}
        while True:
            round_.plan(absent, scales)
            answers = backend.carry(round_)
            if lost := round_.senders() - answers.keys():
                absent |= lost
                continue
            means = [mean for mean in round_.means(answers) if np.isfinite(mean.log_weights.max())]
            tops = {mean.place: float(mean.log_weights.max()) for mean in means}
            off = {at: top for at, top in tops.items() if abs(top - round_.log_scales[at]) > _SCALE_TOLERANCE}
            if not off:
                break
            scales |= off
        names = list(self.keys)
        for _, question, clients, log_weights in means:
            self._disclosure.note(question, [names[client] for client in clients], log_weights)
        each = ([records_in(one, MaskedTerm) for one in own.values()] for own in round_.replies(answers))
        sums = [terms for by_client in each for terms in zip(*by_client, strict=False)]
        self.lift([term for terms in sums if all(one.words is not None for one in terms) for term in terms])
        return answers

    def lift(self, terms: Sequence[MaskedTerm]) -> None:
        """Have the sites open their seeds. Any one partner of a site can do so for it."""
        names = {public.key: name for name, public in self.keys.items()}

        def ask(calls: dict[str, list[Sealed]], patient: bool) -> dict[str, Any]:
            opened = self._ask({names[key]: own for key, own in calls.items() if key in names}, patient)
            return {self.keys[name].key: seeds for name, seeds in opened.items()}

        if terms and not (
            lift(terms, lambda calls: ask(calls, False)) or lift(terms, lambda calls: ask(calls, True))
        ):
            raise TrainingError(
                "A secure sum cannot be opened, as too many of its sites have stopped answering. "
                "Bring them back, and repeat the command with --resume."
            )

    def add(self, encoded: Sequence[MaskedTerm], log_weights: Vector, part: Summed) -> Vector:
        if not all(term.finite for term in encoded):
            return np.full(part.shape, np.nan)
        if any(term.words is None for term in encoded):
            raise OverflowError
        found, top = fixed_point.to_floats(total(encoded), _layout(part)[1]), log_weights.max()
        return found.reshape(part.shape) * (np.exp(encoded[0].log_scale - top) if np.isfinite(top) else 0)

    def warnings(self) -> list[str]:
        return self._disclosure.warnings()


class MaskedHere(Masked):
    """Both halves, for clients in this process."""

    def __init__(self, roster: Roster) -> None:
        check_roster(roster)
        if len(roster.names) > _MOST_HERE:
            raise InputError(
                f"In one process --secure works out every client's masks, and takes {_MOST_HERE:,} clients "
                f"at most; these are {len(roster.names):,}. "
                "Leave it out: without --epsilon, the model is the same."
            )
        # Nobody here could side with the server, so many clients save time with two partners each.
        nearest = NEAREST if len(roster.names) <= 2 * NEAREST + 1 else 1
        self._keyrings = {name: Keyring(nearest=nearest) for name in roster.names}
        super().__init__({name: PublicKey(one.public) for name, one in self._keyrings.items()}, self._open)

    def encodings(self, senders: Indexes, log_scale: float) -> Sequence[Any]:
        members = super().encodings(senders, log_scale)[0]
        return [Masker(self._keyrings[name], members) for name in members.keys]

    def _open(self, calls: dict[str, list[Sealed]], patient: bool) -> dict[str, list[str]]:
        return {name: list(map(self._keyrings[name].open, sealed)) for name, sealed in calls.items()}


def check_key(public: Any) -> None:
    """Raise for what a site offered, unless masks can be made with it."""
    expect(public, PublicKey)
    Keyring().check_partner(public.key)


def check_roster(roster: Roster) -> None:
    if (training := int(np.count_nonzero(roster.rows("train")))) < FEWEST_MEMBERS:
        raise InputError(
            f"{NEEDS_THREE}, and only {counted(training, 'has', 'have')} training rows. "
            "Add a site, or leave out --secure."
        )


def _layout(part: Summed) -> tuple[int, int]:
    """A number's words, and its bits after the point."""
    return (1, 20) if part.rounded else (2, 64)

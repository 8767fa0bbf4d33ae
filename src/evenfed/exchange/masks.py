"""The masks of Bonawitz et al. (CCS 2017), on X25519, HKDF, AES-CTR and AES-GCM from `cryptography`.

A site adds a stream for each partner, who subtracts it, and one from a seed of its own. The seed is sealed
for its partners, who open it only for a sum to which every member has sent its term. So a sum that lost a
member stays masked, whenever that member's term arrives. It is then taken again with new masks, where the
paper rebuilds the lost member's from secret shares. So no pair's mask is ever opened, but only the server's
honesty keeps an abandoned sum shut: a late site does not know of it, and would open the seeds if asked.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from evenfed.errors import TrainingError
from evenfed.exchange import fixed_point
from evenfed.exchange.aggregator import FEWEST_MEMBERS
from evenfed.exchange.checks import MALFORMED, InvalidReply, expect, expect_array
from evenfed.exchange.fixed_point import Words
from evenfed.packing import message

# On either side, in a ring of the members: all others, up to 17 members (Bell et al., CCS 2020).
NEAREST = 8
_KEY_BYTES, _NONCE_BYTES = 32, 12
_PIECE = 2**14  # numbers that are masked at a time, within the cache


@message
@dataclass(frozen=True)
class Sealed:
    """A site's seed, for one partner to open. Keys and bytes are in hexadecimal."""

    sender: str
    opener: str
    number: int  # of the sum
    place: int  # of the term, among those that go with that number
    content: str


@message
@dataclass(eq=False)
class MaskedTerm:
    """Without `words` it could not be encoded, being too large or not `finite`."""

    words: Words | None  # ends with a masked zero, which shows that the masks of a sum have cancelled
    seeds: tuple[Sealed, ...] = ()
    finite: bool = True
    log_scale: float = 0.0  # by whose exponential it was divided


class _Pair(NamedTuple):
    stream_key: bytes
    sealer: AESGCM


class Keyring:
    """A site's key for one start of a run, from the operating system's randomness, and its pairs' keys."""

    def __init__(self, secret: bytes | None = None, nearest: int = NEAREST) -> None:
        self.secret, self._nearest = secret or os.urandom(_KEY_BYTES), nearest
        self._private = X25519PrivateKey.from_private_bytes(self.secret)
        self.public = self._private.public_key().public_bytes_raw().hex()
        self._pairs: dict[str, _Pair] = {}

    def mask(self, numbers: Words, members: Iterable[str], number: int, place: int) -> MaskedTerm:
        """The caller sees to it that no other term gets this `number` and `place`."""
        seed, label = os.urandom(_KEY_BYTES), _label(number, place)
        words, partners = np.pad(numbers, ((0, 0), (0, 1))), self._partners(members)
        added = [self._pair(one).stream_key for one in partners if one < self.public]
        taken = [self._pair(one).stream_key for one in partners if one > self.public]
        _apply_streams(words, [seed, *added], taken, label)
        seeds = []
        for opener in (self.public, *partners):
            nonce = os.urandom(_NONCE_BYTES)
            content = nonce + self._pair(opener).sealer.encrypt(nonce, seed, label)
            seeds.append(Sealed(self.public, opener, number, place, content.hex()))
        return MaskedTerm(words, tuple(seeds))

    def open(self, sealed: Sealed) -> str:
        content, label = bytes.fromhex(sealed.content), _label(sealed.number, sealed.place)
        sealer = self._pair(sealed.sender).sealer
        return sealer.decrypt(content[:_NONCE_BYTES], content[_NONCE_BYTES:], label).hex()

    def check_partner(self, key: str) -> None:
        """A `ValueError` for a key that no pair could be made with."""
        self._pair(key)

    def _partners(self, members: Iterable[str]) -> list[str]:
        ring = sorted(set(members))
        if len(ring) < FEWEST_MEMBERS:
            raise ValueError("a sum needs three members")
        own = ring.index(self.public)
        near = {ring[(own + step) % len(ring)] for step in range(-self._nearest, self._nearest + 1)}
        return sorted(near - {self.public})

    def _pair(self, other: str) -> _Pair:
        if other not in self._pairs:
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
            purpose = " ".join(["evenfed masks", *sorted([self.public, other])]).encode()
            keys = HKDF(SHA256(), 2 * _KEY_BYTES, None, purpose).derive(shared)
            self._pairs[other] = _Pair(keys[:_KEY_BYTES], AESGCM(keys[_KEY_BYTES:]))
        return self._pairs[other]


def check_term(term: Any, words: int, count: int) -> bool:
    """Raise `InvalidReply` for what a site sent, or say whether its numbers were finite."""
    expect(term, MaskedTerm)
    expect(term.seeds, tuple)
    expect(term.log_scale, float)
    if term.words is not None:
        expect_array(term.words, (words, count + 1), np.uint64)
        kinds = [str, str, int, int, str]
        if not term.seeds or not all(
            isinstance(one, Sealed) and list(map(type, vars(one).values())) == kinds for one in term.seeds
        ):
            raise InvalidReply(MALFORMED)
    return bool(term.finite)


def lift(terms: Sequence[MaskedTerm], ask: Callable[[dict[str, list[Sealed]]], Mapping[str, Any]]) -> bool:
    """Take the sites' own masks off whole sums' terms, unless nobody answers for one of them.

    `ask` takes each opener's sealed seeds, and returns the lists of seeds of those that answer.
    """
    calls: dict[str, list[Sealed]] = {}
    for sealed in (one for term in terms for one in term.seeds):
        calls.setdefault(sealed.opener, []).append(sealed)
    opened = {}
    for opener, seeds in ask(calls).items():
        for sealed, seed in zip(calls[opener], seeds, strict=True):
            opened[sealed.sender, sealed.number, sealed.place] = seed
    firsts = [term.seeds[0] for term in terms]
    if not all((one.sender, one.number, one.place) in opened for one in firsts):
        return False
    for term, one in zip(terms, firsts, strict=True):
        assert term.words is not None
        seed = bytes.fromhex(opened[one.sender, one.number, one.place])
        _apply_streams(term.words, [], [seed], _label(one.number, one.place))
    return True


def total(terms: Sequence[MaskedTerm]) -> Words:
    """The sum of all members' lifted terms."""
    first, *others = (term.words for term in terms if term.words is not None)
    found = first.copy()
    for words in others:
        fixed_point.add(found, words)
    if found[:, -1].any():
        raise TrainingError(
            "The masks of a secure sum did not cancel, so a site sent a wrong mask or seed. "
            "Start the sites again, and repeat the command with --resume."
        )
    return found[:, :-1]


def _label(number: int, place: int) -> bytes:
    """A stream's first block. Its second half counts the blocks, so no two streams overlap."""
    return number.to_bytes(5) + place.to_bytes(3) + bytes(8)


def _apply_streams(words: Words, added: list[bytes], taken: list[bytes], label: bytes) -> None:
    streams = [Cipher(algorithms.AES(key), modes.CTR(label)).encryptor() for key in (*added, *taken)]
    for start in range(0, words.shape[1], _PIECE):
        piece = words[:, start : start + _PIECE]
        zeros = bytes(piece.nbytes)
        for place, stream in enumerate(streams):
            if place == len(added):  # adding to the complement subtracts
                np.invert(piece, out=piece)
            fixed_point.add(piece, np.frombuffer(stream.update(zeros), "<u8").reshape(piece.shape))
        if taken:
            np.invert(piece, out=piece)

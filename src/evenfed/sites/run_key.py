"""A site's part in secure sums: its key for one start of a run, and the numbers that it has masked under."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from evenfed.exchange.aggregator import FEWEST_MEMBERS
from evenfed.exchange.masks import Keyring, Sealed
from evenfed.exchange.secure import Masker, Members, PublicKey
from evenfed.packing import pack
from evenfed.sites.gate import RefusedError
from evenfed.sites.store import STATE, read_state, write_state


class Identity(Protocol):
    """The key that a site joined with, and what it knows of the others'."""

    @property
    def are_checked(self) -> bool:
        """Whether it has the other sites' keys."""

    def sign(self, statement: bytes) -> str: ...

    def why_untrusted(self, site: str, statement: bytes, signature: str) -> str | None:
        """Why the signature cannot be taken for that site's."""


class RunKey:
    """It is kept on the disk until the run ends, so that a site that is started again can rejoin."""

    def __init__(self, folder: Path, name: str, run: str, identity: Identity) -> None:
        self._path, self._name, self._run, self._identity = _path(folder), name, run, identity

    def offer(self) -> PublicKey:
        """A new key for each start of a run, a resumed one too."""
        if (read_state(self._path) or {}).get("run") != self._run:
            write_state(
                self._path, {"run": self._run, "secret": Keyring().secret.hex(), "numbers": [0], "call": ""}
            )
        public = self._load()[0].public
        return PublicKey(public, self._identity.sign(self._statement(self._name, public)))

    def maskers(self, sums: Sequence[Members], call: str) -> list[Masker]:
        """Numbers only rise, unless the very same `call` is repeated, so no server gets a mask reused."""
        keyring, kept = self._load()
        numbers = [members.number for members in sums]
        if call != kept["call"] and (
            len(set(numbers)) < len(numbers) or min(numbers) <= max(kept["numbers"])
        ):
            raise RefusedError("was asked to use a mask a second time")
        for members in sums:
            keys = {one.key for one in members.keys.values()}
            if len(keys) < FEWEST_MEMBERS or keyring.public not in keys:
                raise RefusedError("was asked for a secure sum of fewer than three sites, or without its key")
        for site, public in dict.fromkeys(pair for members in sums for pair in members.keys.items()):
            statement = self._statement(site, public.key)
            if public.key != keyring.public and (
                why := self._identity.why_untrusted(site, statement, public.signature)
            ):
                raise RefusedError(why)
        write_state(self._path, kept | {"numbers": numbers, "call": call})
        return [Masker(keyring, members) for members in sums]

    def open(self, seeds: Sequence[Sealed]) -> list[str]:
        """Only for its latest sums: one that was given up for another stays masked."""
        keyring, kept = self._load()
        if any(sealed.number not in kept["numbers"] for sealed in seeds):
            raise RefusedError("was asked to open a sum that had been given up")
        return list(map(keyring.open, seeds))

    def _load(self) -> tuple[Keyring, dict[str, Any]]:
        kept = read_state(self._path)
        if not kept or kept["run"] != self._run:
            raise RefusedError("has lost its key for this run, and can rejoin only after --resume")
        return Keyring(bytes.fromhex(kept["secret"])), kept

    def _statement(self, site: str, key: str) -> bytes:
        return pack(("evenfed key for secure sums", self._run, site, key))


def forget_key(folder: Path) -> None:
    _path(folder).unlink(missing_ok=True)


def _path(folder: Path) -> Path:
    return folder / STATE / "run-key.safetensors"

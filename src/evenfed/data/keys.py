"""Random keys that follow from the seed and a client's name alone, so a site draws what a simulation does."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def client_keys(names: Iterable[str], seed: int) -> Keys:
    salt = seed.to_bytes(8, "little")
    hashes = (blake2b(name.encode(errors="replace"), digest_size=8, salt=salt) for name in names)
    return np.frombuffer(b"".join(one.digest() for one in hashes), "<u8").astype(np.uint64)


def uniform(keys: Keys) -> NDArray[np.float64]:
    """A number in [0, 1) for each key."""
    return (scramble(keys) >> np.uint64(11)) * 2.0**-53


def mix(keys: Keys, salt: int | np.ndarray) -> Keys:
    """New keys from keys and a number: that step of SplitMix64."""
    steps = np.atleast_1d(salt).astype(np.uint64) + np.uint64(1)
    return scramble(keys + steps * GOLDEN)


def scramble(bits: Keys) -> Keys:
    """SplitMix64's finaliser, which is one-to-one."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)

"""The calls that the server makes to a site, and their replies."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from evenfed.data import sums
from evenfed.exchange import Indexes, Request, Vector
from evenfed.exchange.masks import MaskedTerm, Sealed
from evenfed.exchange.model import Model
from evenfed.exchange.secure import Members, PublicKey
from evenfed.packing import MESSAGES, digest, message, pack, unpack
from evenfed.privacy.guarantee import Guarantee
from evenfed.registry import FAMILIES
from evenfed.version import __version__

OWN_MODULE = "module"
LEARNING = ("hidden", "metric", "seed", "local_layers")  # the options that the server sets for all sites


@message
@dataclass(frozen=True)
class Job:
    """How a site is to read, split and score its rows."""

    reading: dict[str, Any]  # keywords of `DataOptions`
    learning: dict[str, Any]  # by `LEARNING`
    model: str | None  # a built-in name, "package.module:factory" or OWN_MODULE
    needs_validation: bool
    training: str  # a hash of all options, which keeps one run's personal model apart from another's
    secure: bool = False
    version: str = __version__
    guarantee: Guarantee | None = None  # of a run with --epsilon
    folds: int | str | None = None
    held_out: bool = False  # this site never trains
    # These two change within a run, and need no approval of their own.
    fold: int | None = None  # the one that is tested
    tested_only: bool = False  # every row is a test row

    @property
    def whole(self) -> "Job":
        """Of the run that this is a part of."""
        return replace(self, fold=None, tested_only=False)

    @property
    def brings_code(self) -> bool:
        """Whether the model is the user's own, which each site must agree to run."""
        return self.model is not None and (self.model == OWN_MODULE or ":" in self.model)


@message
@dataclass(frozen=True)
class Agreement:
    """A job, with what followed from all sites' sums. Every call repeats it, so a site can rejoin."""

    job: Job
    encoder: str  # as JSON
    model: str
    family: str
    account: str = ""  # under which sites count a private run's spending, over all its starts
    out_of_fold: bool = False  # sites answer from the outputs that they have kept
    unseen: bool = False  # no model behind those has seen the site
    base: str = ""  # a hash of the frozen part of the server's module, which is never sent


def base_of(model: Model) -> str:
    return digest(model.spec["frozen"]) if "frozen" in model.spec else ""


@message
@dataclass(frozen=True)
class Hello:
    """Asks for the name of a node that was registered without one. The reply is the name."""


@message
@dataclass(frozen=True, eq=False)
class Describe:
    """The first call of a run. The reply is a `Description`, or first `Columns`."""

    run: str  # names this start of the run, in every call
    job: Job
    # For a site that is asked again: the columns that any site brings, and all sites' bounds for its own.
    wanted: tuple[str, ...] | None = None
    bounds: np.ndarray | None = None
    account: str = ""  # of a private run, whose reply is a `Consent`


@message
@dataclass(frozen=True)
class Consent:
    """A site will serve a private run. It says nothing of its rows."""

    shares_scores: bool
    key: PublicKey | None  # in a secure run


@message
@dataclass(frozen=True)
class Columns:
    """From a site that allows only some columns. It says no more until it knows that the run does too."""

    names: tuple[str, ...]


@message
@dataclass(frozen=True, eq=False)
class Description:
    """A site's rows, as counts and sums."""

    counts: Indexes  # training, validation and test rows
    sums: np.ndarray  # packed `Sums`, as bytes; in a secure run only their outline
    notes: int  # how many warnings its file caused; they may quote cells, so they stay at the site
    coded: tuple[str, ...]  # the number columns that hold two codes, such as 0 and 1
    shares_scores: bool
    min_rows: int
    key: PublicKey | None  # in a secure run


@message
@dataclass(frozen=True, eq=False)
class AddUp:
    """The set-up sums of a secure run. The reply is an `Addend`."""

    run: str
    job: Job
    sums: np.ndarray  # all sites' outline, packed
    members: Members


@message
@dataclass(frozen=True, eq=False)
class Addend:
    term: MaskedTerm
    bounds: np.ndarray  # under which it was measured


@message
@dataclass(frozen=True, eq=False)
class Open:
    """Every member of these sums has sent its term. The reply is a list of the seeds."""

    run: str
    seeds: list[Sealed]


@message
@dataclass(frozen=True, eq=False)
class Ask:
    """A round's requests. The reply is `Answers`."""

    run: str
    agreement: Agreement
    orders: list[tuple[Request, Any]]  # each with the `Encoding` of its reply, or the `Members` of its sum

    @property
    def is_masked(self) -> bool:
        return any(isinstance(how, Members) for _, how in self.orders)


@message
@dataclass(frozen=True, eq=False)
class Answers:
    """The reply to each request, from a back end whose one client is the site."""

    replies: list[Any]
    warnings: tuple[str, ...]  # about its counts of rows and classes


@message
@dataclass(frozen=True, eq=False)
class Deliver:
    """The last call: what a site needs to write a run folder of its own. The reply is True."""

    run: str
    agreement: Agreement
    name: str
    model: Vector
    summary: str  # as JSON
    history: list[dict[str, Any]]
    report: bool


def read_message(payload: bytes) -> Any:
    """What the server or a site sent, or a `ValueError`."""
    list(FAMILIES.values())  # importing a family declares its requests
    import_module("evenfed.privacy.release")
    import_module("evenfed.exchange.keeping")
    return unpack(payload, MESSAGES)


def packed_sums(found: sums.Sums) -> np.ndarray:
    return np.frombuffer(pack(found), np.uint8)


def read_sums(sent: Description | AddUp) -> Any:
    return unpack(sent.sums.tobytes(), sums.RECORDS)

"""The calls that the server makes to a site, and their replies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenfed.data import sums
from evenfed.exchange import Indexes, Request, Vector
from evenfed.exchange.aggregator import Aggregator
from evenfed.packing import MESSAGES, message, unpack
from evenfed.registry import FAMILIES
from evenfed.version import __version__

OWN_MODULE = "module"


@message
@dataclass(frozen=True)
class Job:
    """How a site is to read, split and score its rows."""

    reading: dict[str, Any]  # keywords of `DataOptions`
    learning: dict[str, Any]  # keywords of `LearningOptions`
    model: str | None  # a built-in name, "package.module:factory" or OWN_MODULE
    needs_validation: bool
    training: str  # a hash of all options, which keeps one run's personal model apart from another's
    version: str = __version__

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


@message
@dataclass(frozen=True)
class Hello:
    """Asks for the name of a node that was registered without one. The reply is the name."""


@message
@dataclass(frozen=True, eq=False)
class Describe:
    """The first call of a run. The reply is a `Description`."""

    job: Job
    bounds: np.ndarray | None = None  # all sites', in the order of its columns, for one that is asked again


@message
@dataclass(frozen=True, eq=False)
class Description:
    """A site's rows, as counts and sums."""

    counts: Indexes  # training, validation and test rows
    sums: np.ndarray  # packed `Sums`, as bytes
    notes: int  # how many warnings its file caused; they may quote cells, so they stay at the site


@message
@dataclass(frozen=True, eq=False)
class Ask:
    """A round's requests. The reply is `Answers`."""

    agreement: Agreement
    orders: list[tuple[Request, Aggregator]]  # each with the encoder of its reply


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

    agreement: Agreement
    name: str
    model: Vector
    summary: str  # as JSON
    history: list[dict[str, Any]]
    report: bool


def read_message(payload: bytes) -> Any:
    """What the server or a site sent, or a `ValueError`."""
    list(FAMILIES.values())  # importing a family declares its requests
    return unpack(payload, MESSAGES)


def read_sums(description: Description) -> Any:
    return unpack(description.sums.tobytes(), sums.RECORDS)

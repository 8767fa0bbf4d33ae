"""Everything that the server and a site send to each other. Nothing else can be unpacked."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from evenfed.data import sums
from evenfed.exchange import (
    Curvature,
    Evaluate,
    Gradient,
    Gradients,
    Indexes,
    Moments,
    Personalize,
    Reports,
    Request,
    Train,
    Vector,
    Work,
)
from evenfed.metrics import tallies
from evenfed.packing import pack, unpack
from evenfed.version import __version__

OWN_MODULE = "module"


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


@dataclass(frozen=True)
class Agreement:
    """A job, with what followed from all sites' sums. Every call repeats it, so a site can rejoin."""

    job: Job
    encoder: str  # as JSON
    model: str
    backend: str


@dataclass(frozen=True)
class Hello:
    """Asks for the name of a node that was registered without one. The reply is the name."""


@dataclass(frozen=True)
class Describe:
    """The first call of a run. The reply is a `Description`."""

    job: Job


@dataclass(frozen=True, eq=False)
class Description:
    """A site's rows, as counts and sums."""

    counts: Indexes  # training, validation and test rows
    sums: np.ndarray  # bytes, packed apart, as it has a `Moments` of another kind
    notes: int  # how many warnings its file caused; they may quote cells, so they stay at the site


@dataclass(frozen=True, eq=False)
class Ask:
    """A round's requests. The reply is `Answers`."""

    agreement: Agreement
    requests: list[Request]


@dataclass(frozen=True, eq=False)
class Answers:
    """The reply to each request, from a back end whose one client is the site."""

    replies: list[Any]
    warnings: tuple[str, ...]  # about its counts of rows and classes


@dataclass(frozen=True, eq=False)
class Deliver:
    """The last call: what a site needs to write a run folder of its own. The reply is True."""

    agreement: Agreement
    name: str
    model: Vector
    summary: str  # as JSON
    history: list[dict[str, Any]]
    report: bool


@dataclass(frozen=True)
class Refusal:
    """A site's reply to a call that it could not serve. The reason follows its name, and quotes no cell."""

    reason: str


_CALLS = (
    Job,
    Agreement,
    Hello,
    Describe,
    Ask,
    Deliver,
    Work,
    Train,
    Gradient,
    Curvature,
    Evaluate,
    Personalize,
)
_REPLIES = (Description, Answers, Refusal, Reports, Gradients, Moments, *tallies.RECORDS)


def read_call(payload: bytes) -> Any:
    """What the server sent, or a `ValueError`."""
    return unpack(payload, _CALLS)


def read_reply(payload: bytes) -> Any:
    """What a site sent, or a `ValueError`."""
    return unpack(payload, _REPLIES)


def read_sums(description: Description) -> Any:
    return unpack(description.sums.tobytes(), sums.RECORDS)


def digest(value: Any) -> str:
    """A short name that differs between values."""
    return sha256(pack(value)).hexdigest()[:16]

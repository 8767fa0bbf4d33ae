"""The requests that boosted trees learn from. Each holds all that a client needs, so a site can rejoin."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfed.exchange.aggregator import Summed
from evenfed.exchange.checks import NEGATIVE_LOSS, WRONG_COUNT, InvalidReply
from evenfed.exchange.evaluation import FitAtClients
from evenfed.exchange.forest import MOST_DEPTH, Bins, Forest, Nodes, lanes_for, leaves_of
from evenfed.exchange.request import CohortRequest, Listed, Setup
from evenfed.exchange.roster import ALL_ROWS, Indexes, Part, Roster, Vector
from evenfed.metrics.tallies import Tally
from evenfed.packing import message


@message
@dataclass(slots=True, eq=False)
class Counts:
    """The reply to `CountCells`."""

    clients: Indexes
    numbers: Vector  # (numbers, points + 1): cells up to the first point, up to each next, and above all
    levels: Vector  # of each category level


@message
@dataclass(slots=True, eq=False)
class CountCells(CohortRequest):
    """Count the training rows between the points of a grid, in each number column, and in each category."""

    clients: Indexes
    grid: NDArray[np.float32]  # (numbers, points), rising

    reply = Counts
    sends = "counts on a grid"

    def answer(self, backend: Any) -> Counts:
        return backend.count_cells(self)

    def suits(self, setup: Setup) -> bool:
        model: Any = setup.model
        is_grid = self.grid.dtype == np.float32 and self.grid.shape[:-1] == model.centres.shape
        return is_grid and CohortRequest.suits(self, setup)

    def parts(self, setup: Setup) -> dict[str, Summed]:
        model: Any = setup.model
        numbers, points = self.grid.shape
        shapes = {"numbers": (numbers, points + 1), "levels": (int(model.levels.sum()),)}
        return {name: Summed(shape, rounded=True) for name, shape in shapes.items()}

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        finite = CohortRequest.check(self, reply, setup, client)
        if finite and setup.aggregator.transparent:
            counts = np.concatenate([reply.numbers.ravel(), reply.numbers.sum(axis=1), reply.levels])
            if ((counts < 0) | (counts > setup.roster.rows("train")[client])).any():
                raise InvalidReply(WRONG_COUNT)
        return finite


@message
@dataclass(slots=True, eq=False)
class Histograms:
    """The reply to `Grow`. Losses are means under the finished trees, and 0 where a client has no rows."""

    clients: Indexes
    losses: Vector
    validation: Vector  # (clients, 2): the loss and its square
    # A cell for each growing tree, leaf, column and bin, in that order. See `lanes_for`.
    cells: Vector


@message
@dataclass(slots=True, eq=False)
class Grow(CohortRequest):
    """Sum the rows, gradients and second derivatives under `forest` in the leaves of the `growing` trees.

    A client weighs its rows by (its loss / `usual_loss`)^q, times `usual_rows` / its rows if that is given.
    """

    clients: Indexes
    bins: Bins
    forest: Forest
    growing: list[Nodes]  # the oldest first
    columns: list[Indexes]  # that each may split on
    part: Part
    q: float
    usual_loss: float
    usual_rows: float | None
    # Digests of the request before this one and of this one. A client that saw that one need not start over.
    keys: tuple[str, str]

    reply = Histograms
    sends = "histograms"

    def answer(self, backend: Any) -> Histograms:
        return backend.grow(self)

    def spans(self) -> list[int]:
        """Where each growing tree's cells start, and the end."""
        pairs = zip(self.growing, self.columns, strict=True)
        cells = ((len(nodes) + 1) // 2 * int(self.bins.sizes[columns].sum()) for nodes, columns in pairs)
        return np.cumsum([0, *cells]).tolist()

    def parts(self, setup: Setup) -> dict[str, Listed | Summed]:
        return {
            "losses": Listed(low=0, fault=NEGATIVE_LOSS),
            "validation": Listed((2,), low=0, fault=NEGATIVE_LOSS),
            "cells": Summed((self.spans()[-1], lanes_for(len(self.forest.intercept))), rounded=True),
        }

    def check(self, reply: Any, setup: Setup, client: int) -> bool:
        finite, width = CohortRequest.check(self, reply, setup, client), len(self.forest.intercept)
        if finite and setup.aggregator.transparent:
            counts, passes = reply.cells[:, 0], sum(map(len, self.columns))
            if (counts < 0).any() or counts.sum() != passes * setup.roster.rows(self.part)[client]:
                raise InvalidReply(WRONG_COUNT)
            if (reply.cells[:, 1 + width :] < 0).any():
                raise InvalidReply("sent a negative second derivative")
        return finite

    def suits(self, setup: Setup) -> bool:
        model: Any = setup.model
        if not (CohortRequest.suits(self, setup) and model.damage(self.bins, self.forest) is None):
            return False
        unfinished, every = Forest.empty(model.tree_width), np.arange(len(self.bins.sizes))
        for nodes in self.growing:
            unfinished = unfinished.plus(nodes, np.zeros((len(nodes), model.tree_width), np.float32))
        return (
            self.part in ("train", ALL_ROWS)
            and model.damage(self.bins, unfinished) is None
            and all(2 * len(leaves_of(nodes)) == len(nodes) + 1 <= 2 << MOST_DEPTH for nodes in self.growing)
            and all(columns.dtype == np.int64 and np.isin(columns, every).all() for columns in self.columns)
        )

    def client_updates(self, reply: Histograms, roster: Roster) -> int:
        return len(reply.clients)


@message
@dataclass(frozen=True)
class LocalFit:
    """What a client makes of a model that has trees. By default nothing."""

    share: float = 1.0  # of the trees in the outputs; the linear model has the rest
    proximal: float | None = None  # of a personal linear model, as in `Personalize`
    anchor: float = 1.0
    intercept_l2: float | None = None  # λ of a personal intercept
    leaf_l2: float | None = None  # λ of personal leaves
    own_trees: int = 0
    alone: bool = False  # its own trees take the place of the shared ones

    @property
    def changes_trees(self) -> bool:
        return self.of_trees() != LocalFit()

    @property
    def is_personal(self) -> bool:
        return self.changes_trees or self.proximal is not None

    def settings(self) -> dict[str, Any]:
        """What is not the default, as a summary names it."""
        named = {
            "tree_share": self.share < 1 and self.share,
            "personal_pull": self.proximal,
            "personal_anchor": self.proximal and self.anchor,
            "intercept_l2": self.intercept_l2,
            "leaf_l2": self.leaf_l2,
            "own_trees": self.own_trees,
            "own_trees_only": self.alone,
        }
        return {name: value for name, value in named.items() if value}

    def of_trees(self, **changes: Any) -> "LocalFit":
        """Without what concerns the linear model."""
        return replace(self, share=1.0, proximal=None, anchor=1.0, **changes)


@message
@dataclass(slots=True, eq=False)
class PersonalizeTrees(FitAtClients):
    """Make each of `fits` at every client. The reply is a `Tally` for each, paired with the first's rows."""

    model: Vector
    fits: tuple[LocalFit, ...]
    part: Part = "train"
    score_on: Part = "validation"
    keep: bool = False  # the last fit's models become the clients' personal models
    detail: bool = False
    panel: Indexes | None = None  # only these clients fit, and are in the tallies

    paired = True

    def answer(self, backend: Any) -> list[Tally]:
        return backend.personalize_trees(self)

    def tried(self) -> int:
        return len(self.fits)

    def client_updates(self, reply: list[Tally], roster: Roster) -> int:
        fitted = sum(fit.is_personal for fit in self.fits)
        return int(np.count_nonzero(roster.rows(self.part)[self.recipients(roster)])) * fitted

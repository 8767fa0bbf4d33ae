"""Gradient boosting from clients' histograms, in a pipeline.

Every round starts a tree, and takes each growing tree one level further, all on the current gradients. So T
trees of depth D take T + D rounds, and not T · D. A tree's leaves are Newton steps on its last round's sums.
q-FFL's objective is a weight on each row, p_k F_k^q / n_k, which its client works out afresh in every round.
Over subgroups the server does, from the round before.
A request holds all the trees so far, so a site that misses some rounds answers the next like any other.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import numpy as np

from evenfed.backends.splitting import split_leaves, splitter
from evenfed.engine.learner import Learner
from evenfed.engine.log import Log
from evenfed.engine.loop import Engine
from evenfed.exchange import LOSS_FLOOR, Indexes, Part, Request, Vector
from evenfed.exchange.boosting import Grow
from evenfed.exchange.by_group import GroupGrow
from evenfed.exchange.forest import (
    CHILD,
    COLUMN,
    NODE_SIZE,
    Bins,
    Forest,
    Nodes,
    draws,
    lanes_for,
    leaves_of,
)
from evenfed.learners.group_weights import GroupFigures
from evenfed.learners.lbfgs import Objective
from evenfed.packing import digest

FEWEST_ROWS = 5  # in a leaf
L2 = 1.0
PATH_SMOOTHING = 15  # a node of so many rows takes half of its value from its parent


@dataclass(frozen=True)
class Growth:
    """How a forest grows."""

    bins: Bins
    depth: int
    trees: int  # at most
    fineness: int = 1  # so many trees share each step
    panel: Indexes | None = None  # the only clients that take part

    def rate(self, tree: int) -> float:
        """It rises: noisy rows stop early and need short steps, and rows that keep gaining need long ones."""
        return float(np.interp(tree / self.fineness, [0, 100], [0.04, 0.28])) / self.fineness


class Booster(Learner):
    """A forest in training. In each round, clients also report their validation loss under it."""

    saved: tuple[str, ...] = (
        "forest", "growing", "columns", "salts", "gains", "importances", "usual_loss", "keys",
        "validation", "round", "done",
    )  # fmt: skip
    by_group: GroupFigures | None = None  # where q weighs subgroups

    def __init__(
        self, engine: Engine, objective: Objective, growth: Growth, part: Part, stage: str | None
    ) -> None:
        self.objective, self.growth, self._part, self._stage = objective, growth, part, stage
        roster, self._seed = engine.roster, engine.seed
        takes_part = True if growth.panel is None else np.isin(roster.everyone, growth.panel)
        self._rows, self.held_out = roster.rows(part) * takes_part, roster.rows("validation") * takes_part
        self._clients = np.flatnonzero(self._rows + self.held_out)
        model: Any = engine.model
        self._width, bins = model.tree_width, growth.bins
        self._splitter = splitter(bins.sizes, len(bins.edges), self._width, FEWEST_ROWS, L2)
        self.forest, self.round, self.done = Forest.empty(self._width), 0, False
        self.growing: list[Nodes] = []
        self.columns: list[Indexes] = []
        self.salts: list[int] = []
        self.gains: list[Vector] = []  # of each growing tree's splits
        self.importances: list[np.ndarray] = []  # each finished tree's gain by column
        self.usual_loss = 0.0
        self.keys = "", digest((objective, part, growth, engine.seed))
        # A client that misses a round keeps its last figures, or its absence could pass for progress.
        self.validation = np.zeros((len(self._rows), 2))
        if engine.groups is not None:
            self.by_group, self.saved = GroupFigures.before(engine.groups), (*self.saved, "by_group")
        self._start_tree()

    def requests(self) -> list[Request]:
        return [self._request()]

    def receive(self, replies: list[Any], log: Log) -> None:
        (reply,), spans = replies, self._request().spans()
        rows, q = self._rows[reply.clients], self.objective.q
        if self.by_group:
            self.by_group = self.by_group.after(reply, self.objective, self._part)
        elif q and rows.any():  # the loss at which the mean row has a weight of 1
            weights = (rows > 0) if self.objective.weighting == "uniform" else rows
            losses = reply.losses + LOSS_FLOOR
            mean = np.average((losses / losses.max()) ** q, weights=weights)
            self.usual_loss = float(np.float32(losses.max() * mean ** (1 / q)))
        if self._stage and rows.any():
            log.record(self._stage, train_loss=float(np.average(reply.losses, weights=rows)))
        self.validation[reply.clients] = reply.validation
        self.on_validation()
        self.round += 1
        if self.growing:
            self._grow([reply.cells[start:stop] for start, stop in pairwise(spans)])
        self.done = self.has_enough()

    def on_validation(self) -> None:
        """Called once `validation` has the figures of `forest`."""

    def has_enough(self) -> bool:
        return not self.growing

    def _request(self) -> Grow:
        uniform, rows = self.objective.weighting == "uniform", self._rows
        usual_rows = float(rows.sum() / np.count_nonzero(rows)) if uniform else None
        q = self.objective.q if self.usual_loss else 0.0  # the first round finds the usual loss
        trees = self.growth.bins, self.forest, self.growing, self.columns
        if known := self.by_group:
            return GroupGrow(
                self._clients, *trees, self._part, 0.0, 1.0, None, self.keys, known.groups, known.weights
            )
        return Grow(self._clients, *trees, self._part, q, self.usual_loss or 1.0, usual_rows, self.keys)

    def _grow(self, histograms: list[Vector]) -> None:
        grown = list(map(self._split, range(len(histograms)), histograms))
        self.growing = [nodes for nodes, _ in grown]
        key = blake2b(
            b"".join([self.keys[1].encode(), *map(np.ndarray.tobytes, self.growing)]), digest_size=16
        )
        nodes, totals = grown[0]
        if self.round - len(self.forest) >= self.growth.depth:
            rate = self.growth.rate(len(self.forest))
            values = (rate * self._leaf_values(nodes, totals)).astype(np.float32)
            self.forest, gains = self.forest.plus(nodes, values, rate), self.gains[0][: len(nodes)]
            self.importances.append(np.bincount(nodes[:, COLUMN], gains, len(self.growth.bins.sizes)))
            self.growing, self.columns = self.growing[1:], self.columns[1:]
            self.salts, self.gains = self.salts[1:], self.gains[1:]
            key.update(values.tobytes())
        elif not len(self.forest):  # until the first tree is finished, the intercept takes Newton steps
            step = np.clip(self._newton(totals[leaves_of(nodes)].sum(axis=0)), -1, 1)
            self.forest = replace(self.forest, intercept=self.forest.intercept + step.astype(np.float32))
        self.keys = self.keys[1], key.hexdigest()
        self._start_tree()

    def _split(self, place: int, cells: Vector) -> tuple[Nodes, Vector]:
        """A growing tree a level deeper, and the sums in its leaves."""
        nodes, columns, gains = self.growing[place], self.columns[place], self.gains[place]
        room = np.zeros((2 * len(nodes) + 1, NODE_SIZE), np.uint16)
        room[: len(nodes)], totals = nodes, np.zeros((len(room), lanes_for(self._width)))
        count = split_leaves(
            self._splitter, self.salts[place] + self.round, cells, columns, room, len(nodes), totals, gains
        )
        return room[:count], totals[:count]

    def _leaf_values(self, nodes: Nodes, totals: Vector) -> Vector:
        """Newton steps, each shrunk toward its parent's, so that a deep tree is safe on few or noisy rows."""
        forks = np.flatnonzero(nodes[:, CHILD] != np.arange(len(nodes)))
        left = nodes[forks, CHILD].astype(np.intp)
        for _ in range(self.growth.depth):
            totals[forks] = totals[left] + totals[left + 1]
        values, children, parents = self._newton(totals), np.append(left, left + 1), np.tile(forks, 2)
        inherited = PATH_SMOOTHING / (totals[children, :1] + PATH_SMOOTHING)
        own = (1 - inherited) * values[children]
        for _ in range(self.growth.depth):
            values[children] = own + inherited * values[parents]
        values[forks] = 0
        return values

    def _newton(self, totals: Vector) -> Vector:
        width = self._width
        return -totals[..., 1 : 1 + width] / (totals[..., 1 + width : 1 + 2 * width] + L2)

    def _start_tree(self) -> None:
        if (tree := len(self.forest) + len(self.growing)) < self.growth.trees:
            self.growing = [*self.growing, np.zeros((1, NODE_SIZE), np.uint16)]
            columns, salt = draws(len(self.growth.bins.sizes), self._seed, tree)
            self.columns, self.salts = [*self.columns, columns], [*self.salts, salt]
            self.gains = [*self.gains, np.zeros(2 << self.growth.depth)]

"""The compiled back end's answers by subgroup."""

import numpy as np

from evenfed.backends.compiled.gradients import sum_rows
from evenfed.backends.compiled.membership import Membership
from evenfed.backends.compiled.workspace import WorkerPool, Workspace, cut
from evenfed.backends.local import LocalBackend, Outputs
from evenfed.exchange import Indexes, Part, Vector
from evenfed.exchange.by_group import ByGroup, GroupGradient, GroupGradients, GroupScores
from evenfed.metrics.tallies import Tally


class SubgroupBackend(LocalBackend):
    """What `CompiledBackend` needs where q weighs subgroups."""

    grouping: ByGroup | None = None  # the request that is being answered, if it is one
    _membership: tuple[int, Membership] | None = None
    _workers: WorkerPool
    _row_cost: int

    def membership(self, min_rows: int) -> Membership:
        if self._membership is None or self._membership[0] != min_rows:
            self._membership = min_rows, Membership(self.data, min_rows)
        return self._membership[1]

    def group_gradient(self, request: GroupGradient) -> GroupGradients:
        runs = self.membership(request.min_rows).pieces(request.groups, request.part, request.clients)
        count = len(request.groups)
        losses, each = np.zeros(len(runs)), np.zeros((len(runs), len(request.model)))

        def job(workspace: Workspace, piece: slice) -> None:
            for place in range(piece.start, piece.stop):
                losses[place] = workspace.run(sum_rows, request.model, runs[place][1], each[place])

        self._workers.map(job, cut(np.array([len(rows) * self._row_cost for _, rows in runs])))
        reply = GroupGradients(request.clients, np.zeros((count, 2)), np.zeros((count, len(request.model))))
        for (group, rows), loss, gradient in zip(runs, losses, each, strict=True):
            reply.sums[group] += len(rows), max(loss, 0.0)
            reply.gradients[group] += gradient
        return reply

    def by_group(self, request: ByGroup) -> GroupScores:
        self.grouping, self._sums = request, list[Vector]()
        try:
            return GroupScores(request.request.answer(self), np.array(self._sums))
        finally:
            self.grouping = None

    def score(
        self, outputs: Outputs, part: Part, *, against: Outputs | None = None, detail: bool = False
    ) -> Tally:
        if request := self.grouping:
            index = self.data.index(part)
            losses = self.row_losses(outputs, self.data.target[index])
            others = losses if against is None else self.row_losses(against, self.data.target[index])
            codes = self.membership(request.min_rows).codes(request.groups)[index]
            self._sums.append(sums_by_group(codes, len(request.groups), losses, np.square(losses - others)))
        return super().score(outputs, part, against=against, detail=detail)

    def row_weights(self, of_groups: Vector | None, rows: Indexes | slice = slice(None)) -> Vector:
        """For a personal fit. It is empty where rows count alike."""
        if self.grouping is None or of_groups is None:
            return np.empty(0)
        return of_groups[self.membership(self.grouping.min_rows).codes(self.grouping.groups)[rows]]


def sums_by_group(codes: np.ndarray, count: int, losses: np.ndarray, *more: Vector) -> Vector:
    """For each of `count` groups: its rows, and its sums of the loss, its square and any `more`."""
    figures = None, losses, np.square(losses, dtype=np.float64), *more
    return np.column_stack([np.bincount(codes, one, count) for one in figures]).astype(np.float64)

"""Requests about trees, turned into calls of the kernels. Those about the linear model are inherited."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.backends.compiled.alone import SecondModel
from evenfed.backends.compiled.backend import CompiledBackend
from evenfed.backends.compiled.workspace import cut
from evenfed.backends.local import Outputs
from evenfed.backends.trees.alone import lone_trees
from evenfed.backends.trees.binning import count_ranks, fill_bins
from evenfed.backends.trees.boosters import Boosters, pieces
from evenfed.backends.trees.model import TreesModel, linear_part
from evenfed.backends.trees.personal import Tables, fit_tables
from evenfed.data.prepared import Prepared, rows_in
from evenfed.exchange import Indexes, Part, Request, TrainAlone, Vector
from evenfed.exchange.boosting import CountCells, Counts, Grow, Histograms, LocalFit, PersonalizeTrees
from evenfed.exchange.by_group import GroupGrow
from evenfed.exchange.forest import Bins, Trees
from evenfed.exchange.model import Personal
from evenfed.metrics.tallies import Tally
from evenfed.packing import digest


class TreesBackend(CompiledBackend):
    """Trees and linear models on rows in this process."""

    model: TreesModel

    def __init__(
        self, data: Prepared, model: TreesModel, metric: str, seed: int, threads: int | None
    ) -> None:
        super().__init__(data, model, metric, seed, threads)
        self._boosters: dict[bytes, tuple[Bins, Boosters]] = {}  # by the clients whose rows they hold
        self._worked_out: dict[Any, np.ndarray] = {}  # within one exchange: binned rows, and trees' outputs

    def exchange(self, requests: Sequence[Request]) -> list[Any]:
        self._forget(requests)
        return super().exchange(requests)

    def answer(self, requests: Sequence[Request]) -> list[Any]:
        self._forget(requests)
        return super().answer(requests)

    def _forget(self, requests: Sequence[Request]) -> None:
        """Free what the last exchange worked out, and the rows of boosters that have ended."""
        keys = {key for request in requests if isinstance(request, Grow) for key in request.keys}
        self._boosters = {name: kept for name, kept in self._boosters.items() if kept[1].keep_only(keys)}
        self._worked_out = {}

    def close(self) -> None:
        self._forget([])
        super().close()

    def count_cells(self, request: CountCells) -> Counts:
        rows, inputs = rows_in(self.spans["train"][request.clients]), self.data.inputs
        shape, size = (len(request.grid), request.grid.shape[1] + 2), self.model.levels.sum() + 1

        def job(_: object, span: slice) -> tuple[Vector, Indexes]:
            count_ranks(self.model.cells(inputs), rows[span], request.grid, counts := np.zeros(shape))
            return counts[:, 1:], np.bincount(inputs.codes[rows[span]].ravel() + 1, minlength=size)[1:]

        numbers, levels = zip(*self._workers.map(job, pieces(len(rows))), strict=True)
        return Counts(request.clients, np.sum(numbers, axis=0), np.sum(levels, axis=0, dtype=np.float64))

    def grow(self, request: Grow) -> Histograms:
        bins, clients = request.bins, request.clients
        known = self._boosters.get(name := clients.tobytes())
        if known is None or (known[0] is not bins and digest(known[0]) != digest(bins)):
            rows = self._boosted_rows(clients)
            data = self._bin(bins, rows), self.data.target[rows], self.roster.counts[clients, :2]
            self._boosters[name] = bins, Boosters(*data, self.loss, self.model.tree_width, self._workers)
        if isinstance(request, GroupGrow):
            codes = self.membership(request.min_rows).codes(request.groups)[self._boosted_rows(clients)]
            return self._boosters[name][1].grow_by_group(request, codes)
        return self._boosters[name][1].grow(request)

    def personalize_trees(self, request: PersonalizeTrees) -> list[Tally]:
        if request.panel is not None:
            with closing(self._of_panel(request.panel)) as panel:
                return panel.personalize_trees(replace(request, panel=None))
        trees, linear = self.model.trees(request.model), request.model[: self.model.size]
        assert trees is not None
        clients, score_on = np.flatnonzero(self.roster.rows(request.part)), request.score_on
        by_linear: dict[Any, tuple[Personal, Outputs]] = {}
        by_trees: dict[LocalFit, Outputs] = {}
        grown: tuple[LocalFit, Tables] | None = None
        tallies, first = [], None
        for fit in request.fits:
            if (key := (fit.proximal, fit.anchor)) not in by_linear:
                own = self._own_linear(linear, fit, request.part, clients)
                by_linear[key] = own, super().part_outputs(linear, score_on, linear_part(own))
            personal, linear_outputs = by_linear[key]
            if (of_trees := fit.of_trees()) not in by_trees or request.keep:
                # Fits that differ only in how many trees they keep are grown once.
                alike = [
                    one.of_trees()
                    for one in request.fits
                    if one.of_trees(own_trees=0) == fit.of_trees(own_trees=0)
                ]
                longest = max(alike, key=lambda one: one.own_trees)
                if grown is None or grown[0] != longest:
                    grown = longest, self._own_trees(trees, longest, request.part, clients)
                personal = replace(personal, tables=_first_trees(grown[1], fit.own_trees))
                by_trees[of_trees] = self._margins(trees, score_on, personal)
            outputs = self.model.mixed(fit.share, linear_outputs, by_trees[of_trees])
            first = outputs if first is None else first
            tallies.append(self.score(outputs, score_on, against=first, detail=request.detail))
        if request.keep:
            self.personal = personal
        return tallies

    def outputs_alone(self, request: TrainAlone, second: SecondModel | None = lone_trees) -> Outputs:
        return super().outputs_alone(request, second)

    def part_outputs(self, model: Vector, part: Part, personal: Personal | None) -> Outputs:
        linear = super().part_outputs(model[: self.model.size], part, linear_part(personal))
        if (trees := self.model.trees(model)) is None:
            return linear
        if personal is not None:  # a site's may be left from before a resumed run took another course
            self.model.check_personal(model, personal)
        return self.model.mixed(trees.share, linear, self._margins(trees, part, personal))

    def _boosted_rows(self, clients: Indexes) -> Indexes:
        return np.concatenate([rows_in(self.spans[part][clients]) for part in ("train", "validation")])

    def _own_linear(self, linear: Vector, fit: LocalFit, part: Part, clients: Indexes) -> Personal:
        if fit.proximal is None:
            return Personal(np.zeros(0, np.int64), clients, np.zeros((len(clients), 0), np.float32))
        personal, anchor = self._unfitted(linear, fit.anchor, clients, by_solver=True)
        self._solve(personal, anchor, float(fit.proximal), part)
        return personal

    def _own_trees(self, trees: Trees, fit: LocalFit, part: Part, clients: Indexes) -> Tables:
        if not (fit.changes_trees and len(clients)):
            return {}
        index = self.data.index(part)
        rows = self._binned(trees.bins, part), self.data.target[index], self.roster.rows(part)[clients]
        weights = self.row_weights(self.grouping.tree_weights if self.grouping else None, index)
        return fit_tables(self._workers, *rows, self.loss, trees.bins, trees.forest, fit, self.seed, weights)

    def _margins(self, trees: Trees, part: Part, personal: Personal | None) -> Outputs:
        key = None if personal is not None and personal.tables else digest((part, trees.bins, trees.forest))
        if key in self._worked_out:
            return self._worked_out[key]
        binned, counts, owners = self._binned(trees.bins, part), self.roster.rows(part), self.owners(personal)
        firsts = np.cumsum(counts) - counts

        def job(_: object, piece: slice) -> Outputs:
            runs = int(firsts[piece.start]), owners[piece], counts[piece]
            return self.model.margins(trees.forest, binned, *runs, personal)

        margins = np.concatenate(self._workers.map(job, cut(counts * len(trees.forest) * 4)))
        if key is not None:
            self._worked_out[key] = margins
        return margins

    def _binned(self, bins: Bins, part: Part) -> np.ndarray:
        if (key := digest((part, bins))) not in self._worked_out:
            self._worked_out[key] = self._bin(bins, self.data.index(part))
        return self._worked_out[key]

    def _bin(self, bins: Bins, rows: Indexes) -> np.ndarray:
        binned = np.empty((len(bins.sizes), len(rows)), np.uint8)

        def job(_: object, span: slice) -> None:
            fill_bins(
                self.model.cells(self.data.inputs), rows[span], bins.edges, bins.levels, binned, span.start
            )

        self._workers.map(job, pieces(len(rows)))
        return binned


def _first_trees(tables: Tables, count: int) -> Tables:
    own = {
        name: np.ascontiguousarray(tables[name][:, :count])
        for name in ("nodes", "leaf_values")
        if count and tables
    }
    return {name: table for name, table in tables.items() if name not in ("nodes", "leaf_values")} | own

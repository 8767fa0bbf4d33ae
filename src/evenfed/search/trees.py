"""auto for boosted trees: the bins, then how many trees and q, then personal models, then a refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.engine.learner import Learner
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Evaluate, Vector
from evenfed.exchange.boosting import LocalFit, PersonalizeTrees
from evenfed.exchange.forest import NODE_SIZE, OWN_NODES, Trees
from evenfed.learners.bin_edges import ROUNDS, BinEdges
from evenfed.learners.boosting import Booster, Growth
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.search import choice
from evenfed.search.choice import EVEN, Candidate
from evenfed.search.growth import Sizes
from evenfed.search.linear import panel_of
from evenfed.search.reasons import explain_own, explain_shared
from evenfed.search.stopping import Follower, Stopped

Q_VALUE = 1.0
# Each path has the fits that are always tried, and bolder ones for when the last of those did best.
INTERCEPTS = (LocalFit(intercept_l2=300.0), LocalFit(intercept_l2=30.0)), (LocalFit(intercept_l2=3.0),)
LEAF_L2S = (300.0, 30.0), (3.0, 0.3)
OWN_TREES = (5, 15), (40, 100)
MOST_PERSONAL_BYTES = 2**28
_FEWEST_OWN_ROWS = 20  # of the median client, for trees of its own
_UNGUIDED_TREES = 50

Path = tuple[Sequence[LocalFit], Sequence[LocalFit]]


@dataclass(frozen=True)
class Refit:
    """A forest on training and validation rows."""

    trees: Trees
    importances: Vector  # each column's gain


class TreeSearch:
    """Chooses whatever the options leave open. With `together`, refits share their candidates' rounds."""

    def __init__(self, engine: Engine, options: TrainOptions, sizes: Sizes, *, together: bool) -> None:
        self.engine, self.options, self.sizes, self._together = engine, options, sizes, together
        self.model: Any = engine.model
        self.clients = int(np.count_nonzero(engine.roster.rows("train")))
        self.panel = panel_of(engine)
        self.given = Objective(options.q or 0.0, options.weighting or "size")
        self.tried: list[Candidate] = []
        self.reasons: list[str] = []
        self._counts: dict[Objective, int] = {}
        self._refits: dict[Objective, Booster] = {}
        model: Any = engine.model
        clients = np.flatnonzero(engine.roster.rows("train"))
        edges = BinEdges(clients, model.centres, model.spreads, model.levels, sizes.bins)
        engine.run([edges], "Agreeing on bins", ROUNDS)
        self.growth = Growth(edges.bins, sizes.depth, sizes.trees)

    def challengers(self) -> list[Objective]:
        options, rows = self.options, self.engine.roster.rows("train")
        unequal = options.weighting is None and len(np.unique(rows[rows > 0])) > 1
        q = Q_VALUE if options.q is None else options.q
        found = [
            Objective(q, weighting)
            for weighting in (("size", "uniform") if unequal else (self.given.weighting,))
        ]
        return [objective for objective in found if objective != self.given and self.clients > 1]

    def choose_shared(self, beside: Sequence[Learner] = ()) -> tuple[Candidate, Candidate]:
        """The baseline and the chosen forest, on training rows. Other learners may run `beside` them."""
        engine, growth, fixed = self.engine, self.growth, self.sizes.given.trees is not None
        first = Stopped(engine, self.given, growth, "train", "Boosting", fixed=fixed)
        boosters = [
            first,
            *(
                Stopped(engine, one, growth, "train", None, fixed=fixed, rival=first)
                for one in self.challengers()
            ),
        ]
        if self.given != Objective():
            boosters.append(Stopped(engine, Objective(), growth, "train", None, fixed=fixed))
        if self._together:
            self._refits = {
                one.objective: Follower(engine, one.objective, growth, ALL_ROWS, None, leader=one)
                for one in boosters
            }
        engine.run([*boosters, *self._refits.values(), *beside], "Boosting", growth.trees + growth.depth)
        boosters = [one for one in boosters if not fixed or one.trees == growth.trees]
        self._counts = {one.objective: one.refit_trees for one in boosters}
        models = [
            self.model.join(engine.initial(), Trees(1.0, growth.bins, one.forest.first(one.trees)))
            for one in boosters
        ]
        tallies = engine.ask([Evaluate(model, against=models[0]) for model in models], stage="Boosting")
        found = {
            one.objective: Candidate(one.objective, *each)
            for one, *each in zip(boosters, models, tallies, strict=True)
        }
        self.tried += found.values()
        others = [found[objective] for objective in self.challengers() if objective in found]
        chosen = choice.choose(found[self.given], others, self.options.max_drop)
        if self.clients > 1 and (others or not self.challengers()):
            self.reasons.append(explain_shared(chosen, found[self.given], others, self.options.max_drop))
        return found[Objective()], chosen

    def choose_personal(self, shared: Candidate, baseline: Candidate) -> tuple[Candidate, Candidate | None]:
        """The choice of personal models, and the trees that serve clients best when they train alone."""
        if self.clients == 1:
            return shared, None
        forest, width = self.model.trees(shared.model).forest, self.model.tree_width
        rows, most = self.engine.roster.rows(ALL_ROWS), MOST_PERSONAL_BYTES / self.clients
        own_bytes = OWN_TREES[-1][-1] * OWN_NODES * (2 * NODE_SIZE + 4 * width)
        can_grow = own_bytes <= most and np.median(rows[rows > 0]) >= _FEWEST_OWN_ROWS
        wanted, paths = self.options.personalize is not False, list[Path]()
        if wanted:
            paths.append(INTERCEPTS)
        if wanted and len(forest.leaves) * width * 4 <= most:
            paths.append(_path(LocalFit(intercept_l2=30.0), "leaf_l2", LEAF_L2S))
        if can_grow:
            paths.append(_path(LocalFit(alone=True), "own_trees", OWN_TREES))
        others = self._explore(shared, paths)
        alone = min(
            (one for one in others if one.fit.alone), key=lambda one: one.criterion(EVEN), default=None
        )
        if not wanted:
            return shared, alone
        sampled, reference = shared.among(self.panel), baseline.among(self.panel)

        def best() -> Candidate:
            return choice.choose_personal(sampled, others, reference, self.options.max_drop)

        if can_grow:
            followed = [one for one in others if not one.fit.alone]
            start = choice.choose_personal(sampled, followed, reference, self.options.max_drop).fit
            others += self._explore(shared, [_path(start, "own_trees", OWN_TREES)])
        self.tried += others
        chosen = best()
        self.reasons.append(explain_own(chosen, sampled))
        return shared if chosen is sampled else chosen, alone

    def refit(self, objective: Objective, beside: Sequence[Learner] = ()) -> tuple[Refit, Refit]:
        """This objective's forest and the baseline's, on all rows that may be learned from."""
        usual = self.sizes.given.trees or min(_UNGUIDED_TREES, self.growth.trees)
        counts = {one: self._counts.get(one, usual) for one in (objective, Objective())}
        if not self._refits:
            for place, (one, count) in enumerate(counts.items()):
                stage = None if place else "Refitting the trees"
                self._refits[one] = Booster(
                    self.engine, one, replace(self.growth, trees=count), ALL_ROWS, stage
                )
            rounds = max(counts.values()) + self.growth.depth - 1
            self.engine.run([*self._refits.values(), *beside], "Refitting the trees", rounds)

        def kept(one: Objective) -> Refit:
            booster, count = self._refits[one], counts[one]
            return Refit(
                Trees(1.0, self.growth.bins, booster.forest.first(count)),
                np.sum(booster.importances[:count], axis=0),
            )

        return kept(objective), kept(Objective())

    def _explore(self, shared: Candidate, paths: Sequence[Path]) -> list[Candidate]:
        found = self._try(shared, [fit for first, _ in paths for fit in first])
        losses = {one.fit: one.criterion(EVEN) for one in found}
        plain = shared.among(self.panel).criterion(EVEN)
        bolder = [
            fit
            for first, more in paths
            for fit in more
            if losses[first[-1]] < min(losses[first[0]], np.inf if fit.alone else plain)
        ]
        return found + self._try(shared, bolder)

    def _try(self, shared: Candidate, fits: Sequence[LocalFit]) -> list[Candidate]:
        if not fits:
            return []
        self.engine.progress.begin("Trying personal trees")
        (tallies,) = self.engine.ask([PersonalizeTrees(shared.model, (LocalFit(), *fits), panel=self.panel)])
        return [
            replace(
                shared,
                tally=tally,
                fit=fit,
                anchor=float(not fit.alone),
                strength=fit.leaf_l2 or fit.intercept_l2 or 0.0,
            )
            for fit, tally in zip(fits, tallies[1:], strict=True)
        ]


def _path(start: LocalFit, name: str, stages: tuple[Sequence[Any], Sequence[Any]]) -> Path:
    first, more = ([replace(start, **{name: value}) for value in values] for values in stages)
    return first, more

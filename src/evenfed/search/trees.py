"""auto for boosted trees: the bins, then how many trees and q, then personal models, then a refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.engine.learner import Learner
from evenfed.engine.loop import Engine
from evenfed.errors import counted
from evenfed.exchange import ALL_ROWS, Evaluate, Indexes, Vector
from evenfed.exchange.boosting import LocalFit, PersonalizeTrees
from evenfed.exchange.forest import NODE_SIZE, OWN_NODES, Trees
from evenfed.learners.bin_edges import ROUNDS, BinEdges
from evenfed.learners.boosting import Booster, Growth
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.search import choice
from evenfed.search.choice import EVEN, Candidate
from evenfed.search.clients import PANEL, is_single, panel_of, training_clients, weightings
from evenfed.search.groups import refine_q
from evenfed.search.reasons import explain_personal_trees, explain_shared
from evenfed.search.scoring import Weights, score, weights_at
from evenfed.search.tree_sizes import Sizes
from evenfed.search.tree_stopping import Follower, Stopped

Q_VALUE = 1.0  # the only one tried over clients, since each costs a whole forest
GROUP_Q_VALUES = {"size": (1.0, 3.0), "uniform": (0.0, 1.0)}
# Each path has the fits that are always tried, and bolder ones for when the last of those did best.
INTERCEPTS = (LocalFit(intercept_l2=300.0), LocalFit(intercept_l2=30.0)), (LocalFit(intercept_l2=3.0),)
LEAF_L2S = (300.0, 30.0), (3.0, 0.3)
OWN_TREES = (5, 15), (40, 100)
MOST_PERSONAL_BYTES = 2**28
FINENESS, _MOST_FINE_ROWS = 2, 100_000
_MORE_LEAVES = 3  # in a refit
_FEWEST_OWN_ROWS = 20  # of the median client, for trees of its own
_SHARED_ROWS, _PERSONAL_ROWS = 1_000_000, 200_000  # enough to try out trees, and personal models
_FEWEST_ON_PANEL = 30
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
        self.clients = training_clients(engine)
        self.panel = _panel(engine, _PERSONAL_ROWS, PANEL)
        self.given = Objective(options.q or 0.0, options.weighting or "size")
        self.tried: list[Candidate] = []
        self.reasons: list[str] = []
        self._boosters: dict[Objective, Stopped] = {}
        self._found: dict[Objective, Candidate] = {}
        self._leaves_tried: dict[Candidate, list[Candidate]] = {}
        self._weights: dict[Candidate, Weights] = {}
        self._refits: dict[Objective, Booster] = {}
        model: Any = engine.model
        clients = np.flatnonzero(engine.roster.rows("train"))
        edges = BinEdges(clients, model.centres, model.spreads, model.levels, sizes.bins)
        engine.run([edges], "Agreeing on bins", ROUNDS)
        panel = None if together else _panel(engine, _SHARED_ROWS, _SHARED_ROWS)
        self.growth = Growth(edges.bins, sizes.depth, sizes.trees, panel=panel)

    def challengers(self) -> list[Objective]:
        engine, given, found = self.engine, self.options.q, []
        for weighting in weightings(engine, self.options):
            usual = (Q_VALUE,) if engine.groups is None else GROUP_Q_VALUES[weighting]
            found += [Objective(q, weighting) for q in (usual if given is None else (given,))]
        return [objective for objective in found if objective != self.given and not is_single(engine)]

    def boost(self, beside: Sequence[Learner] = ()) -> tuple[Candidate, Candidate] | None:
        """The baseline's forest and the given objective's, on training rows. Other learners run `beside`.

        They are left unfinished, and the result is None, if there turns out to be nothing to choose by them.
        """
        self._boost([self.given, Objective(), *self.challengers() * self._together], beside)
        return (self._found[Objective()], self._found[self.given]) if self._found else None

    def choose_shared(self) -> Candidate:
        """The forest of the best q and weighting."""
        simplest, challengers = self._found[self.given], self.challengers()
        if challengers and simplest.uneven and not self._together:
            self._boost(challengers)
        others = refine_q(simplest, self._found_of(challengers), self.options, self._boost)
        chosen = choice.choose(simplest, others, self.options.max_drop)
        if not is_single(self.engine):
            self.reasons.append(
                explain_shared(chosen, simplest, others, self.options.max_drop, not challengers)
            )
        return chosen

    def choose_leaves(self, shared: Candidate, baseline: Candidate) -> Candidate:
        """The choice among personal intercepts and leaves, which are quick to try."""
        return self._choose(shared, baseline, self._leaf_candidates(shared))

    def choose_personal(self, shared: Candidate, baseline: Candidate) -> Candidate:
        """The choice of personal models, with clients' own trees among them."""
        if not (others := self._leaf_candidates(shared)):
            return shared
        if self._clients_can_grow():
            starts = LocalFit(alone=True), self.choose_leaves(shared, baseline).fit
            others += self._explore(shared, [_path(start, "own_trees", OWN_TREES) for start in starts])
        chosen = self._choose(shared, baseline, others)
        self.tried += others
        against = shared if chosen is shared else shared.among(self.panel)
        self.reasons.append(explain_personal_trees(chosen, against))
        return chosen

    def refit(self, objective: Objective, beside: Sequence[Learner] = ()) -> tuple[Refit, Refit]:
        """This objective's forest and the baseline's, on all rows that may be learned from."""
        usual = self.sizes.given.trees or min(_UNGUIDED_TREES, self.growth.trees)
        counts = {
            one: self._boosters[one].refit_trees if self._boosters else usual
            for one in (objective, Objective())
        }
        if not self._refits:
            # With rounds of its own, a refit takes the same steps in halves, which averages out trees' luck.
            fits = (self.options.rounds or np.inf) >= FINENESS * max(counts.values()) + self.growth.depth
            is_small = self.engine.roster.rows("train").sum() <= _MOST_FINE_ROWS
            fineness = FINENESS if self._boosters and fits and is_small and not self.sizes.given.trees else 1
            counts = {one: count * fineness for one, count in counts.items()}
            for place, (one, count) in enumerate(counts.items()):
                growth = replace(self.growth, trees=count, fineness=fineness, panel=None)
                self._refits[one] = Booster(
                    self.engine, one, growth, ALL_ROWS, None if place else "Refitting the trees"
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

    def warnings(self) -> list[str]:
        trees = self.growth.trees
        if self.sizes.is_capped and self._boosters[self.given].trees == trees:
            return [f"--rounds ended boosting at {counted(trees, 'tree')}, while it still gained. Raise it."]
        return []

    def _found_of(self, objectives: Sequence[Objective]) -> list[Candidate]:
        return [self._found[objective] for objective in objectives if objective in self._found]

    def _boost(self, objectives: Sequence[Objective], beside: Sequence[Learner] = ()) -> list[Candidate]:
        engine, growth, fixed = self.engine, self.growth, self.sizes.given.trees is not None
        label, boosters = "Choosing q for trees" if self._found else "Boosting", list[Stopped]()
        for objective in dict.fromkeys(objectives):
            rival = self._boosters[self.given] if objective in self.challengers() else None
            stage = None if boosters else label
            boosters.append(Stopped(engine, objective, growth, "train", stage, fixed=fixed, rival=rival))
            self._boosters[objective] = boosters[-1]
        if self._together and fixed and self.options.personalize is False and not self._found:
            challengers = [self._boosters[objective] for objective in self.challengers()]
            for booster in set(boosters).difference(challengers):
                booster.only_for = challengers
        refits = {
            one.objective: Follower(engine, one.objective, growth, ALL_ROWS, None, leader=one)
            for one in boosters * self._together
        }
        self._refits |= refits
        engine.run([*boosters, *refits.values(), *beside], label)
        boosters = [one for one in boosters if not fixed or (one.trees == growth.trees and not one.has_lost)]
        if not boosters:
            return []
        forests = (Trees(1.0, growth.bins, one.forest.first(one.trees)) for one in boosters)
        models = [self.model.join(engine.initial(), trees) for trees in forests]
        against = self._found[self.given].model if self._found else models[0]
        scores = score(engine, [Evaluate(model, against=against) for model in models], stage=label)
        for booster, model, (tally, groups) in zip(boosters, models, scores, strict=True):
            self._found[booster.objective] = Candidate(booster.objective, model, tally, groups=groups)
            self.tried.append(self._found[booster.objective])
        return self._found_of(objectives)

    def _clients_can_grow(self) -> bool:
        rows = self.engine.roster.rows(ALL_ROWS)
        own_bytes = OWN_TREES[-1][-1] * OWN_NODES * (2 * NODE_SIZE + 4 * self.model.tree_width)
        return 1 < self.clients <= MOST_PERSONAL_BYTES / own_bytes and bool(
            np.median(rows[rows > 0]) >= _FEWEST_OWN_ROWS
        )

    def _leaf_candidates(self, shared: Candidate) -> list[Candidate]:
        if self.clients == 1 or self.options.personalize is False:
            return []
        if shared not in self._leaves_tried:
            leaves = len(self.model.trees(shared.model).forest.leaves) * _MORE_LEAVES
            fit_in_memory = self.clients * leaves * self.model.tree_width * 4 <= MOST_PERSONAL_BYTES
            paths = [INTERCEPTS, *[_path(INTERCEPTS[0][-1], "leaf_l2", LEAF_L2S)] * fit_in_memory]
            self._leaves_tried[shared] = self._explore(shared, paths)
        return list(self._leaves_tried[shared])

    def _choose(self, shared: Candidate, baseline: Candidate, others: Sequence[Candidate]) -> Candidate:
        sampled = shared.among(self.panel)
        chosen = choice.choose_personal(sampled, others, baseline.among(self.panel), self.options.max_drop)
        return shared if chosen is sampled else chosen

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
        if shared not in self._weights:
            self._weights[shared] = Weights(trees=weights_at(self.engine, shared.objective, shared.model))
        request = PersonalizeTrees(shared.model, (LocalFit(), *fits), panel=self.panel)
        scores = score(self.engine, [request], self._weights[shared])
        return [
            shared.scored(
                scored,
                weights=self._weights[shared],
                fit=fit,
                anchor=float(not fit.alone),
                strength=fit.leaf_l2 or fit.intercept_l2,
            )
            for fit, scored in zip(fits, scores[1:], strict=True)
        ]


def _panel(engine: Engine, rows: int, most: int) -> Indexes | None:
    """Clients with about so many training rows, if the federation has more."""
    return panel_of(engine, int(np.clip(rows / engine.roster.rows("train").mean(), _FEWEST_ON_PANEL, most)))


def _path(start: LocalFit, name: str, stages: tuple[Sequence[Any], Sequence[Any]]) -> Path:
    first, more = ([replace(start, **{name: value}) for value in values] for values in stages)
    return first, more

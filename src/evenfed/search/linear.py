"""auto for linear models: the penalty, then q and the weighting, then personal models, then a refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Evaluate, Personalize, Request
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.options.fields import flag
from evenfed.options.train import LOCAL_STEPS
from evenfed.search import choice
from evenfed.search.alone import by_solver
from evenfed.search.choice import EVEN, WORST, Candidate
from evenfed.search.clients import PANEL, is_single, panel_of, training_clients, weightings
from evenfed.search.groups import refine_q
from evenfed.search.reasons import ONE_CLIENT, explain_personal, explain_shared, too_costly
from evenfed.search.scoring import Weights, score, weighed, weights_at
from evenfed.search.solver import Solver

Q_VALUES = (0.0, 0.5, 1.0, 2.0, 3.0, 5.0)
# Penalties are multiples of the usual one, in two paths that lead away from it.
PENALTY_PATHS = ((3, 10, 30, 100, 1000), (0.3, 0.1, 0.01))
# A larger q leans on fewer clients, which a larger penalty makes up for.
PENALTY_FACTOR = 5
# Proximal terms toward the shared model w, and toward 0.3 w, which suits clients that w misleads.
# One serves all clients: each client's own would be chosen by a handful of rows, which harms on noisy data.
PROXIMAL_TERMS = {
    1.0: (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03),
    0.3: (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1),
}
# With this few clients a round is what costs, so all candidates share rounds. With more, work is what
# costs, so candidates follow one another from warm starts, and a path ends once it turns worse.
FEW_CLIENTS = 12


@dataclass(frozen=True)
class LinearChoice:
    """What validation rows chose, of models on training rows."""

    baseline: Candidate
    shared: Candidate
    personal: Candidate  # the shared one, or one without a strength, if there are no personal models


def unused_options(options: TrainOptions) -> list[str]:
    """A warning about options for local steps."""
    unused = [flag(name) for name in LOCAL_STEPS if name in options.given()]
    return [
        f"auto fits this model from all clients' full gradients, so it did not use {', '.join(unused)}. "
        "Name a method with --algorithm to train a linear model by local steps."
    ] * bool(unused)


class LinearSearch:
    """Chooses whatever the options leave open, and solves to the optimum."""

    def __init__(self, engine: Engine, options: TrainOptions) -> None:
        self.engine, self.options = engine, options
        self.solver = Solver(engine, options)
        self.clients = training_clients(engine)
        self.tried: list[Candidate] = []
        self.reasons: list[str] = []
        if is_single(engine):
            self.reasons.append(ONE_CLIENT)
        self._usual = Objective(l2=self.solver.l2)
        self._given = replace(self._usual, q=options.q or 0.0, weighting=options.weighting or "size")

    def run(self) -> Fitted:
        if obstacle := choice.cannot_choose(self.engine.roster):
            self.reasons.append(obstacle)
            return self._refit(self._given, self._usual, None, None)
        return self.finish(self.choose())

    def choose(self) -> LinearChoice:
        baseline = self._choose_penalty(self._usual)
        shared = self._choose_shared(baseline, replace(self._given, l2=baseline.objective.l2))
        is_open = self.clients > 1 and self.options.personalize is not False
        return LinearChoice(baseline, shared, self._choose_personal(shared, baseline) if is_open else shared)

    def refit(self, chosen: LinearChoice) -> Fitted:
        return self._refit(chosen.shared.objective, chosen.baseline.objective, chosen.shared, chosen.baseline)

    def finish(self, chosen: LinearChoice) -> Fitted:
        fitted = self.refit(chosen)
        name = self.engine.model.delivered(fitted.model).spec["name"]
        self._finish_at_clients(fitted, chosen.personal)
        fitted.candidates = [one.entry(name, one in (chosen.shared, chosen.personal)) for one in self.tried]
        if not choice.affordable(chosen.shared, chosen.baseline, self.options.max_drop):
            fitted.warnings.append(too_costly(self.options.max_drop))
        return fitted

    def _choose_penalty(self, usual: Objective) -> Candidate:
        multiples = PENALTY_PATHS if self.options.l2 is None else ()
        paths = [[replace(usual, l2=usual.l2 * multiple) for multiple in path] for path in multiples]
        simplest, others = self._explore(usual, None, paths, "Choosing the penalty", EVEN)
        return choice.choose_penalty(simplest, others, self.options.max_drop)

    def _choose_shared(self, baseline: Candidate, given: Objective) -> Candidate:
        options = self.options
        qs = Q_VALUES if options.q is None else (given.q,)
        paths = [
            [objective for q in qs if (objective := replace(given, q=q, weighting=weighting)) != given]
            for weighting in weightings(self.engine, options)
        ]
        tilted = [objective for objective in paths[-1] if objective.q]
        if is_single(self.engine):
            paths = []
        elif options.l2 is None and self.clients > FEW_CLIENTS and tilted:
            paths.append([replace(objective, l2=PENALTY_FACTOR * given.l2) for objective in tilted])
        simplest, others = self._explore(given, baseline, paths, "Choosing q", WORST)
        others = refine_q(
            simplest,
            others,
            options,
            lambda more: self._try([(one, simplest) for one in more], simplest, "Choosing q"),
        )
        chosen = choice.choose(simplest, others, options.max_drop)
        if not is_single(self.engine):
            self.reasons.append(explain_shared(chosen, simplest, others, options.max_drop, not others))
        return chosen

    def _explore(
        self,
        simplest: Objective,
        start: Candidate | None,
        paths: Sequence[Sequence[Objective]],
        label: str,
        power: int,
    ) -> tuple[Candidate, list[Candidate]]:
        """Solve the simplest objective and those along each path, and pair their validation rows."""
        first = start if start is not None and start.objective == simplest else None
        if self.clients <= FEW_CLIENTS or self.solver.sampled:
            objectives = [simplest] * (first is None) + [objective for path in paths for objective in path]
            found = self._try([(objective, start) for objective in objectives], first, label)
            return (first, found) if first else (found[0], found[1:])
        first = first or self._try([(simplest, start)], None, label)[0]
        others: list[Candidate] = []
        fronts = [(first, path) for path in paths if path]
        while fronts:
            found = self._try([(path[0], last) for last, path in fronts], first, label)
            others += found
            fronts = [
                (new, path[1:])
                for new, (last, path) in zip(found, fronts, strict=True)
                # The first objective of a path may change more than the path does, so it never ends one.
                if path[1:]
                and (new.criterion(power) < last.criterion(power) or (last is first and power != EVEN))
            ]
        return first, others

    def _try(
        self, problems: Sequence[tuple[Objective, Candidate | None]], simplest: Candidate | None, label: str
    ) -> list[Candidate]:
        if not problems:
            return []
        starts = [(objective, start.model if start else None) for objective, start in problems]
        models = self.solver.solve(starts, label)
        against = simplest.model if simplest else models[0]
        scores = score(self.engine, [Evaluate(model, against=against) for model in models], stage=label)
        found = [
            Candidate(objective, model, tally, groups=groups)
            for (objective, _), model, (tally, groups) in zip(problems, models, scores, strict=True)
        ]
        self.tried += found
        return found

    def _choose_personal(self, shared: Candidate, baseline: Candidate) -> Candidate:
        panel = panel_of(self.engine, PANEL)
        requests = [
            Personalize(shared.model, terms, anchor=anchor, panel=panel)
            for anchor, terms in PROXIMAL_TERMS.items()
        ]
        self.engine.progress.begin("Trying personal models")
        weights = Weights(linear=weights_at(self.engine, shared.objective, shared.model))
        tried = [(strength, request.anchor) for request in requests for strength in request.strengths]
        others = [
            shared.scored(scored, strength=strength, anchor=anchor, weights=weights)
            for (strength, anchor), scored in zip(tried, score(self.engine, requests, weights), strict=True)
        ]
        sampled = shared.among(panel)
        chosen = choice.choose_personal(sampled, others, baseline.among(panel), self.options.max_drop)
        self.reasons.append(explain_personal(chosen, sampled))
        self.tried += others
        return chosen

    def _refit(
        self, ours: Objective, plain: Objective, shared: Candidate | None, baseline: Candidate | None
    ) -> Fitted:
        """Solve the chosen objective and the baseline's on training and validation rows."""
        problems = {ours: shared.model if shared else None, plain: baseline.model if baseline else None}
        models = self.solver.solve(list(problems.items()), "Refitting", ALL_ROWS)
        fitted = Fitted(models[0], **vars(ours), baseline=models[-1], reasons=self.reasons)
        if self.solver.cut_short:
            fitted.warnings.append(
                "The solver ran out of rounds before it converged. Raise --rounds, or set a larger --l2."
            )
        fitted.warnings += unused_options(self.options)
        return fitted

    def _finish_at_clients(self, fitted: Fitted, chosen: Candidate) -> None:
        """Fit the personal models for good, and score what each client would get alone."""
        if self.clients == 1:
            return
        requests: list[Request] = [by_solver(self.engine)]
        if (strength := chosen.strength) and (anchor := chosen.anchor):
            final = Personalize(fitted.model, (strength,), None, ALL_ROWS, keep=True, anchor=anchor)
            requests.append(weighed(self.engine, final, chosen.weights))
            fitted.personalized = True
            fitted.settings = {"personal_pull": strength, "personal_anchor": anchor}
        self.engine.progress.begin("Fitting at each client")
        fitted.alone = self.engine.ask(requests)[0]

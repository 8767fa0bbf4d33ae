"""auto for tables: trees alone, or the choice among a linear model, trees and blends of the two."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Request
from evenfed.exchange.boosting import LocalFit, PersonalizeTrees
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.search import choice
from evenfed.search.alone import by_solver
from evenfed.search.choice import Candidate
from evenfed.search.clients import is_single
from evenfed.search.linear import LinearChoice, LinearSearch, unused_options
from evenfed.search.reasons import ONE_CLIENT, explain_model, too_costly
from evenfed.search.scoring import Weights, weighed
from evenfed.search.solver import Solver
from evenfed.search.tree_sizes import MOST_ROUNDS, Sizes
from evenfed.search.trees import TreeSearch

SHARES = (0.25, 0.5, 0.75, 1.0)  # of the trees in a blend


def choose_model(engine: Engine, options: TrainOptions) -> Fitted:
    """`--model auto`. Each family makes its own choices, and then validation rows mix the two."""
    linear, sizes = LinearSearch(engine, options), Sizes(engine, options)
    if obstacle := _obstacle(engine, linear, sizes):
        fitted = linear.run()
        fitted.model_reason = f"The model is linear, and trees were not tried: {obstacle}."
        fitted.warnings += [f"--set was not used, as trees were not tried: {obstacle}."] * bool(options.set)
        return fitted
    sizes.check()
    name, own = next(iter(engine.backend.task.losses)), linear.choose()
    trees = TreeSearch(engine, options, sizes, together=False)
    baseline, shared = cast(tuple[Candidate, Candidate], trees.boost())
    personal = trees.choose_leaves(shared, baseline)
    simplest, blends, chosen = _mix(trees, own, personal, baseline)
    if chosen is not simplest:  # trees pay, so the rest of their choices are worth the time
        shared, earlier = trees.choose_shared(), personal
        personal = trees.choose_personal(shared, baseline)
        if personal is not earlier:
            simplest, blends, chosen = _mix(trees, own, personal, baseline)
    if not (share := chosen.fit.share):
        fitted = linear.finish(own)
    else:
        fitted = _with_trees(linear.refit(own), trees, shared.objective, share)
        _finish_at_clients(
            trees, fitted, chosen.fit, Weights(own.personal.weights.linear, personal.weights.trees)
        )
        parts = [(shared, baseline), *[(own.shared, own.baseline)] * (share < 1)]
        if not all(choice.affordable(*part, options.max_drop) for part in parts):
            fitted.warnings.append(too_costly(options.max_drop))
    fitted.warnings += trees.warnings()
    used = [chosen, *[own.shared, own.personal] * (share < 1), *[shared, personal] * (share > 0)]
    listed = (name, linear.tried), ("trees", trees.tried), ("blend", blends[:-1])
    fitted.candidates = [one.entry(model, one in used) for model, tried in listed for one in tried]
    fitted.model_reason = explain_model(name, chosen, simplest, blends, fitted.settings.get("trees", 0))
    return fitted


def fit_trees(engine: Engine, options: TrainOptions) -> Fitted:
    """`--model trees`. The linear model that every run on a table keeps is solved in the same rounds."""
    sizes = Sizes(engine, options)
    sizes.check()
    solver = Solver(engine, replace(options, clients_per_round=None, rounds=options.rounds or MOST_ROUNDS))
    linear = solver.learner(Objective(l2=solver.l2), None, ALL_ROWS, None)
    trees, obstacle = TreeSearch(engine, options, sizes, together=True), choice.cannot_choose(engine.roster)
    fitted = Fitted(linear.model, l2=solver.l2, warnings=unused_options(options))
    if options.clients_per_round:
        fitted.warnings.append("Trees need every client in every round, so --clients-per-round was not used.")
    fitted.reasons = [ONE_CLIENT] * is_single(engine) + ([obstacle] if obstacle else [])
    is_open = (
        not sizes.given.trees
        or trees.challengers()
        or (options.personalize is not False and trees.clients > 1)
    )
    if obstacle or not is_open or not (found := trees.boost([linear])):
        trees.refit(trees.given, [linear])
        return _with_trees(replace(fitted, model=linear.model), trees, trees.given, 1.0)
    baseline, shared = found[0], trees.choose_shared()
    personal = trees.choose_personal(shared, baseline)
    fitted = _with_trees(replace(fitted, model=linear.model), trees, shared.objective, 1.0)
    _finish_at_clients(trees, fitted, personal.fit, personal.weights)
    fitted.candidates = [one.entry("trees", one in (shared, personal)) for one in trees.tried]
    fitted.warnings += trees.warnings()
    if not choice.affordable(shared, baseline, options.max_drop):
        fitted.warnings.append(too_costly(options.max_drop))
    return fitted


def _obstacle(engine: Engine, linear: LinearSearch, sizes: Sizes) -> str | None:
    if choice.cannot_choose(engine.roster):
        return "there are too few validation rows to judge them by"
    if linear.solver.sampled:
        return "they need every client in every round, and --clients-per-round asks for fewer"
    if sizes.is_heavy:
        return "so many columns and classes would make them slow, though --model trees grows them"
    return None


def _mix(
    trees: TreeSearch, own: LinearChoice, of_trees: Candidate, baseline: Candidate
) -> tuple[Candidate, list[Candidate], Candidate]:
    """The linear model, its mixes with the trees, and the choice among them. Each has its personal models."""
    start = replace(of_trees.fit, proximal=own.personal.strength, anchor=own.personal.anchor or 1.0)
    fits = [replace(start, share=share) for share in (0.0, *SHARES)]
    # For subgroups q gives up some of the mean, by which mixes are judged. So they are judged without it, or
    # the less fair part would win.
    linear, of_trees = (own.shared, of_trees) if trees.engine.groups is None else (own.baseline, baseline)
    both = np.concatenate([linear.model, of_trees.model[len(linear.model) :]])
    trees.engine.progress.begin("Trying blends")
    (tallies,) = trees.engine.ask([PersonalizeTrees(both, tuple(fits), panel=trees.panel)])
    named = _leading(linear.objective, of_trees.objective)
    simplest, *blends = (
        Candidate(named, both, tally, fit=fit) for fit, tally in zip(fits, tallies, strict=True)
    )
    return simplest, blends, choice.choose_blend(simplest, blends, trees.options.max_drop)


def _leading(linear: Objective, of_trees: Objective) -> Objective:
    """A blend is reported under its trees' q and weighting, or its linear part's if the trees' are plain."""
    is_plain = (of_trees.q, of_trees.weighting) == (0, "size")
    return replace(of_trees, q=linear.q, weighting=linear.weighting) if is_plain else of_trees


def _with_trees(linear: Fitted, trees: TreeSearch, objective: Objective, share: float) -> Fitted:
    """The refitted trees beside the linear model, and the same mix of both at q = 0 as the baseline."""
    (ours, plain), model = trees.refit(objective), trees.model
    settings: dict[str, Any] = {
        "trees": len(ours.trees.forest),
        "depth": trees.sizes.depth,
        "bins": trees.sizes.bins,
    }
    reasons, linear_reasons = trees.reasons, linear.reasons
    leading = _leading(Objective(linear.q or 0.0, linear.weighting), objective) if share < 1 else objective
    if share < 1:
        settings |= {"tree_share": share}
        linear_reasons = [one if one == ONE_CLIENT else f"Linear model: {one}" for one in linear_reasons]
        reasons = [f"Trees: {one}" for one in reasons]
    elif linear.baseline is not None:  # the linear search's reasons are about a model that is not used
        linear_reasons = [one for one in linear_reasons if one == ONE_CLIENT]
    gains = ours.importances / max(ours.importances.sum(), 1e-300)
    baseline = linear.model if linear.baseline is None or share == 1 else linear.baseline
    return replace(
        linear,
        model=model.join(linear.model, replace(ours.trees, share=share)),
        baseline=model.join(baseline, replace(plain.trees, share=share)),
        q=leading.q,
        weighting=leading.weighting,
        settings=settings,
        reasons=linear_reasons + reasons,
        importance=[
            {"column": model.columns[one], "share": float(gains[one])}
            for one in np.argsort(-gains, kind="stable")
        ],
    )


def _finish_at_clients(trees: TreeSearch, fitted: Fitted, fit: LocalFit, weights: Weights) -> None:
    """Fit the personal models for good, and score what each client would get alone."""
    if trees.clients == 1:
        return
    requests: list[Request] = [by_solver(trees.engine)]
    fit = fit if fit.share < 1 else replace(fit, proximal=None)
    if fit.is_personal:
        final = PersonalizeTrees(fitted.model, (fit,), ALL_ROWS, keep=True)
        requests.append(weighed(trees.engine, final, weights))
        fitted.personalized = True
        fitted.settings |= fit.settings()
    trees.engine.progress.begin("Fitting at each client")
    fitted.alone = trees.engine.ask(requests)[0]

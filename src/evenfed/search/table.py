"""auto for tables: trees alone, or the choice among a linear model, trees and blends of the two."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Vector
from evenfed.exchange.boosting import LocalFit, PersonalizeTrees
from evenfed.learners.lbfgs import Objective
from evenfed.options import TrainOptions
from evenfed.search import choice
from evenfed.search.choice import EVEN, Candidate
from evenfed.search.growth import MOST_ROUNDS, Sizes
from evenfed.search.linear import LinearSearch, unused_options
from evenfed.search.reasons import ONE_CLIENT, explain_model, too_costly
from evenfed.search.solver import Solver
from evenfed.search.trees import TreeSearch

SHARES = (0.25, 0.5, 0.75, 1.0)  # of the trees in a blend


def choose_model(engine: Engine, options: TrainOptions) -> Fitted:
    """`--model auto`. Each family makes its own choices, and then validation rows mix the two."""
    linear, sizes = LinearSearch(engine, options), Sizes(engine, options)
    if obstacle := _obstacle(engine, linear, sizes):
        return replace(
            linear.run(), model_reason=f"The model is linear, and trees were not tried: {obstacle}."
        )
    sizes.check()
    own, trees = linear.choose(), TreeSearch(engine, options, sizes, together=False)
    baseline, shared = trees.choose_shared()
    personal, alone = trees.choose_personal(shared, baseline)
    both = _with_linear(own.shared.model, shared.model)
    start = replace(personal.fit, proximal=own.personal.strength, anchor=own.personal.anchor or 1.0)
    simplest, *blends = _try(
        trees, both, [replace(start, share=share) for share in (0.0, *SHARES)], shared.objective
    )
    chosen = choice.choose_blend(simplest, blends, options.max_drop)
    share = chosen.fit.share
    if not share:
        fitted = linear.finish(own)
    else:
        fitted = linear.refit(own)
        if share == 1:
            fitted.reasons = [ONE_CLIENT] * (trees.clients == 1)
        fitted = _with_trees(fitted, trees, shared.objective, share)
        by_itself = [LocalFit(share=0.0, proximal=own.alone_penalty)] if own.alone_penalty else []
        if alone and by_itself:
            by_itself += [replace(alone.fit, share=one, proximal=own.alone_penalty) for one in (0.5, 1.0)]
            by_itself = [
                min(
                    _try(trees, shared.model, by_itself, shared.objective),
                    key=lambda one: one.criterion(EVEN),
                ).fit
            ]
        _finish_at_clients(engine, fitted, chosen.fit, by_itself)
    used = (
        [own.shared, own.personal] * (share < 1)
        + [shared, personal] * (share > 0)
        + [chosen] * (0 < share < 1)
    )
    name = next(iter(engine.backend.task.losses))
    listed = (name, linear.tried), ("trees", trees.tried), ("blend", blends[:-1])
    fitted.candidates = [one.entry(model, one in used) for model, tried in listed for one in tried]
    is_cheap = [
        choice.affordable(own.shared, own.baseline, options.max_drop) or share == 1,
        choice.affordable(shared, baseline, options.max_drop) or share == 0,
    ]
    if share and not all(is_cheap):
        fitted.warnings.append(too_costly(options.max_drop))
    fitted.model_reason = explain_model(name, chosen, simplest, fitted.settings.get("trees", 0))
    return fitted


def fit_trees(engine: Engine, options: TrainOptions) -> Fitted:
    """`--model trees`. The linear model that every run on a table keeps is solved in the same rounds."""
    sizes = Sizes(engine, options)
    sizes.check()
    solver = Solver(
        engine,
        replace(options, clients_per_round=None, rounds=options.rounds or MOST_ROUNDS),
    )
    l2 = 1 / solver.moments.rows if options.l2 is None else options.l2
    linear = solver.learner(Objective(l2=l2), None, ALL_ROWS, None)
    trees, obstacle = TreeSearch(engine, options, sizes, together=True), choice.cannot_choose(engine.roster)
    fitted = Fitted(linear.model, l2=l2, warnings=unused_options(options, "clients_per_round"))
    fitted.reasons = [ONE_CLIENT] * (trees.clients == 1) + ([obstacle] if obstacle else [])
    is_open = (
        not sizes.given.trees
        or trees.challengers()
        or (options.personalize is not False and trees.clients > 1)
    )
    if obstacle or not is_open:
        trees.refit(trees.given, [linear])
        return _with_trees(replace(fitted, model=linear.model), trees, trees.given, 1.0)
    baseline, shared = trees.choose_shared([linear])
    personal, alone = trees.choose_personal(shared, baseline)
    fitted = _with_trees(replace(fitted, model=linear.model), trees, shared.objective, 1.0)
    _finish_at_clients(engine, fitted, personal.fit, [alone.fit] if alone else [])
    fitted.candidates = [one.entry("trees", one in (shared, personal)) for one in trees.tried]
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


def _with_linear(linear: Vector, model: Vector) -> Vector:
    return np.concatenate([linear, model[len(linear) :]])


def _try(trees: TreeSearch, model: Vector, fits: Sequence[LocalFit], objective: Objective) -> list[Candidate]:
    trees.engine.progress.begin("Trying blends")
    (tallies,) = trees.engine.ask([PersonalizeTrees(model, tuple(fits), panel=trees.panel)])
    return [Candidate(objective, model, tally, fit=fit) for fit, tally in zip(fits, tallies, strict=True)]


def _with_trees(linear: Fitted, trees: TreeSearch, objective: Objective, share: float) -> Fitted:
    """The refitted trees beside the linear model, and the same mix of both at q = 0 as the baseline."""
    (ours, plain), model = trees.refit(objective), trees.model
    settings: dict[str, Any] = {
        "trees": len(ours.trees.forest),
        "depth": trees.sizes.depth,
        "bins": trees.sizes.bins,
    }
    reasons, linear_reasons = trees.reasons, linear.reasons
    leading = (
        Objective(linear.q or 0.0, linear.weighting) if share < 1 and objective == Objective() else objective
    )
    if share < 1:
        settings |= {"tree_share": share}
        linear_reasons = [one if one == ONE_CLIENT else f"Linear model: {one}" for one in linear_reasons]
        reasons = [f"Trees: {one}" for one in reasons]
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


def _finish_at_clients(engine: Engine, fitted: Fitted, fit: LocalFit, alone: Sequence[LocalFit]) -> None:
    """Fit the personal models for good, and score what each client would get alone."""
    untrained = _with_linear(engine.initial(), fitted.model)
    requests = [PersonalizeTrees(untrained, (one,), ALL_ROWS, "test", detail=True) for one in alone]
    fit = fit if fit.share < 1 else replace(fit, proximal=None)
    if fit.is_personal:
        requests.append(PersonalizeTrees(fitted.model, (fit,), ALL_ROWS, keep=True))
        fitted.personalized = True
        fitted.settings |= fit.settings()
    if requests:
        engine.progress.begin("Fitting at each client")
        replies = engine.ask(requests)
        fitted.alone = replies[0][0] if alone else None

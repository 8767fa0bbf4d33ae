"""A linear model's coefficients, with intervals where the fit supports them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenfed.backends.hessian import MOST_WEIGHTS, free_weights, standardising
from evenfed.data.terms import Category, Term, categories_of, terms_of
from evenfed.engine.fitted import Fitted
from evenfed.engine.loop import Engine
from evenfed.exchange import ALL_ROWS, Vector
from evenfed.exchange.model import linear_weights
from evenfed.families.family import family_of
from evenfed.labels import as_text
from evenfed.metrics.fairness import plain
from evenfed.options import TrainOptions
from evenfed.pipeline import coefficient_notes as words
from evenfed.pipeline.clients import Clients
from evenfed.pipeline.scoring import event_of
from evenfed.search.clients import training_clients
from evenfed.summary import Coefficients
from evenfed.tasks.losses import SquaredError
from evenfed.training.inference import Likelihood
from evenfed.training.newton import MOST_STEPS, Declined, NoMaximum, Unsettled, maximise

MOST_TERMS = 2000  # counted as weights, which are no fewer; run.json holds the table too
_OUT_OF_ROUNDS = "The solver ran out of rounds"


@dataclass(frozen=True)
class Inference:
    positive: int = 1  # of two classes
    likelihood: Likelihood | None = None
    obstacle: str | None = words.NEEDS_FLAGS  # why there are no intervals


def with_covariance(clients: Clients, engine: Engine, fitted: Fitted, options: TrainOptions) -> Fitted:
    """The fit that will be saved, before it is scored.

    Without a penalty, the Hessian tells which terms are identified. At q = 0 it also gives the intervals, and
    the model is moved onto the maximum that they are about.
    """
    if not _has_terms(clients, fitted):
        return fitted
    event, backend, rows = event_of(clients, options), clients.backend, engine.roster.rows(ALL_ROWS)
    inference = Inference(event.index if event else 1)
    is_sampled = 0 < (options.clients_per_round or 0) < training_clients(engine)
    is_solved = options.algorithm == "auto" and fitted.q is not None and not is_sampled
    is_solved &= family_of(backend.model.delivered(fitted.model).spec).has_solver
    if not is_solved or fitted.l2 or not backend.loss.is_likelihood:
        return replace(fitted, inference=inference)
    if (weights := free_weights(backend.model)) > MOST_WEIGHTS:
        return replace(fitted, inference=replace(inference, obstacle=words.too_wide(weights, MOST_WEIGHTS)))
    is_pooled = fitted.q == 0 and fitted.weighting == "size" and not fitted.personalized
    scaling, steps = standardising(clients.encoder), min(options.rounds or MOST_STEPS, MOST_STEPS)
    engine.progress.begin("Checking the coefficients")
    try:
        maximum = maximise(engine, fitted.model, scaling, steps, counted=is_pooled)
    except NoMaximum as error:
        cause = {Declined: words.DECLINED, Unsettled: words.UNSETTLED}.get(type(error), words.UNANSWERED)
        if not is_pooled:
            return replace(fitted, inference=inference)
        warnings = [*fitted.warnings, words.no_intervals(cause)]
        return replace(fitted, inference=replace(inference, obstacle=cause), warnings=warnings)
    is_least_squares = isinstance(backend.loss, SquaredError)
    likelihood = Likelihood(maximum, scaling, int(rows.sum()), is_least_squares, backend.task.loss_unit)
    inference = replace(inference, likelihood=likelihood)
    if is_pooled:
        is_exact = likelihood.is_least_squares and likelihood.freedom < 1
        inference = replace(inference, obstacle=words.NO_FREEDOM if is_exact else None)
        fitted = fitted if maximum.is_flat.all() else _moved(fitted, maximum.model)
    fitted = replace(fitted, inference=inference)
    table = _table(clients, fitted, _terms(clients, _categories(clients, likelihood)))
    warnings = words.warnings(table, clients.data, None if inference.obstacle else likelihood)
    return replace(fitted, warnings=fitted.warnings + warnings)


def coefficients_of(clients: Clients, fitted: Fitted) -> Coefficients | None:
    """Of the shared model, if it is linear in a table's columns or in a flat row of numbers."""
    if not _has_terms(clients, fitted):
        return None
    encoder, inference = clients.encoder, fitted.inference or Inference()
    if (count := _by_class(clients, fitted.model, inference.positive)[1].size) > MOST_TERMS:
        return {"terms": [], "notes": [words.too_many(count, MOST_TERMS)]}
    categories = _categories(clients, inference.likelihood)
    table, likelihood = _table(clients, fitted, _terms(clients, categories)), inference.likelihood
    notes = [
        words.scale(encoder.task, clients.backend.loss, inference.positive, clients.data),
        *words.coding(encoder, categories),
        *[words.SHARED] * fitted.personalized,
        *words.empty(table, clients.data),
    ]
    if inference.obstacle or not likelihood:
        notes.append(f"There are no intervals: {inference.obstacle}.")
        notes += [words.UNCHECKED] * (not fitted.l2 and not likelihood)
    else:
        notes.append(words.intervals(likelihood))
    return {"terms": table, "notes": notes}


def _has_terms(clients: Clients, fitted: Fitted) -> bool:
    encoder, model = clients.encoder, clients.backend.model.delivered(fitted.model)
    is_flat = encoder.schema.kind == "table" or (
        encoder.schema.kind == "array" and len(encoder.source_shape) == 1
    )
    # The shared model has local layers untrained, and only a user's loss knows what its outputs mean.
    is_readable = "local_layers" not in model.spec and not encoder.task.needs_own_loss
    return is_flat and is_readable and model.spec["name"] in encoder.task.losses


def _moved(fitted: Fitted, model: Vector) -> Fitted:
    """The baseline has the same objective, so it moves too."""
    warnings = [one for one in fitted.warnings if not one.startswith(_OUT_OF_ROUNDS)]
    return replace(fitted, model=model, baseline=model, warnings=warnings)


def _categories(clients: Clients, likelihood: Likelihood | None) -> list[Category]:
    return [likelihood.settled(one) if likelihood else one for one in categories_of(clients.encoder)]


def _terms(clients: Clients, categories: list[Category]) -> list[Term]:
    """Under a stratified loss, clients' baselines take the intercept's place."""
    return terms_of(clients.encoder, categories)[clients.backend.loss.stratified :]


def _table(clients: Clients, fitted: Fitted, terms: list[Term]) -> list[dict[str, Any]]:
    inference, task = fitted.inference or Inference(), clients.encoder.task
    labels, weights = _by_class(clients, fitted.model, inference.positive)
    shift, unit = task.units
    with np.errstate(all="ignore"):
        estimates = unit * np.array([term.of(weights) for term in terms]).T
    estimates[:, 0] += shift
    margins, reasons = np.full(estimates.size, np.nan), list[str | None]([None] * estimates.size)
    if likelihood := inference.likelihood:
        reasons = likelihood.reasons(terms)
        margins = margins if inference.obstacle else unit * likelihood.margins(terms)
    estimates = np.where([bool(reason) for reason in reasons], np.nan, estimates.ravel() + 0.0)
    named = ((term.name, label) for label in labels for term in terms)
    return [
        {"term": term, "class": label, "estimate": plain(estimate)}
        | {"low": plain(estimate - margin), "high": plain(estimate + margin), "reason": reason}
        for (term, label), estimate, margin, reason in zip(named, estimates, margins, reasons, strict=True)
    ]


def _by_class(clients: Clients, model: Vector, positive: int) -> tuple[list[str | None], Vector]:
    """The classes that have coefficients, and their weights against the reference class."""
    weights = linear_weights(clients.backend.model.delivered(model).to_tensors(model))
    if not (classes := clients.encoder.task.classes):
        return [None] * weights.shape[1], weights
    with np.errstate(invalid="ignore"):  # a run that stopped may have diverged
        weights = weights[:, 1:] - weights[:, :1] if weights.shape[1] > 1 else weights
    if len(classes) == 2:
        return [as_text(classes[positive])], weights if positive else -weights
    return [as_text(label) for label in classes[1:]], weights

"""Why a named method did not learn, where it did not."""

from statistics import fmean
from typing import Any

import numpy as np

from evenfed.engine.loop import Engine
from evenfed.engine.sampling import client_weights
from evenfed.exchange import Evaluate
from evenfed.learners.by_rule import RuleLearner

_FEWEST_ROUNDS, _FEWEST_FOR_TREND = 5, 20
_COLLAPSED_STEP = 0.02
_FEW_EFFECTIVE_ROUNDS = 20
_HALVED, _CLEARLY_FELL, _FELL, _ROSE = 0.5, 0.9, 0.99, 1.1  # a last loss over the first
# Shares of the whole fall in the training loss: its fall at the end, and its lead over the validation loss.
_STILL_FALLING, _OVERFITTING = 0.05, 0.25
_STANDARD_ERRORS = 3


def stall_warnings(engine: Engine, learner: RuleLearner, personal: bool) -> list[str]:
    """At most one warning about a finished learner. Clients are asked only if its history looks wrong."""
    rows = _history(engine, learner)
    if len(rows) < _FEWEST_ROUNDS:
        return []
    step = fmean([row["effective_step"] for row in rows if row["effective_step"] is not None] or [1.0])
    first, last = rows[0]["train_loss"], fmean(row["train_loss"] for row in rows[-max(len(rows) // 10, 2) :])
    rounds = learner.schedule.rounds
    # A tiny share of a huge local step may be just right.
    if last >= _HALVED * first and step < _COLLAPSED_STEP and step * rounds < _FEW_EFFECTIVE_ROUNDS:
        return [_collapsed(learner, step)]
    if not last < _FELL * first and (found := _no_gain(engine, learner, personal)):
        return found
    if not is_still_learning(engine, learner, _STILL_FALLING):
        return []
    return [
        f"The training loss was still falling after {rounds:,} rounds, so the model is not fully trained. "
        "Use more --rounds, a higher --lr, or --algorithm auto."
    ]


def is_still_learning(engine: Engine, learner: RuleLearner, share: float) -> bool:
    """Whether the loss fell from the third quarter of the rounds to the last by `share` of its whole fall.

    That must exceed the noise of sampling clients, and not come from learning the training rows by heart.
    """
    rows = _history(engine, learner)
    if len(rows) < _FEWEST_FOR_TREND:
        return False
    rounds, losses = (np.array([row[key] for row in rows]) for key in ("round", "train_loss"))
    half, quarter = np.searchsorted(rounds, rounds[0] + np.ptp(rounds) * np.array([0.5, 0.75]))
    earlier, later = losses[half:quarter], losses[quarter:]
    whole, late = losses[0] - later.mean(), earlier.mean() - later.mean()
    error = np.diff(losses[half:]).std() * np.sqrt((1 / len(earlier) + 1 / len(later)) / 2)
    is_falling = whole > 0 and late > max(share * whole, _STANDARD_ERRORS * error)
    return is_falling and not _overfits(engine, learner, whole)


def _history(engine: Engine, learner: RuleLearner) -> list[dict[str, Any]]:
    of_stage = (row for row in engine.log.history if row["stage"] == learner.stage)
    return [row for row in of_stage if row["train_loss"] is not None]


def _overfits(engine: Engine, learner: RuleLearner, fall: float) -> bool:
    """Whether much of the `fall` in the training loss is missing on validation rows, where there are any."""
    if not engine.roster.rows("validation").any():
        return False
    requests = [Evaluate(learner.model, part) for part in ("train", "validation")]
    fitted, unseen = engine.ask(requests, counted=False)
    known = np.isfinite(unseen.losses - fitted.losses) & (unseen.counts > 0)
    gaps, counts = (unseen.losses - fitted.losses)[known], unseen.counts[known]
    by_chance = 2 / np.sqrt(max(counts.sum(), 1))
    return bool(client_weights(counts, learner.schedule.weighting) @ gaps > (_OVERFITTING + by_chance) * fall)


def _collapsed(learner: RuleLearner, step: float) -> str:
    rounds, q = learner.schedule.rounds, getattr(learner.rule, "q", None)
    if not isinstance(q, int | float) or q <= 0:
        cause, remedy = "", "Use"
    elif q < 1:
        cause = f" at q = {q:g}"
        remedy = "Below q = 1, one client with a loss near zero can do that. Try --q 1 or a lower --lr, use"
    else:
        cause, remedy = f" at q = {q:g}", "Lower --q or --lr, use"
    return (
        f"Training stalled: the effective step collapsed to {step:.2g}{cause}, so {rounds:,} rounds moved "
        f"the model as far as {step * rounds:.2g} of FedAvg's. {remedy} more --rounds, or --algorithm auto."
    )


def _no_gain(engine: Engine, learner: RuleLearner, personal: bool) -> list[str]:
    """Judge by all clients, since the history has only each round's sample, and only its mean."""
    part, lr = learner.work.part, learner.work.lr
    requests = [Evaluate(engine.initial(), part), Evaluate(learner.model, part, personal)]
    before, after = engine.ask(requests, counted=False)
    known = np.isfinite(before.losses) & (after.counts > 0)
    if not known.any():
        return []
    weights = client_weights(after.counts[known], learner.schedule.weighting)
    first, last = (weights @ tally.losses[known] for tally in (before, after))
    first_worst, last_worst = (tally.losses[known].max() for tally in (before, after))
    if last < _FELL * first:
        return []
    if last_worst < _CLEARLY_FELL * first_worst:
        return [
            f"The mean training loss went from {first:.3g} to {last:.3g}, while the worst client's fell from "
            f"{first_worst:.3g} to {last_worst:.3g}. No shared model serves all of these clients, and this "
            "method favours the worst. --algorithm auto can give each a personal model."
        ]
    if not last <= _ROSE * first:
        return [
            f"The training loss rose from {first:.3g} to {last:.3g}: the step is too large for this data. "
            f"Lower --lr (it was {lr:.3g})."
        ]
    return [
        f"Training stalled: the loss went from {first:.3g} to {last:.3g}. Either --lr ({lr:.3g}) is too "
        "small for this many rounds, or clients' updates cancel, or the features say little about the target."
    ]
